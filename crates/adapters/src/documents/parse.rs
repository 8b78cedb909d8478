//! Gives a file to the parser for its format.
//!
//! The parsers put no bound on their time, memory or stack, so a file whose format
//! [needs one](Format::needs_parser) must be parsed in the child process.

use ghostswarm_protocol::ports::InputFile;

use super::{
    error::ReadError,
    format::{self, Format},
    mail, office,
    parsed::{Body, Parsed},
    pdf, sections,
};

/// How deep mail may be attached to mail.
const MAX_DEPTH: usize = 4;

pub fn parse(file: &InputFile) -> Result<Parsed, ReadError> {
    parse_at(file, 0)
}

fn parse_at(file: &InputFile, depth: usize) -> Result<Parsed, ReadError> {
    let parsed = match Format::of(file) {
        Format::Binary(kind) => return Err(ReadError::Unsupported(kind.into())),
        Format::Pdf => pdf::parse(&file.bytes)?,
        Format::Office => office::parse(file)?,
        Format::Mail if depth == MAX_DEPTH => return Err(ReadError::TooComplex),
        Format::Mail => mail::parse(file, &|attached| parse_at(attached, depth + 1))?,
        Format::Html => {
            Parsed::of(Body::Sections(sections::of(&format::decode(file, Format::Html)?)?))
        }
        plain => Parsed::of(format::plain_body(format::decode(file, plain)?, plain)),
    };
    parsed.check_size()?;
    Ok(parsed)
}
