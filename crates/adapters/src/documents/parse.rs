//! Gives a file to the parser for its format.
//!
//! The parsers put no bound on their time, memory or stack, so a file whose format
//! [needs one](Format::needs_parser) must be parsed in the child process.

use ghostswarm_protocol::ports::InputFile;

use super::{
    error::ReadError,
    format::{self, Format},
    mail, notebook, office, outlook,
    parsed::{Body, Parsed},
    pdf, sections,
};

/// How deep mail and archives may lie within each other.
const MAX_DEPTH: usize = 4;

pub fn parse(file: &InputFile) -> Result<Parsed, ReadError> {
    parse_at(file, 0)
}

fn parse_at(file: &InputFile, depth: usize) -> Result<Parsed, ReadError> {
    if depth > MAX_DEPTH {
        return Err(ReadError::TooComplex);
    }
    let parse_inner = |inner: &InputFile| parse_at(inner, depth + 1);
    let parsed = match Format::of(file) {
        Format::Binary(kind) => return Err(ReadError::Unsupported(kind.into())),
        Format::Pdf => pdf::parse(&file.bytes)?,
        Format::Office if outlook::is_message(&file.bytes) => outlook::parse(file, &parse_inner)?,
        Format::Office => office::parse(file, &parse_inner)?,
        Format::Mail => mail::parse(file, &parse_inner)?,
        Format::Notebook => Parsed::of(notebook::body(format::decode(file, Format::Notebook)?)),
        Format::Html => {
            Parsed::of(Body::Sections(sections::of(&format::decode(file, Format::Html)?)?))
        }
        plain => Parsed::of(format::plain_body(format::decode(file, plain)?, plain)),
    };
    parsed.check_size()?;
    Ok(parsed)
}
