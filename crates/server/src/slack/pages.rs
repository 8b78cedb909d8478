//! Splits text in Slack's markup into pages, each of which fits one message.

use super::markup::FENCE;

/// Slack allows 4,000 bytes in an edit and 3,000 characters in a block. This limit leaves room to
/// append an approval's outcome.
const PAGE_BYTES: usize = 2900;
/// The longest line that fits a page together with an opening and a closing fence.
const LINE_BYTES: usize = PAGE_BYTES - 2 * (FENCE.len() + 1);
const MAX_ENTITY_BYTES: usize = "&amp;".len();

/// Splits text into pages, between lines where possible. A code block that spans pages is closed
/// and reopened. Appending text changes only the last page.
pub fn split(text: &str) -> Vec<String> {
    let (mut pages, mut page, mut in_code) = (Vec::new(), String::new(), false);
    for whole in text.lines() {
        let is_fence = whole == FENCE;
        for line in split_line(whole) {
            // Always leave room for a closing fence.
            let fits = page.len() + line.len() + 1 + FENCE.len() <= PAGE_BYTES;
            if !(fits || (is_fence && in_code)) {
                let opening = format!("{FENCE}\n");
                let mut full = std::mem::take(&mut page);
                if in_code {
                    match full.strip_suffix(&opening) {
                        Some(before) => full.truncate(before.len()),
                        None => full.push_str(FENCE),
                    }
                    page = opening;
                }
                pages.push(full);
            }
            page.extend([line, "\n"]);
        }
        in_code ^= is_fence;
    }
    pages.push(page);
    let filled = pages.iter().filter(|page| !page.trim().is_empty());
    filled.map(|page| page.trim_matches('\n').to_owned()).collect()
}

/// Splits a line into parts that fit a page. It cuts after a space if one is near, and never inside
/// a link or an entity.
fn split_line(mut line: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while line.len() > LINE_BYTES {
        let mut head = &line[..line.floor_char_boundary(LINE_BYTES)];
        if let Some(space) = head.rfind(' ').filter(|space| *space > LINE_BYTES / 2) {
            head = &head[..=space];
        }
        for (opening, closing, longest) in [('<', '>', LINE_BYTES), ('&', ';', MAX_ENTITY_BYTES)] {
            let is_open = |at: &usize| head.len() - at < longest && !head[*at..].contains(closing);
            head = &head
                [..head.rfind(opening).filter(|at| *at > 0 && is_open(at)).unwrap_or(head.len())];
        }
        parts.push(head);
        line = &line[head.len()..];
    }
    parts.push(line);
    parts
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::slack::markup::render;

    fn content(text: &str) -> String {
        text.lines().filter(|line| *line != FENCE).flat_map(str::split_whitespace).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]
        #[test]
        fn pages_fit_lose_nothing_and_cut_no_link_entity_or_block(
            runs in prop::collection::vec(
                (r"word |x|語|&|\n|line\n|\n```\n|\[a b\]\(https://x\.org\)", 1..900usize), 0..10,
            ),
        ) {
            let repeated = |(piece, times): &(String, usize)| {
                piece.repeat(if piece.contains('`') { 1 } else { *times })
            };
            let text = render(&runs.iter().map(repeated).collect::<String>());
            let pages = split(&text);
            prop_assert_eq!(content(&pages.join("\n")), content(&text));
            for page in pages {
                prop_assert!(page.len() <= PAGE_BYTES && !page.trim().is_empty());
                prop_assert_eq!(page.matches(FENCE).count() % 2, 0);
                prop_assert_eq!(page.matches('<').count(), page.matches('>').count());
                prop_assert_eq!(page.matches('&').count(), page.matches("&amp;").count());
            }
        }
    }
}
