//! Rows of a table, with any usual separator, under a header that need not come first.

use std::rc::Rc;

use csv::{ReaderBuilder, StringRecord};
use ghostswarm_protocol::text::line_at;

use super::{Cell, Needs, Row};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many lines of titles and notes may stand above the header.
const HEADER_WITHIN: usize = 30;
const HEADER_WITHIN_BYTES: usize = 64 << 10;

struct Header {
    separator: u8,
    cells: StringRecord,
    /// The byte at which the rows begin.
    end: usize,
}

/// The rows, and their separator.
pub fn read(text: &str, wanted: usize, needs: &dyn Needs) -> Result<(Vec<Row>, u8), String> {
    let header = header(text, needs);
    let names = trimmed(&header.cells);
    needs.check(&names).map_err(|why| {
        let line = line_at(text, header.end.saturating_sub(1));
        format!("line {line}, taken as the header: {why}")
    })?;
    let width = names.iter().rposition(|name| !name.is_empty()).unwrap_or_default() + 1;
    let written: Rc<[String]> = header.cells.iter().take(width).map(Into::into).collect();

    let body = &*tight(&text[header.end..], header.separator);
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

/// The first line that names the columns needed. Failing that, the one most like a header, so that the
/// error can say what it lacks.
fn header(text: &str, needs: &dyn Needs) -> Header {
    let mut best = (None, Header { separator: b',', cells: StringRecord::new(), end: 0 });
    let mut end = 0;
    let top = &text[..text.floor_char_boundary(HEADER_WITHIN_BYTES)];
    for line in top.split_inclusive('\n').take(HEADER_WITHIN) {
        end += line.len();
        for separator in SEPARATORS {
            let line = tight(line, separator);
            let Some(Ok(cells)) = reader(&line, separator).into_records().next() else { continue };
            let names = trimmed(&cells);
            if needs.check(&names).is_ok() {
                return Header { separator, cells, end };
            }
            let is_wide = names.iter().filter(|name| !name.is_empty()).count() > 1;
            let is_named = names.iter().any(|name| needs.knows(name));
            if Some((is_wide, is_named)) > best.0 {
                best = (Some((is_wide, is_named)), Header { separator, cells, end });
            }
        }
    }
    best.1
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn trimmed(record: &StringRecord) -> Vec<&str> {
    record.iter().map(str::trim).collect()
}

/// Without the spaces that people type before a cell, after which its quote would be plain text.
fn tight(text: &str, separator: u8) -> String {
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

/// A quote that is left open swallows the rows up to the next quote. The cell that this makes is
/// not in the file as a whole quoted cell.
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
