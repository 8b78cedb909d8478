//! From a document's bytes to its text.
//!
//! The parsers underneath put no bound on their time, memory or stack. Give bytes from outside to
//! [`super::parser::read`], which runs [`extract`] where it can do no harm.

use encoding_rs::Encoding;
use ghostswarm_protocol::{excerpt, ports::Hyperlink};
use serde::{Deserialize, Serialize};

use super::{charset, html, pdf};

pub const MOST_TEXT_BYTES: usize = 500_000;
/// For a document that is read whole, or not at all.
pub const MOST_WHOLE_BYTES: usize = 8 << 20;
const MOST_TITLE_CHARS: usize = 300;
/// How much of a document is looked at to tell its format.
const SNIFFED_BYTES: usize = 1024;

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Document {
    /// Empty if it has none.
    pub title: String,
    pub text: String,
    /// As they are written, so they may be relative to `base`, and that to the document's URL.
    pub links: Vec<Hyperlink>,
    pub base: String,
    /// Some of its text is left out.
    pub truncated: bool,
}

/// Each message reads on from the document's name.
#[derive(Debug, PartialEq, Deserialize, Serialize, thiserror::Error)]
pub enum Unreadable {
    #[error("is {0}, which cannot be read as text; HTML, PDF and text formats can")]
    Unsupported(String),
    #[error("has no readable text; it may need JavaScript to show any")]
    Blank,
    #[error("is a PDF with no text in it. It is probably scanned, and pictures are not read")]
    Scanned,
    #[error("is a PDF that needs a password")]
    Locked,
    #[error("is damaged, or uses a part of its format that cannot be read")]
    Damaged,
    #[error("is a PDF whose page {0} cannot be read; printing it to a new PDF may mend that")]
    DamagedPage(u32),
    #[error("has more than the limit of {} MB of text; split it", MOST_WHOLE_BYTES >> 20)]
    TooMuchText,
    #[error("has more than the limit of {most} {parts}; split it")]
    TooMany { most: usize, parts: String },
    #[error("is too complex to read within the limits on time and memory")]
    TooComplex,
    #[error("could not be read, because the parser did not start: {0}")]
    NoParser(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Html,
    Pdf,
    Xml,
    Text,
}

impl Format {
    /// What a `Content-Type` promises. `None` where only the bytes can tell.
    pub fn declared(content_type: &str) -> Result<Option<Self>, Unreadable> {
        let media = content_type.split([';', ',']).next().unwrap_or_default().trim().to_lowercase();
        let (family, name) = media.split_once('/').unwrap_or_default();
        let syntax = name.rsplit('+').next().unwrap_or_default().trim_start_matches("x-");
        Ok(Some(match (family, syntax) {
            ("", _) | (_, "octet-stream" | "download" | "force-download") => return Ok(None),
            ("text", "html") => Self::Html,
            ("application", _) if name == "xhtml+xml" => Self::Html,
            ("application", "pdf") => Self::Pdf,
            ("text" | "application", "xml") => Self::Xml,
            ("text", _)
            | ("application", "json" | "ndjson" | "jsonl" | "yaml" | "toml" | "javascript")
            | ("application", "markdown" | "csv" | "sh" | "sql") => Self::Text,
            _ => return Err(Unreadable::Unsupported(excerpt(&media, MOST_TITLE_CHARS))),
        }))
    }

    pub fn of(bytes: &[u8], content_type: &str) -> Result<Self, Unreadable> {
        let head = bytes[..bytes.len().min(SNIFFED_BYTES)].to_ascii_lowercase();
        let start = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start();
        // Servers often call a PDF a page.
        if start.starts_with(b"%pdf-") {
            return Ok(Self::Pdf);
        }
        let is_wide = Encoding::for_bom(bytes).is_some()
            || content_type.to_ascii_lowercase().contains("utf-16");
        let page_starts = ["<!doctype html", "<html", "<head", "<body", "<!--"];
        match Self::declared(content_type)? {
            Some(format @ (Self::Pdf | Self::Html)) => Ok(format),
            _ if head.contains(&0) && !is_wide => {
                Err(Unreadable::Unsupported("binary data".into()))
            }
            Some(format) => Ok(format),
            None if page_starts.iter().any(|tag| start.starts_with(tag.as_bytes())) => {
                Ok(Self::Html)
            }
            None if start.starts_with(b"<?xml") => Ok(Self::Xml),
            None => Ok(Self::Text),
        }
    }
}

/// `content_type` is the whole header, or empty if unknown.
pub fn extract(bytes: &[u8], content_type: &str) -> Result<Document, Unreadable> {
    let mut document = match Format::of(bytes, content_type)? {
        Format::Pdf => pdf::read(bytes)?,
        Format::Html => html::read(&charset::decode(bytes, content_type, true))?,
        format @ (Format::Xml | Format::Text) => {
            let text = charset::decode(bytes, content_type, format == Format::Xml);
            Document { text, ..Document::default() }
        }
    };
    document.title = excerpt(&one_line(&document.title), MOST_TITLE_CHARS);
    document.text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    document.truncated |= document.text.len() > MOST_TEXT_BYTES;
    document.text.truncate(document.text.floor_char_boundary(MOST_TEXT_BYTES));
    Ok(document)
}

pub fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::web::samples;

    #[test]
    fn text_formats_come_back_as_they_are() {
        let text = "# Notes\n\n\t{\"a\": \"<b>\"}\n";
        for kind in ["text/markdown", "application/json", "application/ld+json", "text/xml", ""] {
            assert_eq!(extract(text.as_bytes(), kind).unwrap().text, text, "{kind}");
        }
    }

    #[test]
    fn a_missing_or_wrong_type_is_told_from_the_bytes() {
        let pdf = samples::pdf(&[samples::words("Hello")]);
        for kind in ["", "application/octet-stream", "text/html"] {
            assert_eq!(extract(&pdf, kind).unwrap().text, "Hello", "{kind}");
        }
        assert_eq!(extract(b"\n<!DOCTYPE html><p>Hello", "").unwrap().text, "Hello");
    }

    #[test]
    fn what_is_not_text_is_refused_by_name() {
        let refusal = |bytes: &[u8], kind| extract(bytes, kind).unwrap_err().to_string();
        assert!(refusal(b"GIF89a", "Image/GIF; x=y").starts_with("is image/gif,"));
        assert!(refusal(b"PK\x03\x04\0\0", "").starts_with("is binary data,"));
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let document = extract("€".repeat(MOST_TEXT_BYTES).as_bytes(), "text/plain").unwrap();
        assert!(document.truncated);
        assert_eq!(document.text, "€".repeat(MOST_TEXT_BYTES / 3));
    }
}
