//! The port that reads a file of any format as text.

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct InputFile {
    pub name: String,
    /// The whole header, or empty if it is unknown.
    pub content_type: String,
    /// The WHATWG label of the text encoding that the user named, if any.
    pub encoding: Option<String>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// A part of a document, small enough to embed and to quote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passage {
    pub text: String,
    /// The location that a citation adds to the document's name: `page 3`, `Setup > Linux` or `rows
    /// 10-14`.
    pub location: Option<String>,
}

#[derive(Debug)]
pub struct DocumentText {
    pub passages: Vec<Passage>,
    /// A sentence that names the document, and the parts of it that gave no text.
    pub warning: Option<String>,
}

/// A file's text in one piece, for a model to read.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FileText {
    /// The title is empty if the file has none.
    pub title: String,
    /// Each page, sheet or slide starts with a line such as `[page 3]`.
    pub text: String,
    /// A sentence that names the file, and the parts of it that gave no text.
    pub warning: Option<String>,
    /// The number of pages, if the file is a PDF that is mostly scanned.
    pub scanned_pages: Option<u32>,
}

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub kind: UnreadableKind,
    /// This continues a sentence that starts with the file's name.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnreadableKind {
    Empty,
    /// The file is not a document, but for example an image or an archive.
    Binary,
    /// The file is a PDF that only a model with vision can read.
    Scanned {
        pages: u32,
    },
    /// The file is text in another encoding than the one that was tried.
    Encoding,
    Other,
}

impl Unreadable {
    pub fn scanned_pages(&self) -> Option<u32> {
        if let UnreadableKind::Scanned { pages } = self.kind { Some(pages) } else { None }
    }

    /// Returns a whole sentence. `encoding_option` is how the user can name an encoding.
    pub fn explain(&self, name: &str, encoding_option: &str) -> String {
        let cause = &self.cause;
        match self.kind {
            UnreadableKind::Encoding => format!(
                "`{name}` {cause}, or name its encoding with {encoding_option}, such as windows-1251"
            ),
            _ => format!("`{name}` {cause}"),
        }
    }
}

pub trait DocumentReader: Send + Sync {
    /// Returns the whole file in order, as passages that can be cited.
    fn passages(&self, file: InputFile) -> LocalBoxFuture<'_, Result<DocumentText, Unreadable>>;

    /// Returns the whole file in one piece. Plain text, Markdown and CSV keep their lines.
    fn text(&self, file: InputFile) -> LocalBoxFuture<'_, Result<FileText, Unreadable>>;

    /// Whether the file is HTML, mail, or a binary format of documents, so that its text is not
    /// simply its bytes. This looks only at the file's name and start.
    fn is_formatted(&self, file: &InputFile) -> bool;
}
