//! Extracts the text of a PDF.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{Document as Pdf, Object, PlainTextOutput, decode_text_string, output_doc_page};

use super::document::{Document, ExtractError, MAX_DOCUMENT_TEXT_BYTES, MAX_TEXT_BYTES};

const MAX_PAGES: usize = 500;
/// The number of pages is limited because the extractor lists all pages again for each one that it
/// reads.
const MAX_DOCUMENT_PAGES: usize = 5000;

pub fn read(bytes: &[u8]) -> Result<Document, ExtractError> {
    let pdf = open(bytes)?;
    let pages = pdf.get_pages();
    let (mut texts, mut size, mut lost, mut truncated) = (Vec::new(), 0, false, false);
    for (index, number) in pages.keys().enumerate() {
        if index == MAX_PAGES || size > MAX_TEXT_BYTES {
            truncated = true;
            break;
        }
        let (text, whole) = page_text(&pdf, *number);
        size += text.len();
        texts.push(text);
        if !whole {
            lost = true;
            texts.push(format!("[the rest of page {number} could not be read]"));
        }
    }
    if size == 0 {
        return Err(if lost || pages.is_empty() {
            ExtractError::Damaged
        } else {
            ExtractError::Scanned
        });
    }
    texts.retain(|text| !text.is_empty());
    Ok(Document {
        title: title(&pdf).unwrap_or_default(),
        text: texts.join("\n\n"),
        truncated,
        ..Document::default()
    })
}

/// Returns the text of every page, or fails if any of it cannot be read.
pub fn pages(bytes: &[u8]) -> Result<Vec<String>, ExtractError> {
    let pdf = open(bytes)?;
    let pages = pdf.get_pages();
    if pages.len() > MAX_DOCUMENT_PAGES {
        return Err(ExtractError::TooMany { most: MAX_DOCUMENT_PAGES, parts: "pages".into() });
    }
    let (mut texts, mut size) = (Vec::new(), 0);
    for number in pages.into_keys() {
        let (mut text, true) = page_text(&pdf, number) else {
            return Err(ExtractError::DamagedPage(number));
        };
        text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
        size += text.trim().len();
        if size > MAX_DOCUMENT_TEXT_BYTES {
            return Err(ExtractError::TooMuchText);
        }
        texts.push(text.trim().to_owned());
    }
    match size {
        0 if texts.is_empty() => Err(ExtractError::Damaged),
        0 => Err(ExtractError::Scanned),
        _ => Ok(texts),
    }
}

fn open(bytes: &[u8]) -> Result<Pdf, ExtractError> {
    let mut pdf =
        catch_unwind(|| Pdf::load_mem(bytes).ok()).ok().flatten().ok_or(ExtractError::Damaged)?;
    // Loading has already decrypted a PDF whose password is empty.
    if pdf.trailer.has(b"Encrypt") {
        return Err(ExtractError::Locked);
    }
    clear_images(&mut pdf);
    Ok(pdf)
}

/// Empties the images, because the extractor would inflate each one and then take its pixels for
/// drawing operators.
fn clear_images(pdf: &mut Pdf) {
    for stream in pdf.objects.values_mut().filter_map(|object| object.as_stream_mut().ok()) {
        if stream.dict.get(b"Subtype").and_then(Object::as_name).is_ok_and(|kind| kind == b"Image")
        {
            stream.set_plain_content(Vec::new());
        }
    }
}

/// Returns a page's text, and whether that is all of it. The extractor panics at whatever it does
/// not know, which should cost only the rest of that page.
fn page_text(pdf: &Pdf, number: u32) -> (String, bool) {
    let mut text = String::new();
    let write = || output_doc_page(pdf, &mut PlainTextOutput::new(&mut text), number);
    let whole = matches!(catch_unwind(AssertUnwindSafe(write)), Ok(Ok(())));
    (text.trim().to_owned(), whole)
}

fn title(pdf: &Pdf) -> Option<String> {
    let info = pdf.trailer.get_deref(b"Info", pdf).ok()?.as_dict().ok()?;
    decode_text_string(info.get_deref(b"Title", pdf).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::web::samples::{locked, page, pdf, words};

    #[test]
    fn pages_are_read_in_order_under_the_title() {
        let document = read(&pdf(&[words("First"), page(""), words("Third")])).unwrap();
        assert_eq!((document.title.as_str(), document.text.as_str()), ("Report", "First\n\nThird"));
    }

    #[test]
    fn a_page_that_panics_the_extractor_costs_only_itself() {
        let document = read(&pdf(&[page("/Missing Do"), words("Second")])).unwrap();
        assert_eq!(document.text, "[the rest of page 1 could not be read]\n\nSecond");
    }

    #[test]
    fn a_scan_is_told_apart_from_a_broken_file() {
        assert_eq!(read(&pdf(&[page("/Scan Do")])), Err(ExtractError::Scanned));
        assert_eq!(read(&pdf(&[words("Cut short")])[..200]), Err(ExtractError::Damaged));
    }

    #[test]
    fn only_a_password_that_is_needed_keeps_a_pdf_shut() {
        assert_eq!(read(&locked(&pdf(&[words("Open")]), "")).unwrap().text, "Open");
        assert_eq!(read(&locked(&pdf(&[words("Shut")]), "sesame")), Err(ExtractError::Locked));
    }
}
