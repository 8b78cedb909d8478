//! Extracts the text of a download. Of a web page only the article is kept, and a document goes to
//! the reader that all files go to.

use std::process::ExitCode;

use encoding_rs::{Encoding, UTF_8};
use ghostswarm_protocol::{
    excerpt,
    ports::{FileText, InputFile},
};

use super::html::{self, Document};
use crate::documents::{
    child::{self, PAGE_LIMITS},
    declared_encoding,
    error::ReadError,
    format::Format as FileFormat,
    normalize::{one_line, without_controls},
    reader,
};

const ROLE: &str = "page";
const MAX_TEXT_BYTES: usize = 500_000;
const MAX_TITLE_CHARS: usize = 300;
/// How much of a document is looked at to tell its format.
const SNIFFED_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Html,
    /// A PDF, an office document, an e-book, mail or a notebook.
    Document,
    Xml,
    Text,
}

impl Format {
    /// Returns the format that a `Content-Type` declares, or `None` if only the bytes can tell.
    pub fn declared(content_type: &str) -> Result<Option<Self>, ReadError> {
        let media = content_type.split([';', ',']).next().unwrap_or_default().trim().to_lowercase();
        let (family, name) = media.split_once('/').unwrap_or_default();
        let syntax = name.rsplit('+').next().unwrap_or_default().trim_start_matches("x-");
        Ok(Some(match (family, syntax) {
            ("", _) | (_, "octet-stream" | "download" | "force-download") => return Ok(None),
            ("application", "zip" | "zip-compressed") => return Ok(None),
            ("text", "html") => Self::Html,
            ("application", _) if name == "xhtml+xml" => Self::Html,
            _ if FileFormat::named(name).is_some_and(is_document) => Self::Document,
            ("text" | "application", "xml") => Self::Xml,
            ("text", _)
            | ("application", "json" | "ndjson" | "jsonl" | "yaml" | "toml" | "javascript")
            | ("application", "markdown" | "csv" | "sh" | "sql") => Self::Text,
            _ => return Err(ReadError::Unsupported(excerpt(&media, MAX_TITLE_CHARS))),
        }))
    }

    pub fn of(file: &InputFile) -> Result<Self, ReadError> {
        let (bytes, content_type) = (&file.bytes[..], &*file.content_type);
        // Servers often label a document as HTML.
        if is_document(FileFormat::of(file)) {
            return Ok(Self::Document);
        }
        let head = bytes[..bytes.len().min(SNIFFED_BYTES)].to_ascii_lowercase();
        let start = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start();
        let is_wide = Encoding::for_bom(bytes).is_some()
            || content_type.to_ascii_lowercase().contains("utf-16");
        let page_starts = ["<!doctype html", "<html", "<head", "<body", "<!--"];
        match Self::declared(content_type)? {
            Some(format @ (Self::Document | Self::Html)) => Ok(format),
            _ if head.contains(&0) && !is_wide => Err(ReadError::Unsupported("binary data".into())),
            Some(format) => Ok(format),
            None if page_starts.iter().any(|tag| start.starts_with(tag.as_bytes())) => {
                Ok(Self::Html)
            }
            None if start.starts_with(b"<?xml") => Ok(Self::Xml),
            None => Ok(Self::Text),
        }
    }
}

fn is_document(format: FileFormat) -> bool {
    matches!(format, FileFormat::Pdf | FileFormat::Office | FileFormat::Mail | FileFormat::Notebook)
}

pub async fn read(file: InputFile) -> Result<Document, ReadError> {
    if Format::of(&file)? != Format::Document {
        return child::run(&PAGE_LIMITS, ROLE, &file).await;
    }
    let FileText { title, text, warning, .. } = reader::text(file, &PAGE_LIMITS).await?;
    let text = warning.map(|warning| format!("[{warning}]\n\n")).unwrap_or_default() + &text;
    Ok(within_limits(Document { title, text, ..Document::default() }))
}

