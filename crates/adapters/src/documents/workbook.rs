//! Reads the sheets of a workbook with `calamine`. Hidden sheets and filtered rows are read too.

use std::{
    collections::{BTreeSet, HashSet},
    io::Cursor,
};

use calamine::{Data, Reader, SheetType, Sheets, Xlsx};

use super::{
    cell_text::{Dates, by_format, by_text},
    error::{MAX_TEXT_BYTES, ReadError},
    normalize::{one_line, without_controls},
    ods_texts,
    parsed::{Body, Parsed, Part},
    xls_formats::XlsFormats,
};

/// This many empty cells of a sheet are checked for a formula.
const MAX_CHECKED_CELLS: usize = 100_000;

type Source<'a> = Cursor<&'a [u8]>;

/// Reads the sheets that hold anything, with their dates in ISO 8601.
pub fn parse(bytes: &[u8]) -> Result<Parsed, ReadError> {
    let mut parsed = all_sheets(bytes, Dates::Iso)?;
    parsed.parts.retain(|part| !matches!(&part.body, Body::Sheet { csv, .. } if csv.is_empty()));
    Ok(parsed)
}

/// Returns a part for each sheet, even for an empty one.
pub fn all_sheets(bytes: &[u8], dates: Dates) -> Result<Parsed, ReadError> {
    let mut book =
        calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|_| ReadError::Damaged)?;
    let (mut parsed, mut room) = (Parsed::default(), MAX_TEXT_BYTES);
    let mut sheets = book.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let formats = XlsFormats::read(bytes).unwrap_or_default();
    let is_ods = matches!(book, Sheets::Ods(_));
    let texts = is_ods.then(|| ods_texts::read(bytes)).flatten().unwrap_or_default();
    for sheet in sheets {
        let (place, mut rows) = (format!("sheet {}", one_line(&sheet.name)), Rows::within(room));
        let unsaved = match &mut book {
            Sheets::Xlsx(book) => read_xlsx(book, &sheet.name, dates, &mut rows),
            book => {
                let (formats, texts) = (formats.of_sheet(&sheet.name), texts.get(&sheet.name));
                let text = |at: (u32, u32), value: &Data| match texts {
                    Some(texts) => by_text(value, texts.get(&at).map(String::as_str), dates),
                    None => by_format(value, formats.get(&at).copied().unwrap_or_default(), dates),
                };
                read_range(book, &sheet.name, text, &mut rows).map(|()| 0)
            }
        };
        match unsaved {
            Ok(0) => {}
            Ok(count) => parsed.missing.push(format!(
                "{place} has {count} formula(s) whose result is not saved in the file"
            )),
            Err(ReadError::Damaged) => parsed.missing.push(format!("{place} is damaged")),
            Err(error) => return Err(error),
        }
        let text_columns = rows.text_columns.iter().copied().collect();
        let (csv, row_numbers) = rows.finish()?;
        room = room.saturating_sub(csv.len());
        let body = Body::Sheet { csv, row_numbers, text_columns };
        parsed.parts.push(Part { place: Some(place), body });
    }
    match (parsed.text_bytes() == 0, parsed.missing.is_empty()) {
        (true, true) => Err(ReadError::Empty),
        (true, false) => Err(ReadError::Damaged),
        (false, _) => Ok(parsed),
    }
}

/// Streams a sheet's cells, so that one past the limit is refused early. Returns how many formulas
/// have no result, as in a file that a program wrote and no spreadsheet has opened.
fn read_xlsx(
    book: &mut Xlsx<Source<'_>>,
    name: &str,
    dates: Dates,
    rows: &mut Rows,
) -> Result<usize, ReadError> {
    let mut empty = HashSet::new();
    let mut cells = book.worksheet_cells_reader(name).map_err(damaged)?;
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let value = Data::from(cell.get_value().clone());
        if value == Data::Empty && empty.len() < MAX_CHECKED_CELLS {
            empty.insert(cell.get_position());
        }
        let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        let format = format.map_or("", |it| &it.format_code);
        rows.put(cell.get_position(), &value, by_format(&value, format, dates))?;
    }
    drop(cells);
    let mut unsaved = 0;
    if !empty.is_empty() {
        let mut cells = book.worksheet_cells_reader(name).map_err(damaged)?;
        while let Ok(Some(cell)) = cells.next_formula() {
            unsaved +=
                usize::from(!cell.get_value().is_empty() && empty.contains(&cell.get_position()));
        }
    }
    Ok(unsaved)
}

fn read_range(
    book: &mut Sheets<Source<'_>>,
    name: &str,
    text: impl Fn((u32, u32), &Data) -> String,
    rows: &mut Rows,
) -> Result<(), ReadError> {
    let range = book.worksheet_range(name).map_err(damaged)?;
    let (top, left) = range.start().unwrap_or_default();
    range.used_cells().try_for_each(|(row, column, value)| {
        let position = (top + row as u32, left + column as u32);
        rows.put(position, value, text(position, value))
    })
}

fn damaged<E>(_: E) -> ReadError {
    ReadError::Damaged
}

/// Collects a sheet's cells, which come row by row, as comma-separated values.
struct Rows {
    csv: csv::Writer<Vec<u8>>,
    numbers: Vec<u32>,
    row: Vec<String>,
    text_columns: BTreeSet<usize>,
    /// How many more bytes of text the sheet may have.
    room: usize,
}

impl Rows {
    fn within(room: usize) -> Self {
        let csv = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        Self { csv, numbers: Vec::new(), row: Vec::new(), text_columns: BTreeSet::new(), room }
    }

    fn put(
        &mut self,
        (row, column): (u32, u32),
        value: &Data,
        text: String,
    ) -> Result<(), ReadError> {
        let (text, column) = (without_controls(text), column as usize);
        if text.trim().is_empty() {
            return Ok(());
        }
        let is_padded = text.len() > 1 && text.starts_with('0') && !text.starts_with("0.");
        let is_number = matches!(value, Data::Float(_) | Data::Int(_)) && !is_padded;
        if !is_number && text.parse::<f64>().is_ok_and(f64::is_finite) {
            self.text_columns.insert(column);
        }
        if self.numbers.last() != Some(&row.saturating_add(1)) {
            self.end_row()?;
            self.numbers.push(row.saturating_add(1));
        }
        let added = (column + 1).saturating_sub(self.row.len());
        self.room = self.room.checked_sub(added + text.len()).ok_or(ReadError::TooMuchText)?;
        self.row.resize(self.row.len() + added, String::new());
        self.row[column] = text;
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), ReadError> {
        if self.row.is_empty() {
            return Ok(());
        }
        self.csv.write_record(self.row.drain(..)).map_err(damaged)
    }

    fn finish(mut self) -> Result<(String, Vec<u32>), ReadError> {
        self.end_row()?;
        let csv = String::from_utf8(self.csv.into_inner().map_err(damaged)?).map_err(damaged)?;
        Ok((csv, self.numbers))
    }
}
