//! Reads the rows of an input file, which is a workbook, a table or JSON. One row that cannot be read fails the
//! whole file, so that a command finds out before it pays for anything.

mod json;
mod names;
mod row;
mod table;
mod workbook;

use clap::Args;

pub use self::{
    names::{list, named},
    row::{Cell, RequiredColumns, Row},
};
use super::input::TextEncoding;

const MAX_ROWS: usize = 100_000;
/// The first bytes of a zip package, such as xlsx or ods, and of an xls file.
const WORKBOOK_SIGNATURES: [&[u8]; 2] = [b"PK\x03\x04", b"\xD0\xCF\x11\xE0"];
const TOTAL_LABELS: [&str; 11] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "totale",
    "totaal",
    "итого",
    "合计",
    "合計",
];
const PARQUET_SIGNATURE: &[u8] = b"PAR1";

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct SheetOptions {
    /// Use only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_ROWS as i64))]
    limit: Option<u32>,
    /// The sheet of a workbook, by name or number [default: the one that has the columns]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    #[command(flatten)]
    pub encoding: TextEncoding,
}

pub struct Sheet {
    pub rows: Vec<Row>,
    /// The table's separator, which is a comma for a workbook, or `None` if the file is JSON.
    pub separator: Option<u8>,
}

pub async fn read(
    bytes: &[u8],
    options: &SheetOptions,
    required: &dyn RequiredColumns,
) -> Result<Sheet, String> {
    // Without a limit, read one row too many, so that a file over the maximum is noticed.
    let wanted = options.limit.map_or(MAX_ROWS + 1, |limit| limit as usize);
    let sheet = if WORKBOOK_SIGNATURES.iter().any(|start| bytes.starts_with(start)) {
        let rows = workbook::read(bytes, options.sheet.as_deref(), wanted, required).await?;
        Sheet { rows, separator: Some(b',') }
    } else {
        read_text(bytes, options, wanted, required)?
    };
    if let ([_, _, .., last], None, Some(_)) = (&sheet.rows[..], options.limit, sheet.separator)
        && is_total(last)
    {
        let (line, count) = (last.line, sheet.rows.len());
        return Err(format!(
            "line {line} looks like a row of totals; leave it out with --limit {}, or keep it with --limit {count}",
            count - 1
        ));
    }
    match sheet.rows.len() {
        0 => Err("it holds no tasks".into()),
        1..=MAX_ROWS => Ok(sheet),
        _ => Err(format!("it holds more than {MAX_ROWS} tasks; split it, or give --limit")),
    }
}

/// Whether a row holds a word for a total, and after it only figures.
fn is_total(row: &Row) -> bool {
    let mut filled = row.cells.iter().map(Cell::text).filter(|text| !text.trim().is_empty());
    let label = filled.next().unwrap_or_default().to_lowercase();
    TOTAL_LABELS.contains(&label.trim().trim_end_matches(':'))
        && filled.all(|text| !text.contains(char::is_alphabetic))
}

fn read_text(
    bytes: &[u8],
    options: &SheetOptions,
    wanted: usize,
    required: &dyn RequiredColumns,
) -> Result<Sheet, String> {
    if bytes.starts_with(PARQUET_SIGNATURE) {
        return Err("it is a Parquet file; save it as CSV".into());
    }
    if options.sheet.is_some() {
        return Err("it is not a workbook, so --sheet does not apply".into());
    }
    let text = options.encoding.decode(bytes).map_err(|why| format!("it {why}"))?;
    let text = without_code_fence(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text
    });
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    let (rows, separator) = match json::without_comments(&text) {
        Some(json) => (json::read(&json, wanted)?, None),
        None => table::read(&text, wanted, required).map(|(rows, mark)| (rows, Some(mark)))?,
    };
    Ok(Sheet { rows, separator })
}

/// Removes the code fence around a file that was copied from a chat. Lines keep their numbers.
fn without_code_fence(text: String) -> String {
    let inside = || {
        let (above, rest) = text.split_once("```").filter(|(above, _)| above.trim().is_empty())?;
        Some(above.to_owned() + rest[rest.find('\n')?..].trim_end().strip_suffix("```")?)
    };
    inside().unwrap_or(text)
}
