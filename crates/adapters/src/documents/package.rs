//! The zip package of an office document, for what the document's parser does not tell.

use std::io::{self, Cursor, Write};

use dom_smoothie::Readability;
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::{
    error::{MAX_UNPACKED_BYTES, ReadError},
    normalize::one_line,
    parsed::{Body, Part},
};

const SLIDES: &str = "ppt/slides/";
const SLIDE_LINK: &str =
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships/slide";
const NO_LINKS: &str = "<Relationships \
    xmlns=\"http://schemas.openxmlformats.org/package/2006/relationships\"></Relationships>";

pub struct Package<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Package<'a> {
    /// Opens a package, unless its index shows that it unpacks to more than the limit. An index
    /// that lies is left to the limits on the child process.
    pub fn open(bytes: &'a [u8]) -> Result<Self, ReadError> {
        let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(|_| ReadError::Damaged)?;
        let sizes = (0..zip.len()).filter_map(|index| Some(zip.by_index_raw(index).ok()?.size()));
        if sizes.fold(0, u64::saturating_add) > MAX_UNPACKED_BYTES {
            return Err(ReadError::TooLargeUnpacked);
        }
        Ok(Self(zip))
    }

    /// Returns a copy of a presentation in which each slide links to itself. `anydoc` marks the
    /// start of a slide only if some link leads to it.
    pub fn with_linked_slides(&mut self) -> io::Result<Vec<u8>> {
        let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let mut replaced = std::collections::HashSet::new();
        for path in self.parts_starting_with(SLIDES) {
            let name = &path[SLIDES.len()..];
            let link = format!(
                "<Relationship Id=\"self\" Type=\"{SLIDE_LINK}\" Target=\"{name}\"/></Relationships>"
            );
            let path = format!("{SLIDES}_rels/{name}.rels");
            let links = self.text(&path).unwrap_or_else(|| NO_LINKS.into());
            copy.start_file(path.as_str(), stored)?;
            copy.write_all(links.replacen("</Relationships>", &link, 1).as_bytes())?;
            replaced.insert(path);
        }
        for index in 0..self.0.len() {
            let entry = self.0.by_index_raw(index)?;
            if !replaced.contains(entry.name()) {
                copy.raw_copy_file(entry)?;
            }
        }
        Ok(copy.finish()?.into_inner())
    }

    /// Returns the headers, footers and comments of a Word document, which `anydoc` leaves out.
    pub fn word_margins(&mut self) -> Vec<Part> {
        let mut parts = Vec::new();
        for place in ["header", "footer", "comments"] {
            let paths = self.parts_starting_with(&format!("word/{place}"));
            let texts = paths.iter().filter_map(|path| self.text(path));
            let mut lines: Vec<_> = texts.flat_map(|xml| word_paragraphs(&xml)).collect();
            // A line without letters is a page number.
            lines.retain(|line| line.contains(char::is_alphabetic));
            lines.dedup();
            if !lines.is_empty() {
                parts.push(Part { place: Some(place.into()), body: Body::Text(lines.join("\n")) });
            }
        }
        parts
    }

    fn parts_starting_with(&self, start: &str) -> Vec<String> {
        let is_part = |path: &&str| path.starts_with(start) && path.ends_with(".xml");
        self.0.file_names().filter(is_part).map(Into::into).collect()
    }

    fn text(&mut self, path: &str) -> Option<String> {
        io::read_to_string(self.0.by_name(path).ok()?).ok()
    }
}

/// Returns the text of each paragraph. The HTML parser nests XML's empty elements wrongly, but it
/// keeps the order of the nodes, which is all that is used here.
fn word_paragraphs(xml: &str) -> Vec<String> {
    let (tree, mut text) = (Readability::from(xml).doc, String::new());
    for node in tree.root().descendants_it() {
        match node.node_name().as_deref() {
            Some("w:p") => text.push('\n'),
            Some("w:tab" | "w:br") => text.push(' '),
            Some("w:t") => text.push_str(&node.immediate_text()),
            _ => {}
        }
    }
    text.lines().map(one_line).collect()
}
