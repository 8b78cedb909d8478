//! Reads the rows of an input file, which is a table or JSON. One row that cannot be read fails the
//! whole file, so that a command finds out before it pays for anything.

mod json;
mod row;
mod table;

use clap::Args;
use ghostswarm_protocol::excerpt;

pub use self::row::{Cell, RequiredColumns, Row};
use super::input::TextEncoding;

const MAX_ROWS: usize = 100_000;
/// The first bytes of Excel files, new and old, and of Parquet files.
const BINARY_SIGNATURES: [&[u8]; 3] = [b"PK\x03\x04", b"\xD0\xCF\x11\xE0", b"PAR1"];
const NAMES_SHOWN: usize = 12;

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct SheetOptions {
    /// Use only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_ROWS as i64))]
    limit: Option<u32>,
    #[command(flatten)]
    pub encoding: TextEncoding,
}

pub struct Sheet {
    pub rows: Vec<Row>,
    /// The table's separator, or `None` if the file is JSON.
    pub separator: Option<u8>,
}

pub fn read(
    bytes: &[u8],
    options: &SheetOptions,
    required: &dyn RequiredColumns,
) -> Result<Sheet, String> {
    if BINARY_SIGNATURES.iter().any(|start| bytes.starts_with(start)) {
        return Err("it is a workbook or another binary file; save it as CSV".into());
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
    // Without a limit, read one row too many, so that a file over the maximum is noticed.
    let wanted = options.limit.map_or(MAX_ROWS + 1, |limit| limit as usize);
    let (rows, separator) = match json::without_comments(&text) {
        Some(json) => (json::read(&json, wanted)?, None),
        None => table::read(&text, wanted, required).map(|(rows, mark)| (rows, Some(mark)))?,
    };
    match rows.len() {
        0 => Err("it holds no tasks".into()),
        1..=MAX_ROWS => Ok(Sheet { rows, separator }),
        _ => Err(format!("it holds more than {MAX_ROWS} tasks; split it, or give --limit")),
    }
}

/// Returns the indexes of the columns called `name`. Letter case is ignored only if no name matches
/// exactly.
pub fn named(names: &[&str], name: &str) -> Vec<usize> {
    let those = |fits: &dyn Fn(&str) -> bool| -> Vec<_> {
        (0..names.len()).filter(|index| fits(names[*index])).collect()
    };
    match those(&|other| other == name) {
        exact if exact.is_empty() => {
            those(&|other| other.to_lowercase() == name.trim().to_lowercase())
        }
        exact => exact,
    }
}

/// Formats the first few names for a message.
pub fn list(names: &[&str]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|name| format!("`{}`", excerpt(name, 40)));
    shown.chain((names.len() > NAMES_SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}

/// Removes the code fence around a file that was copied from a chat. Lines keep their numbers.
fn without_code_fence(text: String) -> String {
    let inside = || {
        let (above, rest) = text.split_once("```").filter(|(above, _)| above.trim().is_empty())?;
        Some(above.to_owned() + rest[rest.find('\n')?..].trim_end().strip_suffix("```")?)
    };
    inside().unwrap_or(text)
}
