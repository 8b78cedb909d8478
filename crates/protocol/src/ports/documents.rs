//! The port that extracts text from files for the knowledge base.

use futures_util::future::LocalBoxFuture;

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

pub trait DocumentReader: Send + Sync {
    /// Returns the whole document in order, or a sentence that names it and says why it cannot be
    /// read. `content_type` is the whole header, or empty if unknown. `encoding` is the WHATWG
    /// label that the user named, if any.
    fn read<'a>(
        &'a self,
        name: &'a str,
        content_type: &'a str,
        encoding: Option<&'a str>,
        bytes: &'a [u8],
    ) -> LocalBoxFuture<'a, Result<DocumentText, String>>;
}
