//! Reads rows from a table with any usual separator, whose header need not be its first line.

use std::rc::Rc;

use csv::{ReaderBuilder, StringRecord};
use ghostswarm_protocol::text::line_at;

use super::row::{Cell, RequiredColumns, Row};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many lines of titles and notes may stand above the header.
pub const MAX_HEADER_LINE: usize = 30;
const MAX_HEADER_OFFSET: usize = 64 << 10;

struct Header {
    separator: u8,
    cells: StringRecord,
    /// The byte at which the rows begin.
    end: usize,
}

/// Returns up to `wanted` rows, and their separator.
pub fn read(
    text: &str,
    wanted: usize,
    required: &dyn RequiredColumns,
) -> Result<(Vec<Row>, u8), String> {
    let header = header(text, required);
    let names = trimmed(&header.cells);
    required.check(&names).map_err(|why| {
        let line = line_at(text, header.end.saturating_sub(1));
        format!("line {line}, taken as the header: {why}")
    })?;
    let width = names.iter().rposition(|name| !name.is_empty()).unwrap_or_default() + 1;
    let written: Rc<[String]> = header.cells.iter().take(width).map(Into::into).collect();

    let body = &*without_leading_spaces(&text[header.end..], header.separator);
    let (mut reader, mut record) = (reader(body, header.separator), StringRecord::new());
    let (mut rows, mut next_line, mut start) = (Vec::new(), line_at(text, header.end), 0);
    while rows.len() < wanted
        && reader.read_record(&mut record).map_err(|error| error.to_string())?
    {
        let end = reader.position().byte() as usize;
        let raw = &body[std::mem::replace(&mut start, end)..end];
        let line = next_line + line_at(raw, raw.len() - raw.trim_start().len()) - 1;
        next_line += line_at(raw, raw.len()) - 1;

        let cells = trimmed(&record);
        if cells == names || cells.iter().all(|cell| cell.is_empty()) {
            continue;
        }
        if raw.trim().contains('\n') && !quotes_close(raw, &record, header.separator) {
            return Err(format!("line {line} opens a quote that its cell does not close"));
        }
        if cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "line {line} has more cells than the header; put quotes around a cell that holds {:?}",
                char::from(header.separator)
            ));
        }
        let cells = record.iter().take(width).map(|cell| Cell::Text(cell.into())).collect();
        rows.push(Row { line, names: written.clone(), cells });
    }
    Ok((rows, header.separator))
}

/// Finds the first line that names the required columns. If there is none, returns the line most
/// like a header, so that the error can say what it lacks.
fn header(text: &str, required: &dyn RequiredColumns) -> Header {
    let mut best = (None, Header { separator: b',', cells: StringRecord::new(), end: 0 });
    let mut end = 0;
    let top = &text[..text.floor_char_boundary(MAX_HEADER_OFFSET)];
    for line in top.split_inclusive('\n').take(MAX_HEADER_LINE) {
        end += line.len();
        for separator in SEPARATORS {
            let line = without_leading_spaces(line, separator);
            let Some(Ok(cells)) = reader(&line, separator).into_records().next() else { continue };
            let names = trimmed(&cells);
            if required.check(&names).is_ok() {
                return Header { separator, cells, end };
            }
            let likeness = Some(required.likeness(&names));
            if likeness > best.0 {
                best = (likeness, Header { separator, cells, end });
            }
        }
    }
    best.1
}

pub fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

pub fn trimmed(record: &StringRecord) -> Vec<&str> {
    record.iter().map(str::trim).collect()
}

/// Removes the spaces that people type before a cell. After such a space, the CSV reader would take
/// an opening quote for plain text.
fn without_leading_spaces(text: &str, separator: u8) -> String {
    let (mut starting, mut quoted, mut within) = (true, false, false);
    let mut text = text.to_owned();
    text.retain(|character| {
        if starting {
            if character == ' ' {
                return false;
            }
            quoted = character == '"';
        }
        within ^= quoted && character == '"';
        starting = !within && (character == char::from(separator) || character == '\n');
        true
    });
    text
}

/// Whether every cell of several lines is properly quoted. A quote that is left open swallows the
/// rows up to the next quote, and the resulting cell does not appear in the file as a whole quoted
/// cell.
fn quotes_close(raw: &str, record: &StringRecord, separator: u8) -> bool {
    record.iter().filter(|cell| cell.contains('\n')).all(|cell| {
        let written = format!("\"{}\"", cell.trim_end_matches(' ').replace('"', "\"\""));
        let padded = format!("\"{}\"", cell.replace('"', "\"\""));
        [written, padded].iter().filter_map(|quoted| raw.split_once(quoted)).any(|(_, rest)| {
            rest.trim().is_empty()
                || rest.trim_start_matches(' ').starts_with(char::from(separator))
        })
    })
}
