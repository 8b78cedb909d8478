//! The one reader from a file to its text, with the pages, sheets, slides and headings that the text
//! is in. A file is read, read in part with a warning that names what is missing, or refused.
//!
//! To add a format, detect it in `format.rs`, and give it a parser in `parse.rs`.

mod archive;
mod cell_text;
pub(crate) mod child;
pub(crate) mod declared_encoding;
pub(crate) mod error;
pub(crate) mod format;
mod mail;
pub(crate) mod normalize;
mod notebook;
mod ods_texts;
mod office;
mod outline;
mod outlook;
mod package;
mod parse;
mod parsed;
mod pdf;
mod pdf_objects;
mod pdf_pages;
pub(crate) mod reader;
mod render;
#[cfg(test)]
pub(crate) mod samples;
mod sections;
mod skipped;
mod split;
mod table;
#[cfg(test)]
mod tests;
mod workbook;
pub(crate) mod worksheets;
mod xls_formats;

pub use self::{
    reader::Documents,
    worksheets::{Worksheet, worksheets},
};
