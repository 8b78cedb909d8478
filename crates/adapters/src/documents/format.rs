//! Detects an uploaded file's format, and decodes its text. Its first bytes count most, then its
//! name, and last its content type, which clients often get wrong.

use std::path::Path;

use encoding_rs::Encoding;
use ghostswarm_protocol::text::{self, DecodeError};

use super::{error::DocumentError, normalize, table};
use crate::web::{
    declared_encoding,
    document::{ExtractError, MAX_DOCUMENT_TEXT_BYTES},
};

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
const BINARY: &str = "binary data (if it is UTF-16 text, name that in the upload's `encoding`)";

pub enum Content {
    Pdf,
    Html(String),
    Markdown(String),
    /// A table's text and its separator.
    Table(String, u8),
    Text(String),
}

#[derive(Clone, Copy, PartialEq)]
enum FileType {
    Pdf,
    Html,
    Markdown,
    Table(u8),
    Office,
    Image,
    /// Any other extension, such as that of source code, whose comments must not be taken for
    /// headings.
    Other,
    Unknown,
}

impl Content {
    pub fn of(
        name: &str,
        content_type: &str,
        encoding: Option<&str>,
        bytes: &[u8],
    ) -> Result<Self, DocumentError> {
        let file_type = FileType::of(name, content_type);
        // PDF readers allow some junk before the signature.
        let head = &bytes[..bytes.len().min(SNIFFED_BYTES)];
        if head.trim_ascii_start().starts_with(b"%PDF-")
            || (file_type == FileType::Pdf && head.windows(5).any(|window| window == b"%PDF-"))
        {
            return Ok(Self::Pdf);
        }
        let signature = SIGNATURES.iter().find(|(start, _)| bytes.starts_with(start));
        let binary = || match (file_type, signature) {
            (FileType::Office, _) => DocumentError::Binary(OFFICE),
            (_, Some((_, kind))) => DocumentError::Binary(kind),
            (FileType::Image, _) => DocumentError::Binary(IMAGE),
            _ => DocumentError::Binary(BINARY),
        };
        if signature.is_some() {
            return Err(binary());
        }
        let is_html = file_type == FileType::Html || looks_like_html(head);
        let declared = declared_encoding::find(bytes, content_type, is_html).map(Encoding::name);
        let text = text::decode(bytes, encoding.or(declared)).map_err(|error| match error {
            DecodeError::NotText { has_nul, .. }
                if has_nul || matches!(file_type, FileType::Office | FileType::Image) =>
            {
                binary()
            }
            error => DocumentError::Encoding(error),
        })?;
        let text = normalize::text(&text).ok_or_else(binary)?;
        let start = text.trim_start();
        Ok(match file_type {
            _ if start.is_empty() => return Err(DocumentError::Empty),
            _ if file_type == FileType::Html || looks_like_html(start.as_bytes()) => {
                Self::Html(text)
            }
            _ if text.len() > MAX_DOCUMENT_TEXT_BYTES => {
                return Err(ExtractError::TooMuchText.into());
            }
            FileType::Markdown => Self::Markdown(text),
            FileType::Table(usual) => {
                let separator = table::separator(&text).unwrap_or(usual);
                Self::Table(text, separator)
            }
            FileType::Unknown if start.starts_with("# ") => Self::Markdown(text),
            FileType::Unknown => match table::detect_by_shape(&text) {
                Some(separator) => Self::Table(text, separator),
                None => Self::Text(text),
            },
            _ => Self::Text(text),
        })
    }
}

fn looks_like_html(bytes: &[u8]) -> bool {
    let head = bytes[..bytes.len().min(SNIFFED_BYTES)].trim_ascii_start().to_ascii_lowercase();
    ["<!doctype html", "<html", "<head>", "<body"]
        .iter()
        .any(|tag| head.starts_with(tag.as_bytes()))
}

impl FileType {
    fn of(name: &str, content_type: &str) -> Self {
        let extension = Path::new(name).extension().unwrap_or_default().to_string_lossy();
        let media = content_type.split(';').next().unwrap_or_default();
        let subtype = media.rsplit('/').next().unwrap_or_default().trim();
        [&*extension, subtype]
            .into_iter()
            .find_map(Self::named)
            .unwrap_or(if extension.is_empty() { Self::Unknown } else { Self::Other })
    }

    /// Looks up an extension, or the subtype of a content type.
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
