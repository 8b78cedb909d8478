//! How much of each attachment's text goes into the prompt, and what the model is told of the rest.

use ghostswarm_protocol::Tokens;

/// The most of one file that a model gets at once, if it can read on.
const PART_BYTES: usize = 100_000;
/// The window that is assumed if a node does not say. It is smaller for a model that can read on,
/// which loses nothing by it.
const ASSUMED_WINDOW: Tokens = 128_000;
const ASSUMED_WINDOW_WITH_TOOLS: Tokens = 32_000;

/// Returns the most bytes that any one of the texts may have, so that together they fill about half
/// of the window. What a short text leaves unused goes to the longer ones.
pub(super) fn limit(mut sizes: Vec<usize>, window: Option<Tokens>, can_read_on: bool) -> usize {
    let assumed = if can_read_on { ASSUMED_WINDOW_WITH_TOOLS } else { ASSUMED_WINDOW };
    // A token holds about three bytes.
    let mut room = (window.unwrap_or(assumed) as usize / 2).saturating_mul(3);
    let most = if can_read_on { PART_BYTES } else { usize::MAX };
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if *size.min(&most) > share {
            return share;
        }
        room -= size.min(&most);
    }
    most
}

/// Returns the start of `text` within `limit` bytes. If that is not all, it also returns the
/// arguments with which `read_file` goes on.
pub(super) fn start_of(text: &str, limit: usize) -> (&str, Option<String>) {
    if text.len() <= limit {
        return (text, None);
    }
    let start = &text[..text.floor_char_boundary(limit)];
    let (line, line_start) =
        (1 + start.matches('\n').count(), start.rfind('\n').map_or(0, |at| at + 1));
    if line_start > limit / 2 {
        return (&start[..line_start], Some(format!("start_line {line}")));
    }
    let column = 1 + start[line_start..].chars().count();
    (start, Some(format!("start_line {line} and column {column}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_share_what_short_ones_leave_of_the_window() {
        assert_eq!(limit(vec![50_000, 2000, 90_000], Some(8000), true), 5000);
        assert_eq!(limit(vec![900_000], Some(1_000_000), true), PART_BYTES);
        assert!(limit(vec![900_000], Some(1_000_000), false) >= 900_000);
    }

    #[test]
    fn a_text_is_cut_after_a_line_unless_that_is_very_long() {
        assert_eq!(start_of("one\ntwo", 7), ("one\ntwo", None));
        assert_eq!(start_of("one\ntwo\nthree", 10), ("one\ntwo\n", Some("start_line 3".into())));
        let cut = ("a\nééé", Some("start_line 2 and column 4".into()));
        assert_eq!(start_of("a\néééééé", 9), cut);
    }
}
