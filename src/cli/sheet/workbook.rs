//! Reads rows from one sheet of a workbook.

use std::rc::Rc;

use ghostswarm_adapters::documents::{Worksheet, worksheets};
use serde_json::Number;

use super::{
    names::{list, named},
    row::{Cell, RequiredColumns, Row},
    table::{MAX_HEADER_LINE, reader, trimmed},
};

/// Returns up to `wanted` rows of the sheet that is `chosen` by its name or number. With none
/// chosen, exactly one sheet must have the required columns.
pub async fn read(
    bytes: &[u8],
    chosen: Option<&str>,
    wanted: usize,
    required: &dyn RequiredColumns,
) -> Result<Vec<Row>, String> {
    let sheets = worksheets(bytes.to_vec()).await.map_err(|why| {
        format!("it {}; the workbooks that can be read are xlsx, xls and ods", why.cause)
    })?;
    let names: Vec<_> = sheets.iter().map(|sheet| sheet.name.as_str()).collect();
    let candidates: Vec<_> = match chosen {
        None => sheets.iter().filter(|it| !it.csv.is_empty() || it.missing.is_some()).collect(),
        Some(chosen) => {
            let by_number = || sheets.get(chosen.trim().parse::<usize>().ok()?.checked_sub(1)?);
            let sheet = named(&names, chosen).first().map(|at| &sheets[*at]).or_else(by_number);
            vec![sheet.ok_or(format!("there is no sheet `{chosen}` among {}", list(&names)))?]
        }
    };
    let (fitting, others): (Vec<_>, Vec<_>) = (candidates.into_iter())
        .map(|sheet| (sheet, header(sheet, required)))
        .partition(|(_, header)| header.is_ok());
    if fitting.len() > 1 {
        let names: Vec<_> = fitting.iter().map(|(sheet, _)| sheet.name.as_str()).collect();
        return Err(format!(
            "the sheets {} all have the columns; choose one with --sheet",
            list(&names)
        ));
    }
    let (sheet, header) = fitting.into_iter().chain(others).next().ok_or("it is empty")?;
    if let Some(missing) = &sheet.missing {
        return Err(format!("{missing}; open the file in a spreadsheet, and save it again"));
    }
    header
        .and_then(|header| rows(sheet, header, wanted))
        .map_err(|why| format!("sheet `{}`: {why}", sheet.name))
}

/// Returns the index of the first row that names the required columns. If there is none, the error
/// says what the row most like a header lacks.
fn header(sheet: &Worksheet, required: &dyn RequiredColumns) -> Result<usize, String> {
    let mut best = (None, "it is empty".to_owned());
    let records = reader(&sheet.csv, b',').into_records().flatten().zip(&sheet.row_numbers);
    for (index, (record, number)) in records.take(MAX_HEADER_LINE).enumerate() {
        let names = trimmed(&record);
        let Err(why) = required.check(&names) else { return Ok(index) };
        let likeness = Some(required.likeness(&names));
        if likeness > best.0 {
            best = (likeness, format!("row {number}, taken as the header: {why}"));
        }
    }
    Err(best.1)
}

fn rows(sheet: &Worksheet, header: usize, wanted: usize) -> Result<Vec<Row>, String> {
    let records = reader(&sheet.csv, b',').into_records().flatten().zip(&sheet.row_numbers);
    let mut records = records.skip(header);
    let (header, _) = records.next().ok_or("it is empty")?;
    let names: Rc<[String]> = header.iter().map(Into::into).collect();
    let row = |(record, number): (csv::StringRecord, &u32)| {
        if record.len() > names.len() {
            return Err(format!("row {number} has a cell beyond the last named column"));
        }
        let cell = |at: usize| {
            let text = record.get(at).unwrap_or_default();
            let is_number = !sheet.text_columns.contains(&at) && text.parse::<Number>().is_ok();
            if is_number { Cell::Number(text.into()) } else { Cell::Text(text.into()) }
        };
        let cells = (0..names.len()).map(cell).collect();
        Ok(Row { line: *number as usize, names: names.clone(), cells })
    };
    records
        .filter(|(record, _)| trimmed(record) != trimmed(&header))
        .take(wanted)
        .map(row)
        .collect()
}