/// If this process was started to parse a web page, does that work.
pub fn answer_if_asked() -> Option<ExitCode> {
    child::answer_if_asked(ROLE, parse_page)
}

fn parse_page(file: &InputFile) -> Result<Document, ReadError> {
    let format = Format::of(file)?;
    let text = decode(&file.bytes, &file.content_type, format != Format::Text);
    Ok(within_limits(match format {
        Format::Html => html::read(&text)?,
        _ => Document { text, ..Document::default() },
    }))
}

fn within_limits(mut document: Document) -> Document {
    document.title = excerpt(&one_line(&document.title), MAX_TITLE_CHARS);
    document.text = without_controls(document.text);
    document.truncated |= document.text.len() > MAX_TEXT_BYTES;
    document.text.truncate(document.text.floor_char_boundary(MAX_TEXT_BYTES));
    document
}

/// Decodes a page in the encoding that it declares, or else as UTF-8. A byte order mark overrides
/// both. Bad bytes become U+FFFD, because the user cannot repair somebody else's page, and a
/// download that was cut may end inside a character.
fn decode(bytes: &[u8], content_type: &str, is_markup: bool) -> String {
    let encoding = declared_encoding::find(bytes, content_type, is_markup).unwrap_or(UTF_8);
    encoding.decode(bytes).0.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::documents::samples;

    fn download(bytes: &[u8], content_type: &str) -> InputFile {
        InputFile { content_type: content_type.into(), bytes: bytes.into(), ..InputFile::default() }
    }

    fn extract(bytes: &[u8], content_type: &str) -> Result<Document, ReadError> {
        parse_page(&download(bytes, content_type))
    }

    #[test]
    fn text_formats_come_back_as_they_are() {
        let text = "# Notes\n\n\t{\"a\": \"<b>\"}\n";
        for kind in ["text/markdown", "application/json", "application/ld+json", "text/xml", ""] {
            assert_eq!(extract(text.as_bytes(), kind).unwrap().text, text, "{kind}");
        }
    }

    #[actix::test]
    async fn a_missing_or_wrong_type_is_told_from_the_bytes() {
        let pdf = samples::pdf(&[samples::words("Hello")]);
        for kind in ["", "application/octet-stream", "text/html"] {
            assert_eq!(read(download(&pdf, kind)).await.unwrap().text, "Hello", "{kind}");
        }
        assert_eq!(extract(b"\n<!DOCTYPE html><p>Hello", "").unwrap().text, "Hello");
    }

    #[test]
    fn what_is_not_text_is_refused_by_name() {
        let refusal = |bytes: &[u8], kind| extract(bytes, kind).unwrap_err().to_string();
        assert!(refusal(b"GIF89a", "Image/GIF; x=y").starts_with("is image/gif,"));
        assert!(refusal(b"\x7fELF\0\0", "").starts_with("is binary data,"));
    }

    #[test]
    fn the_byte_order_mark_overrides_the_header_which_overrides_the_markup() {
        assert_eq!(decode(b"\xff\xfe\xe9\0", "text/html; charset=utf-8", true), "é");
        let page = b"<meta charset=koi8-r>\xe4\xe0";
        assert!(decode(page, "text/html; Charset=\"Windows-1251\"", true).ends_with("да"));
    }

    #[test]
    fn undeclared_text_is_utf8_and_a_bad_byte_loses_only_itself() {
        let page = ["café ".as_bytes(), b"\xff au lait"].concat();
        assert_eq!(extract(&page, "text/plain").unwrap().text, "café \u{fffd} au lait");
        assert!(decode(&"éé".as_bytes()[..3], "", false).starts_with('é'));
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let document = extract("€".repeat(MAX_TEXT_BYTES).as_bytes(), "text/plain").unwrap();
        assert!(document.truncated);
        assert_eq!(document.text, "€".repeat(MAX_TEXT_BYTES / 3));
    }
}
