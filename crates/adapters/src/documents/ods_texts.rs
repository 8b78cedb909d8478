//! Finds the text that an `ods` file shows for its numbers and dates, which `calamine` does not tell.

use std::{
    collections::HashMap,
    io::{BufReader, Cursor},
};

use quick_xml::{
    Reader,
    escape::unescape,
    events::{BytesStart, Event},
};
use zip::ZipArchive;

/// Texts by row and column.
pub type Texts = HashMap<(u32, u32), String>;

/// Returns the texts of each sheet by its name, or `None` if the file is damaged. A text that is
/// the same as its cell's value is left out.
pub fn read(bytes: &[u8]) -> Option<HashMap<String, Texts>> {
    let mut zip = ZipArchive::new(Cursor::new(bytes)).ok()?;
    let mut xml = Reader::from_reader(BufReader::new(zip.by_name("content.xml").ok()?));
    xml.config_mut().expand_empty_elements = true;
    let (mut sheets, mut name, mut texts) = (HashMap::new(), String::new(), Texts::new());
    let (mut rows, mut columns, mut buffer) = (0..0_u32, 0..0_u32, Vec::new());
    // These are the value and the text so far of a cell that holds no string.
    let (mut cell, mut is_comment) = (None::<(String, String)>, false);
    loop {
        buffer.clear();
        match xml.read_event_into(&mut buffer).ok()? {
            Event::Start(tag) => match tag.name().0 {
                "table:table" => (name, rows) = (attribute(&tag, "table:name")?, 0..0),
                "table:table-row" => {
                    let count = repeats(&tag, "table:number-rows-repeated");
                    (rows, columns) = (rows.end..rows.end.saturating_add(count), 0..0);
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let count = repeats(&tag, "table:number-columns-repeated");
                    columns = columns.end..columns.end.saturating_add(count);
                    let values = ["office:value", "office:date-value", "office:time-value"];
                    let value = values.into_iter().find_map(|name| attribute(&tag, name));
                    cell = value.map(|value| (value, String::new()));
                }
                "office:annotation" => is_comment = true,
                _ => {}
            },
            Event::Text(text) if !is_comment => {
                if let Some((_, shown)) = &mut cell {
                    shown.push_str(&text.xml10_content());
                }
            }
            Event::End(tag) => match tag.name().0 {
                "table:table" => {
                    sheets.insert(name.clone(), std::mem::take(&mut texts));
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let Some((value, shown)) = cell.take() else { continue };
                    let shown = shown.trim();
                    for row in rows.clone().filter(|_| !shown.is_empty() && shown != value) {
                        texts.extend(columns.clone().map(|column| ((row, column), shown.into())));
                    }
                }
                "office:annotation" => is_comment = false,
                _ => {}
            },
            Event::Eof => return Some(sheets),
            _ => {}
        }
    }
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let attribute = tag.try_get_attribute(name).ok()??;
    Some(unescape(&attribute.value).ok()?.into_owned())
}

fn repeats(tag: &BytesStart<'_>, name: &str) -> u32 {
    attribute(tag, name).and_then(|count| count.parse().ok()).unwrap_or(1)
}
