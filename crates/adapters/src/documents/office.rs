//! Reads text documents, presentations and e-books with `anydoc`, and passes workbooks and
//! archives on.

use std::mem;

use anydoc::{
    ConvertError, Format as Kind,
    model::{Block, CellSlot, Inline, LinkTarget, List, Table, inlines_to_plain_text},
};
use ghostswarm_protocol::ports::InputFile;

use super::{
    archive,
    error::ReadError,
    format::Format,
    normalize::{one_line, without_controls},
    package::Package,
    parsed::{Body, ParseFile, Parsed, Part, Section},
    workbook,
};

pub fn parse(file: &InputFile, parse_file: ParseFile<'_>) -> Result<Parsed, ReadError> {
    let bytes = &file.bytes[..];
    let is_declared = Format::declared(file) == Format::Office;
    let mut package = match bytes.starts_with(b"PK").then(|| Package::open(bytes)).transpose() {
        Err(_) if Format::declared(file) == Format::Text => {
            return Err(ReadError::Unsupported("a damaged or very large zip archive".into()));
        }
        package => package?,
    };
    let named = || Kind::from_path(file.name.as_ref()).filter(|_| is_declared);
    let Some(kind) = Kind::from_bytes(bytes).or_else(named) else {
        return match package {
            Some(_) if archive::is_named_so(file) => archive::parse(file, parse_file),
            Some(_) => Err(ReadError::Unsupported("a zip package of an unknown kind".into())),
            None => Err(ReadError::Unsupported("binary data".into())),
        };
    };
    if matches!(kind, Kind::Excel | Kind::Ods) {
        // `calamine` does not say why it cannot open a file, and `anydoc` does.
        return workbook::parse(bytes).map_err(|error| match error {
            ReadError::Damaged => anydoc::to_document(bytes, kind).map_or_else(cause, |_| error),
            error => error,
        });
    }
    let slides = package.as_mut().filter(|_| kind == Kind::Pptx);
    let linked = slides.and_then(|package| package.with_linked_slides().ok());
    let document = anydoc::to_document(linked.as_deref().unwrap_or(bytes), kind).map_err(cause)?;

    let mut writer = Writer::default();
    for block in &document.blocks {
        writer.write(block, kind == Kind::Pptx);
    }
    writer.start_part(Some("notes".into()));
    for note in &document.notes {
        writer.paragraph(&format!("[^{}]: {}", note.id, text_of_all(&note.blocks)));
    }
    writer.start_part(None);
    let mut parts = writer.parts;
    if let Some(package) = package.as_mut().filter(|_| kind == Kind::Docx) {
        parts.extend(package.word_margins());
    }
    if parts.is_empty() {
        Err(ReadError::NoText)
    } else {
        Ok(Parsed { parts, ..Parsed::default() })
    }
}

fn cause(error: ConvertError) -> ReadError {
    match error {
        ConvertError::Encrypted => ReadError::Locked,
        ConvertError::ResourceLimit { .. } => ReadError::TooComplex,
        _ => ReadError::Damaged,
    }
}

/// Divides blocks into parts at each slide, and into sections at each heading.
#[derive(Default)]
struct Writer {
    parts: Vec<Part>,
    place: Option<String>,
    sections: Vec<Section>,
}

impl Writer {
    fn write(&mut self, block: &Block, has_slides: bool) {
        if let Some(number) = slide_number(block).filter(|_| has_slides) {
            return self.start_part(Some(format!("slide {number}")));
        }
        let text = text_of(block);
        match block {
            Block::Heading { level, .. } if !text.trim().is_empty() => {
                let heading = one_line(&text);
                self.sections.push(Section {
                    level: (*level).into(),
                    text: heading.clone(),
                    heading,
                });
            }
            _ => self.paragraph(&text),
        }
    }

    fn paragraph(&mut self, text: &str) {
        let text = without_controls(text.trim_end().into());
        match self.sections.last_mut() {
            _ if text.is_empty() => {}
            Some(section) => section.text.extend(["\n\n", &text]),
            None => self.sections.push(Section { text, ..Section::default() }),
        }
    }

    fn start_part(&mut self, place: Option<String>) {
        let place = mem::replace(&mut self.place, place);
        if !self.sections.is_empty() {
            self.parts.push(Part { place, body: Body::Sections(mem::take(&mut self.sections)) });
        }
    }
}

fn slide_number(block: &Block) -> Option<&str> {
    let Block::Paragraph(inlines) = block else { return None };
    let [Inline::Anchor(anchor)] = &inlines[..] else { return None };
    anchor.strip_prefix("slide-")
}

fn text_of(block: &Block) -> String {
    match block {
        Block::Heading { content: inlines, .. } | Block::Paragraph(inlines) => {
            inlines.iter().map(inline_text).collect()
        }
        Block::List(list) => list_text(list),
        Block::Table(table) => table_text(table),
        Block::BlockQuote(blocks) => text_of_all(blocks),
        Block::CodeBlock { text, .. } | Block::Math(text) => text.clone(),
        Block::Rule => String::new(),
    }
}

fn text_of_all(blocks: &[Block]) -> String {
    let texts: Vec<_> = blocks.iter().map(text_of).filter(|text| !text.trim().is_empty()).collect();
    texts.join("\n")
}

fn inline_text(inline: &Inline) -> String {
    let text = inlines_to_plain_text(std::slice::from_ref(inline));
    match inline {
        Inline::NoteRef(id) => format!("[^{id}]"),
        Inline::Image { .. } if !text.trim().is_empty() => {
            format!("[picture: {}]", one_line(&text))
        }
        Inline::Link { target: LinkTarget::External(url), .. } if text.trim().is_empty() => {
            url.clone()
        }
        // Text that is struck through no longer holds, and would mislead without its mark.
        Inline::Text { style, .. } if style.strike && !text.trim().is_empty() => {
            format!("~~{text}~~")
        }
        _ => text,
    }
}

fn list_text(list: &List) -> String {
    let items = list.items.iter().zip(0..).map(|(item, index)| {
        let label = item.marker_label.clone().unwrap_or_else(|| match list.ordered() {
            true => list.marker.label(list.start.saturating_add(index)),
            false => "-".into(),
        });
        format!("{label} {}", text_of_all(&item.blocks).replace('\n', "\n  "))
    });
    items.collect::<Vec<_>>().join("\n")
}

fn table_text(table: &Table) -> String {
    let cell_text = |slot: &CellSlot| match slot {
        CellSlot::Origin(cell) => one_line(&text_of_all(&cell.blocks)),
        CellSlot::Covered { .. } => String::new(),
    };
    let rows = table.grid.iter().map(|row| row.iter().map(cell_text).collect::<Vec<_>>());
    let filled = rows.filter(|row| row.iter().any(|cell| !cell.is_empty()));
    filled.map(|row| row.join(" | ")).collect::<Vec<_>>().join("\n")
}
