//! What every format is parsed into: text with its places.

use ghostswarm_protocol::{excerpt, ports::InputFile};
use serde::{Deserialize, Serialize};

use super::error::{MAX_TEXT_BYTES, ReadError};

const MAX_PLACE_CHARS: usize = 120;

/// Parses a file of any format that lies within another file.
pub type ParseFile<'a> = &'a dyn Fn(&InputFile) -> Result<Parsed, ReadError>;

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Parsed {
    pub title: String,
    pub parts: Vec<Part>,
    /// What could not be read, each as a clause such as `page 2 has no text`.
    pub missing: Vec<String>,
    /// The number of pages, if the file is a PDF that is mostly scanned.
    pub scanned_pages: Option<u32>,
}

/// A page, a sheet, a slide, or the whole of a file that has no such parts.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Part {
    /// The part's name in a citation, such as `page 3`.
    pub place: Option<String>,
    pub body: Body,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub enum Body {
    Text(String),
    Markdown(String),
    Sections(Vec<Section>),
    Csv {
        text: String,
        separator: u8,
    },
    /// A sheet's rows that are not blank, as comma-separated values, and their numbers in the sheet.
    Sheet {
        csv: String,
        row_numbers: Vec<u32>,
        /// The columns in which something looks like a number but is none, such as an id.
        text_columns: Vec<usize>,
    },
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Section {
    /// The heading's level from 1, or 0 for the text before the first heading.
    pub level: usize,
    pub heading: String,
    /// The section's text, which starts with the heading.
    pub text: String,
}

impl Parsed {
    pub fn of(body: Body) -> Self {
        Self { parts: vec![Part { place: None, body }], ..Self::default() }
    }

    /// Adds a message to its mailbox, an attachment to its message, or a file to its archive.
    pub fn add(&mut self, place: &str, inner: Result<Self, ReadError>) {
        let place = excerpt(place, MAX_PLACE_CHARS);
        match inner {
            Ok(Self { parts, missing, .. }) => {
                let placed = |part: Part| Part { place: within(Some(&place), part.place), ..part };
                self.parts.extend(parts.into_iter().map(placed));
                self.missing.extend(missing.iter().map(|clause| format!("in {place}, {clause}")));
            }
            Err(ReadError::Unsupported(kind)) => self.missing.push(format!("{place} is {kind}")),
            Err(error) => self.missing.push(format!("{place} {error}")),
        }
    }

    pub fn check_size(&self) -> Result<(), ReadError> {
        if self.text_bytes() > MAX_TEXT_BYTES { Err(ReadError::TooMuchText) } else { Ok(()) }
    }

    pub fn text_bytes(&self) -> usize {
        let size = |part: &Part| match &part.body {
            Body::Text(text)
            | Body::Markdown(text)
            | Body::Csv { text, .. }
            | Body::Sheet { csv: text, .. } => text.len(),
            Body::Sections(sections) => sections.iter().map(|section| section.text.len()).sum(),
        };
        self.parts.iter().map(size).sum()
    }
}

/// Joins a place and a place within it, as in `sheet Rota, row 3`.
pub fn within(outer: Option<&str>, inner: Option<String>) -> Option<String> {
    match (outer, inner) {
        (Some(outer), Some(inner)) => Some(format!("{outer}, {inner}")),
        (outer, inner) => inner.or(outer.map(Into::into)),
    }
}
