//! A workbook's sheets as tables, for the commands that work row by row.

use std::process::ExitCode;

use ghostswarm_protocol::ports::{InputFile, Unreadable};

use super::{
    cell_text::Dates,
    child::{self, DOCUMENT_LIMITS},
    error::{MAX_FILE_BYTES, ReadError},
    package::Package,
    parsed::{Body, Parsed, Part},
    workbook,
};

const ROLE: &str = "worksheets";

pub struct Worksheet {
    pub name: String,
    /// The rows that are not blank, as comma-separated values.
    pub csv: String,
    /// The number in the sheet of each of those rows.
    pub row_numbers: Vec<u32>,
    /// The columns in which something looks like a number but is none, such as an id.
    pub text_columns: Vec<usize>,
    /// What could not be read of the sheet.
    pub missing: Option<String>,
}

/// Returns every sheet, with dates and ids as the spreadsheet shows them.
pub async fn worksheets(bytes: Vec<u8>) -> Result<Vec<Worksheet>, Unreadable> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(ReadError::TooLarge.into());
    }
    let file = InputFile { bytes, ..InputFile::default() };
    let Parsed { parts, mut missing, .. } = child::run(&DOCUMENT_LIMITS, ROLE, &file).await?;
    let mut sheets = Vec::new();
    for Part { place, body } in parts {
        let (Some(place), Body::Sheet { csv, row_numbers, text_columns }) = (place, body) else {
            continue;
        };
        let is_about_it = |clause: &mut String| {
            let rest = clause.strip_prefix(&place).unwrap_or_default();
            rest.starts_with(" has ") || rest == " is damaged"
        };
        let missing = missing.extract_if(.., is_about_it).next();
        let name = place.strip_prefix("sheet ").unwrap_or(&place).into();
        sheets.push(Worksheet { name, csv, row_numbers, text_columns, missing });
    }
    Ok(sheets)
}

/// If this process was started to read a workbook's sheets, does that work.
pub(crate) fn answer_if_asked() -> Option<ExitCode> {
    child::answer_if_asked(ROLE, |file| {
        if file.bytes.starts_with(b"PK") {
            // Opening the package checks its unpacked size.
            Package::open(&file.bytes)?;
        }
        workbook::all_sheets(&file.bytes, Dates::AsShown)
    })
}
