//! The text of a PDF.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{Document as Pdf, Object, PlainTextOutput, decode_text_string, output_doc_page};

use super::extract::{Document, MOST_TEXT_BYTES, MOST_WHOLE_BYTES, Unreadable};

const MOST_PAGES: usize = 500;
/// The extractor lists all the pages again for each one that it reads.
const MOST_WHOLE_PAGES: usize = 5000;

pub fn read(bytes: &[u8]) -> Result<Document, Unreadable> {
    let pdf = open(bytes)?;
    let pages = pdf.get_pages();
    let (mut texts, mut size, mut lost, mut truncated) = (Vec::new(), 0, false, false);
    for (index, number) in pages.keys().enumerate() {
        if index == MOST_PAGES || size > MOST_TEXT_BYTES {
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
            Unreadable::Damaged
        } else {
            Unreadable::Scanned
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

/// The text of every page, with nothing left out.
pub fn pages(bytes: &[u8]) -> Result<Vec<String>, Unreadable> {
    let pdf = open(bytes)?;
    let pages = pdf.get_pages();
    if pages.len() > MOST_WHOLE_PAGES {
        return Err(Unreadable::TooMany { most: MOST_WHOLE_PAGES, parts: "pages".into() });
    }
    let (mut texts, mut size) = (Vec::new(), 0);
    for number in pages.into_keys() {
        let (mut text, true) = page_text(&pdf, number) else {
            return Err(Unreadable::DamagedPage(number));
        };
        text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
        size += text.trim().len();
        if size > MOST_WHOLE_BYTES {
            return Err(Unreadable::TooMuchText);
        }
        texts.push(text.trim().to_owned());
    }
    match size {
        0 if texts.is_empty() => Err(Unreadable::Damaged),
        0 => Err(Unreadable::Scanned),
        _ => Ok(texts),
    }
}

fn open(bytes: &[u8]) -> Result<Pdf, Unreadable> {
    let mut pdf =
        catch_unwind(|| Pdf::load_mem(bytes).ok()).ok().flatten().ok_or(Unreadable::Damaged)?;
    // Loading has already opened one whose password is empty.
    if pdf.trailer.has(b"Encrypt") {
        return Err(Unreadable::Locked);
    }
    empty_pictures(&mut pdf);
    Ok(pdf)
}

/// The extractor would inflate each picture, and then take its pixels for drawing operators.
fn empty_pictures(pdf: &mut Pdf) {
    for stream in pdf.objects.values_mut().filter_map(|object| object.as_stream_mut().ok()) {
        if stream.dict.get(b"Subtype").and_then(Object::as_name).is_ok_and(|kind| kind == b"Image")
        {
            stream.set_plain_content(Vec::new());
        }
    }
}

/// The text, and whether that is all of it. The extractor panics at whatever it does not know,
/// which should cost only the rest of that page.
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
        assert_eq!(read(&pdf(&[page("/Scan Do")])), Err(Unreadable::Scanned));
        assert_eq!(read(&pdf(&[words("Cut short")])[..200]), Err(Unreadable::Damaged));
    }

    #[test]
    fn only_a_password_that_is_needed_keeps_a_pdf_shut() {
        assert_eq!(read(&locked(&pdf(&[words("Open")]), "")).unwrap().text, "Open");
        assert_eq!(read(&locked(&pdf(&[words("Shut")]), "sesame")), Err(Unreadable::Locked));
    }
}
