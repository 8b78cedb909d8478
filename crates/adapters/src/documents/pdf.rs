//! Reads a PDF page by page, and names the pages that it cannot read whole.

use ghostswarm_protocol::excerpt;
use lopdf::{Document, LoadOptions};
use pdf_inspector::PdfError;

use super::{
    error::ReadError,
    parsed::{Body, Parsed, Part},
    pdf_objects,
    pdf_pages::{self, Flaw},
};

const MAX_PAGES: usize = 5000;
const MAX_STREAM_BYTES: usize = 8 << 20;
const MAX_LIST_CHARS: usize = 200;
const FLAWS: [(Flaw, &str); 5] = [
    (Flaw::NoText, "no text, as in a scan"),
    (Flaw::MostlyPicture, "a picture, which is not read, and little text"),
    (Flaw::LostCharacters, "some characters that cannot be decoded"),
    (Flaw::Garbled, "text that cannot be decoded"),
    (Flaw::Damaged, "damage"),
];

pub fn parse(bytes: &[u8]) -> Result<Parsed, ReadError> {
    let options =
        LoadOptions { max_decompressed_size: Some(MAX_STREAM_BYTES), ..Default::default() };
    let objects = Document::load_mem_with_options(bytes, options).unwrap_or_default();
    let ids = objects.get_pages();
    let count = match ids.len() {
        // The extractor repairs some files that do not load as they are, and knows why others fail.
        0 => pdf_inspector::classify_pdf_mem(bytes).map_err(cause)?.page_count,
        count => count as u32,
    };
    if count as usize > MAX_PAGES {
        return Err(ReadError::TooMany { most: MAX_PAGES, parts: "pages".into() });
    }
    let (mut parts, mut flaws) = (Vec::new(), Vec::new());
    for (number, mut page) in (1..).zip(pdf_pages::read(bytes, 0..count)) {
        if let Some(id) = ids.get(&number) {
            if matches!(page.flaw, None | Some(Flaw::NoText))
                && pdf_objects::shows_unknown_glyph(&objects, *id)
            {
                page.flaw = Some(page.flaw.map_or(Flaw::LostCharacters, |_| Flaw::Garbled));
            }
            for line in pdf_objects::annotations(&objects, *id) {
                page.text.extend(["\n", &line]);
            }
        }
        flaws.extend(page.flaw.map(|flaw| (number, flaw)));
        if !page.text.is_empty() {
            let body = Body::Text(page.text.trim().into());
            parts.push(Part { place: Some(format!("page {number}")), body });
        }
    }
    let has = |wanted: Flaw| flaws.iter().any(|(_, flaw)| *flaw == wanted);
    if parts.is_empty() {
        return Err(match (has(Flaw::Damaged), has(Flaw::Garbled)) {
            (true, _) => ReadError::Damaged,
            (_, true) => ReadError::Garbled { pages: count },
            _ => ReadError::Scanned { pages: count },
        });
    }
    let unread = flaws.iter().filter(|(_, flaw)| *flaw != Flaw::LostCharacters).count();
    Ok(Parsed {
        title: pdf_objects::title(&objects).unwrap_or_default(),
        parts,
        missing: FLAWS.iter().filter_map(|(flaw, what)| clause(&flaws, *flaw, what)).collect(),
        scanned_pages: (unread * 2 > count as usize).then_some(count),
    })
}

fn cause(error: PdfError) -> ReadError {
    if matches!(error, PdfError::Encrypted) { ReadError::Locked } else { ReadError::Damaged }
}

/// Names the pages that have one flaw, as in `pages 2, 4 have damage`.
fn clause(flaws: &[(u32, Flaw)], wanted: Flaw, what: &str) -> Option<String> {
    let pages = flaws.iter().filter(|(_, flaw)| *flaw == wanted);
    let numbers: Vec<_> = pages.map(|(number, _)| number.to_string()).collect();
    match &numbers[..] {
        [] => None,
        [number] => Some(format!("page {number} has {what}")),
        _ => Some(format!("pages {} have {what}", excerpt(&numbers.join(", "), MAX_LIST_CHARS))),
    }
}
