//! Turns a parsed file into passages to cite, or into one text to read.

use ghostswarm_protocol::{
    excerpt,
    ports::{DocumentText, FileText, Passage},
};

use super::{
    error::ReadError,
    normalize::one_line,
    outline,
    parsed::{Body, Parsed, Part, within},
    split, table,
};

/// A file within the limit on text reaches this only if its sections or rows are tiny.
pub const MAX_PASSAGES: usize = 50_000;
const MAX_TITLE_CHARS: usize = 300;
const MAX_WARNING_CHARS: usize = 1000;
/// A longer line of extracted text is broken, so that a reader can go on from any line.
const MAX_LINE_BYTES: usize = 4000;

pub fn passages(name: &str, parsed: Parsed) -> Result<DocumentText, ReadError> {
    let (warning, mut passages) = (warning(name, &parsed), Vec::new());
    for Part { place, body } in parsed.parts {
        let mut add = |found: &mut dyn Iterator<Item = Passage>| {
            let room = (MAX_PASSAGES + 1).saturating_sub(passages.len());
            passages.extend(found.take(room).map(|Passage { text, location }| Passage {
                text,
                location: within(place.as_deref(), location),
            }));
        };
        match body {
            Body::Text(text) => add(&mut split::passages(&text, None)),
            Body::Markdown(text) => add(&mut outline::passages(outline::markdown(&text))),
            Body::Sections(sections) => add(&mut outline::passages(sections)),
            Body::Csv { text, separator } => add(&mut table::passages(&text, separator, &[])),
            Body::Sheet { csv, row_numbers, .. } => {
                add(&mut table::passages(&csv, b',', &row_numbers))
            }
        }
    }
    match passages.len() {
        0 => Err(ReadError::Empty),
        1..=MAX_PASSAGES => Ok(DocumentText { passages, warning }),
        _ => Err(ReadError::TooMany { most: MAX_PASSAGES, parts: "passages".into() }),
    }
}

/// `is_extracted` is false for a file of plain text, which must keep the numbers of its lines.
pub fn text(name: &str, parsed: Parsed, is_extracted: bool) -> FileText {
    let warning = warning(name, &parsed);
    let is_one_page = warning.is_none() && parsed.parts.len() == 1;
    let texts = parsed.parts.into_iter().map(|Part { place, body }| {
        let text = match body {
            Body::Text(text) | Body::Markdown(text) | Body::Csv { text, .. } => text,
            Body::Sections(sections) => {
                let texts = sections.into_iter().map(|section| match section.level {
                    0 => section.text,
                    level => format!("{} {}", "#".repeat(level.min(6)), section.text),
                });
                texts.collect::<Vec<_>>().join("\n\n")
            }
            Body::Sheet { csv, .. } => table::lines(&csv, b','),
        };
        match place.filter(|place| !(is_one_page && place == "page 1")) {
            Some(place) => format!("[{place}]\n{text}"),
            None => text,
        }
    });
    let text = texts.collect::<Vec<_>>().join("\n\n");
    FileText {
        title: excerpt(&one_line(&parsed.title), MAX_TITLE_CHARS),
        text: if is_extracted { with_short_lines(&text) } else { text },
        warning,
        scanned_pages: parsed.scanned_pages,
    }
}

fn with_short_lines(text: &str) -> String {
    let lines = text.lines().map(|line| match line.len() {
        0..=MAX_LINE_BYTES => line.to_owned(),
        _ => split::passages(line, None).map(|it| it.text).collect::<Vec<_>>().join("\n"),
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn warning(name: &str, parsed: &Parsed) -> Option<String> {
    let missing = excerpt(&parsed.missing.join("; "), MAX_WARNING_CHARS);
    (!missing.is_empty()).then(|| format!("`{name}` is read only in part: {missing}"))
}
