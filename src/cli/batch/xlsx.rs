//! Writes a table as an Excel workbook. Text is stored as text, so no cell can become a formula.

use std::io::{self, Write};

use rust_xlsxwriter::{Workbook, XlsxError};
use serde_json::Value;

pub fn write(to: &mut dyn Write, rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.set_freeze_panes(1, 0).map_err(io::Error::other)?;
    for (cells, row) in rows.zip(0..) {
        for (cell, column) in cells.into_iter().zip(0..=u16::MAX) {
            // A spreadsheet keeps 15 digits, so a longer whole number must be text.
            let number = cell.as_f64().filter(|number| cell.is_f64() || number.abs() < 1e15);
            let written = match (cell, number) {
                (Value::Null, _) => continue,
                (_, Some(number)) => sheet.write_number(row, column, number),
                (Value::String(text), _) => sheet.write_string(row, column, text),
                (other, _) => sheet.write_string(row, column, other.to_string()),
            };
            written.map_err(|error| unwritable(row, &error))?;
        }
    }
    to.write_all(&workbook.save_to_buffer().map_err(io::Error::other)?)
}

fn unwritable(row: u32, error: &XlsxError) -> io::Error {
    io::Error::other(format!(
        "row {} does not fit a workbook: {error} The results are kept; run the command again with \
         a .csv or .jsonl --output",
        row + 1
    ))
}
