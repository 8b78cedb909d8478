//! Reads the sheets of a workbook with `calamine`. Hidden sheets and filtered rows are read too.

use std::{collections::HashSet, io::Cursor};

use calamine::{Data, ExcelDateTime, ExcelDateTimeType, Reader, SheetType, Sheets, Xlsx};

use super::{
    error::{MAX_TEXT_BYTES, ReadError},
    normalize::{one_line, without_controls},
    parsed::{Body, Parsed, Part},
};

/// This many empty cells of a sheet are checked for a formula.
const MAX_CHECKED_CELLS: usize = 100_000;

type Source<'a> = Cursor<&'a [u8]>;

/// How to write a cell's date.
#[derive(Clone, Copy, PartialEq)]
pub enum Dates {
    Iso,
    /// In the cell's own format. A format that depends on the reader's locale gives ISO 8601.
    AsShown,
}

pub fn parse(bytes: &[u8], dates: Dates) -> Result<Parsed, ReadError> {
    let mut book =
        calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(|_| ReadError::Damaged)?;
    let (mut parsed, mut room) = (Parsed::default(), MAX_TEXT_BYTES);
    let mut sheets = book.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    for sheet in sheets {
        let (place, mut rows) = (format!("sheet {}", one_line(&sheet.name)), Rows::within(room));
        let unsaved = match &mut book {
            Sheets::Xlsx(book) => read_xlsx(book, &sheet.name, dates, &mut rows),
            book => read_range(book, &sheet.name, &mut rows).map(|()| 0),
        };
        match unsaved {
            Ok(0) => {}
            Ok(count) => parsed.missing.push(format!(
                "{place} has {count} formula(s) whose result is not saved in the file"
            )),
            Err(ReadError::Damaged) => parsed.missing.push(format!("{place} is damaged")),
            Err(error) => return Err(error),
        }
        let (csv, row_numbers) = rows.finish()?;
        room = room.saturating_sub(csv.len());
        if !csv.is_empty() {
            parsed.parts.push(Part { place: Some(place), body: Body::Sheet { csv, row_numbers } });
        }
    }
    match (parsed.parts.is_empty(), parsed.missing.is_empty()) {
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
        let date = (dates == Dates::AsShown).then(|| formatted_date(&value, format)).flatten();
        rows.put(cell.get_position(), date.unwrap_or_else(|| shown(&value, format)))?;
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

fn read_range(book: &mut Sheets<Source<'_>>, name: &str, rows: &mut Rows) -> Result<(), ReadError> {
    let range = book.worksheet_range(name).map_err(damaged)?;
    let (top, left) = range.start().unwrap_or_default();
    range.used_cells().try_for_each(|(row, column, value)| {
        rows.put((top + row as u32, left + column as u32), shown(value, ""))
    })
}

fn damaged<E>(_: E) -> ReadError {
    ReadError::Damaged
}

/// Returns a cell's value as text. Dates are in ISO 8601, and numbers are not rounded. Of the
/// number `format`, only what changes the meaning is applied: percent, and the layout of an id.
fn shown(value: &Data, format: &str) -> String {
    // A spreadsheet shows 15 digits, which hides the rounding errors of its arithmetic.
    let exact = |number: f64| format!("{number:.14e}").parse().unwrap_or(number);
    let is_id = format.contains("00") && !format.contains(['.', ',', '#', '%', ';']);
    match value {
        Data::Float(number) if format.ends_with("0%") => format!("{}%", exact(number * 100.0)),
        Data::Float(number) if is_id && number.fract() == 0.0 => {
            ssfmt::format_default(*number, format).unwrap_or_else(|_| number.to_string())
        }
        Data::Float(number) if number.fract() != 0.0 => exact(*number).to_string(),
        Data::Bool(true) => "TRUE".into(),
        Data::Bool(false) => "FALSE".into(),
        Data::DateTime(time) => shown_time(time),
        value => value.to_string(),
    }
}

fn formatted_date(value: &Data, format: &str) -> Option<String> {
    /// Excel's codes for the short date, the short date with a time, and the system's long forms.
    const BY_LOCALE: [&str; 4] = ["mm-dd-yy", "m/d/yy h:mm", "[$-F", "[$-x-sys"];
    const DAYS_FROM_1900_TO_1904: f64 = 1462.0;
    let Data::DateTime(time) = value else { return None };
    if time.is_duration() || format.is_empty() || BY_LOCALE.iter().any(|it| format.starts_with(it))
    {
        return None;
    }
    let since_1900 = ExcelDateTime::new(time.as_f64(), ExcelDateTimeType::DateTime, false);
    let is_since_1904 = since_1900.to_ymd_hms_milli() != time.to_ymd_hms_milli();
    let days = time.as_f64() + if is_since_1904 { DAYS_FROM_1900_TO_1904 } else { 0.0 };
    ssfmt::format_default(days, format).ok()
}

fn shown_time(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if time.is_duration() || days < 1.0 {
        let (sign, seconds) =
            (if days < 0.0 { "-" } else { "" }, (days.abs() * 86400.0).round() as u64);
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second) {
        (0, 0, 0) => date,
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}"),
    }
}

/// Collects a sheet's cells, which come row by row, as comma-separated values.
struct Rows {
    csv: csv::Writer<Vec<u8>>,
    numbers: Vec<u32>,
    row: Vec<String>,
    /// How many more bytes of text the sheet may have.
    room: usize,
}

impl Rows {
    fn within(room: usize) -> Self {
        let csv = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        Self { csv, numbers: Vec::new(), row: Vec::new(), room }
    }

    fn put(&mut self, (row, column): (u32, u32), text: String) -> Result<(), ReadError> {
        let (text, column) = (without_controls(text), column as usize);
        if text.trim().is_empty() {
            return Ok(());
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

#[cfg(test)]
mod tests {
    use calamine::ExcelDateTimeType::{DateTime, TimeDelta};

    use super::*;

    #[test]
    fn a_value_keeps_the_meaning_that_its_format_gives_it() {
        let time = |days, kind| Data::DateTime(ExcelDateTime::new(days, kind, false));
        for (value, format, text) in [
            (Data::Float(0.1 + 0.2), "General", "0.3"),
            (Data::Float(1_234_567_890_123_456.0), "General", "1234567890123456"),
            (Data::Float(42.0), "00000", "00042"),
            (Data::Float(1_234_567.0), "000-00-0000", "001-23-4567"),
            (Data::Float(0.07), "0.0%", "7%"),
            (time(45_356.0, DateTime), "", "2024-03-05"),
            (time(45_356.75, DateTime), "", "2024-03-05 18:00:00"),
            (time(0.5, DateTime), "", "12:00:00"),
            (time(1.5, TimeDelta), "", "36:00:00"),
        ] {
            assert_eq!(shown(&value, format), text);
        }
    }
}
