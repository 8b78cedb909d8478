//! What a file holds. Its first bytes are believed most, then its name, then its content type,
//! which clients often get wrong.

use std::path::Path;

use super::{Unreadable, decode, table};
use crate::web::{charset, extract, extract::MOST_WHOLE_BYTES};

const SNIFFED_BYTES: usize = 1024;
const SIGNATURES: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"\xd0\xcf\x11\xe0", OFFICE),
    (b"{\\rtf", "an RTF document"),
    (b"\x89PNG", IMAGE),
    (b"\xff\xd8\xff", IMAGE),
    (b"GIF87a", IMAGE),
    (b"GIF89a", IMAGE),
];
const OFFICE: &str = "an office document (export it as PDF or CSV)";
const IMAGE: &str = "an image";

pub enum Content {
    Pdf,
    Html(String),
    Markdown(String),
    /// With its separator.
    Table(String, u8),
    Text(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Pdf,
    Html,
    Markdown,
    Table(u8),
    Office,
    Image,
    /// Such as source code, whose comments are no headings.
    Other,
    Unknown,
}

impl Content {
    pub fn of(name: &str, content_type: &str, bytes: &[u8]) -> Result<Self, Unreadable> {
        let label = Label::of(name, content_type);
        // Readers allow some junk before a PDF's signature.
        let head = &bytes[..bytes.len().min(SNIFFED_BYTES)];
        if head.trim_ascii_start().starts_with(b"%PDF-")
            || (label == Label::Pdf && head.windows(5).any(|window| window == b"%PDF-"))
        {
            return Ok(Self::Pdf);
        }
        let signed = SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start));
        let binary = || match (label, signed) {
            (Label::Office, _) => Unreadable::Binary(OFFICE),
            (_, Some((_, kind))) => Unreadable::Binary(kind),
            (Label::Image, _) => Unreadable::Binary(IMAGE),
            _ => Unreadable::Binary("binary data"),
        };
        if signed.is_some() {
            return Err(binary());
        }
        let named = charset::named(bytes, content_type, label == Label::Html || is_page(head));
        let text = decode::text(bytes, named).ok_or_else(binary)?;
        let start = text.trim_start();
        Ok(match label {
            _ if start.is_empty() => return Err(Unreadable::Empty),
            _ if label == Label::Html || is_page(start.as_bytes()) => Self::Html(text),
            _ if text.len() > MOST_WHOLE_BYTES => {
                return Err(extract::Unreadable::TooMuchText.into());
            }
            Label::Markdown => Self::Markdown(text),
            Label::Table(usual) => {
                let separator = table::separator(&text).unwrap_or(usual);
                Self::Table(text, separator)
            }
            Label::Unknown if start.starts_with("# ") => Self::Markdown(text),
            Label::Unknown => match table::unmistakable(&text) {
                Some(separator) => Self::Table(text, separator),
                None => Self::Text(text),
            },
            _ => Self::Text(text),
        })
    }
}

fn is_page(bytes: &[u8]) -> bool {
    let head = bytes[..bytes.len().min(SNIFFED_BYTES)].trim_ascii_start().to_ascii_lowercase();
    ["<!doctype html", "<html", "<head>", "<body"]
        .iter()
        .any(|tag| head.starts_with(tag.as_bytes()))
}

impl Label {
    fn of(name: &str, content_type: &str) -> Self {
        let extension = Path::new(name).extension().unwrap_or_default().to_string_lossy();
        let media = content_type.split(';').next().unwrap_or_default();
        let subtype = media.rsplit('/').next().unwrap_or_default().trim();
        [&*extension, subtype]
            .into_iter()
            .find_map(Self::named)
            .unwrap_or(if extension.is_empty() { Self::Unknown } else { Self::Other })
    }

    /// By an extension, or the second half of a content type.
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "pdf" => Self::Pdf,
            "html" | "htm" | "xhtml" | "xhtml+xml" => Self::Html,
            "md" | "mdx" | "markdown" | "x-markdown" => Self::Markdown,
            "csv" => Self::Table(b','),
            "tsv" | "tab-separated-values" => Self::Table(b'\t'),
            "doc" | "docx" | "xls" | "xlsx" | "ppt" | "pptx" | "odt" | "ods" | "odp" => {
                Self::Office
            }
            "png" | "jpg" | "jpeg" | "webp" | "heic" | "tif" | "tiff" | "bmp" => Self::Image,
            "txt" => Self::Unknown,
            _ => return None,
        })
    }
}
