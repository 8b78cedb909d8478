//! Detects a file's format, and decodes its text. Its first bytes count most, then its name, and
//! last its content type, which clients often get wrong.

use std::path::Path;

use encoding_rs::Encoding;
use ghostswarm_protocol::{
    ports::InputFile,
    text::{self, DecodeError},
};

use super::{declared_encoding, error::ReadError, normalize, parsed::Body, table};

const SNIFFED_BYTES: usize = 1024;
const SIGNATURES: [(&[u8], Format); 8] = [
    (b"PK\x03\x04", Format::Office),
    (b"\xd0\xcf\x11\xe0", Format::Office),
    (b"{\\rtf", Format::Office),
    (b"\x1f\x8b", Format::Binary("a gzip archive")),
    (b"\x89PNG", Format::Binary(IMAGE)),
    (b"\xff\xd8\xff", Format::Binary(IMAGE)),
    (b"GIF87a", Format::Binary(IMAGE)),
    (b"GIF89a", Format::Binary(IMAGE)),
];
const IMAGE: &str = "an image";
const BINARY: &str = "binary data (if it is UTF-16 text, name that as its `encoding`)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Pdf,
    /// A zip package, an OLE file or RTF. Only a parser can tell which kind of document it holds.
    Office,
    Mail,
    Html,
    /// A Jupyter notebook.
    Notebook,
    Markdown,
    /// A table, with the separator that is usual for its extension.
    Table(u8),
    /// Text with any other extension, such as source code, whose comments must not be taken for
    /// headings.
    Text,
    /// Text whose shape must tell what it is.
    Unknown,
    Binary(&'static str),
}

impl Format {
    pub fn of(file: &InputFile) -> Self {
        let head = &file.bytes[..file.bytes.len().min(SNIFFED_BYTES)];
        let start = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
        let declared = Self::declared(file);
        // PDF readers allow some junk before the signature.
        if start.starts_with(b"%PDF-")
            || (declared == Self::Pdf && head.windows(5).any(|window| window == b"%PDF-"))
        {
            return Self::Pdf;
        }
        if let Some((_, format)) = SIGNATURES.iter().find(|(it, _)| head.starts_with(it)) {
            return *format;
        }
        match declared {
            _ if looks_like_html(start) => Self::Html,
            // Programs often export text or MIME under the name of an office document.
            Self::Pdf | Self::Office | Self::Unknown if looks_like_mail(start) => Self::Mail,
            Self::Office if start.starts_with(b"<table") => Self::Html,
            Self::Pdf | Self::Office | Self::Binary(_) => Self::Unknown,
            Self::Notebook if !start.starts_with(b"{") => Self::Text,
            declared => declared,
        }
    }

    /// Returns the format that the file's name or content type declares.
    pub fn declared(InputFile { name, content_type, .. }: &InputFile) -> Self {
        let extension = Path::new(name).extension().unwrap_or_default().to_string_lossy();
        let media = content_type.split(';').next().unwrap_or_default();
        let subtype = media.rsplit('/').next().unwrap_or_default().trim();
        [&*extension, subtype]
            .into_iter()
            .find_map(Self::named)
            .unwrap_or(if extension.is_empty() { Self::Unknown } else { Self::Text })
    }

    /// Looks up an extension, or the subtype of a content type.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let office_types = ["vnd.openxmlformats", "vnd.oasis.opendocument", "vnd.ms-"];
        Some(match name.as_str() {
            "pdf" => Self::Pdf,
            "html" | "htm" | "xhtml" | "xhtml+xml" => Self::Html,
            "md" | "mdx" | "markdown" | "x-markdown" => Self::Markdown,
            "ipynb" => Self::Notebook,
            "csv" => Self::Table(b','),
            "tsv" | "tab-separated-values" => Self::Table(b'\t'),
            "eml" | "mbox" | "mht" | "mhtml" | "rfc822" => Self::Mail,
            "msword" | "epub+zip" => Self::Office,
            _ if anydoc::Format::from_extension(&name).is_some() => Self::Office,
            _ if office_types.iter().any(|start| name.starts_with(start)) => Self::Office,
            "png" | "jpg" | "jpeg" | "webp" | "heic" | "tif" | "tiff" | "bmp" => {
                Self::Binary(IMAGE)
            }
            "txt" => Self::Unknown,
            _ => return None,
        })
    }

    /// Whether reading the format takes a parser, which must run in the child process.
    pub fn needs_parser(self) -> bool {
        matches!(self, Self::Pdf | Self::Office | Self::Mail | Self::Html | Self::Notebook)
    }
}

/// Decodes a file of a text format, and normalises its line ends.
pub fn decode(file: &InputFile, format: Format) -> Result<String, ReadError> {
    let not_text = || match Format::declared(file) {
        Format::Pdf | Format::Office => ReadError::Damaged,
        Format::Binary(kind) => ReadError::Unsupported(kind.into()),
        _ => ReadError::Unsupported(BINARY.into()),
    };
    let is_markup = format == Format::Html || file.bytes.starts_with(b"<?xml");
    let declared = declared_encoding::find(&file.bytes, &file.content_type, is_markup);
    let encoding = file.encoding.as_deref().or(declared.map(Encoding::name));
    let text = text::decode(&file.bytes, encoding).map_err(|error| match error {
        DecodeError::NotText { has_nul, .. }
            if has_nul || normalize::text(&String::from_utf8_lossy(&file.bytes)).is_none() =>
        {
            not_text()
        }
        error => error.into(),
    })?;
    let text = normalize::text(&text).ok_or_else(not_text)?;
    if text.trim().is_empty() { Err(ReadError::Empty) } else { Ok(text) }
}

/// Tells tables and Markdown from other text.
pub fn plain_body(text: String, format: Format) -> Body {
    let separator = match format {
        Format::Markdown => return Body::Markdown(text),
        Format::Unknown if text.trim_start().starts_with("# ") => return Body::Markdown(text),
        Format::Table(usual) => Some(table::separator(&text).unwrap_or(usual)),
        Format::Unknown => table::detect_by_shape(&text),
        _ => None,
    };
    match separator {
        Some(separator) => Body::Csv { text, separator },
        None => Body::Text(text),
    }
}

fn looks_like_html(start: &[u8]) -> bool {
    let start = start.to_ascii_lowercase();
    ["<!doctype html", "<html", "<head>", "<body"]
        .iter()
        .any(|tag| start.starts_with(tag.as_bytes()))
}

fn looks_like_mail(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start).to_ascii_lowercase();
    let is_header = |line: &&str| {
        let name = line.split_once(':').map(|(name, _)| name);
        line.starts_with([' ', '\t']) || name.is_some_and(|name| !name.contains(' '))
    };
    let mut headers = start.lines().take_while(is_header);
    headers.any(|line| line.starts_with("mime-version:") || line.starts_with("received: from"))
}
