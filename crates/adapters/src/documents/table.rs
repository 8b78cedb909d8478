//! Splits a table into passages, in which each value is named by its column.

use std::iter;

use csv::{ReaderBuilder, StringRecord};
use ghostswarm_protocol::ports::Passage;

use super::{normalize::one_line, split};

/// Of equally good separators the last wins. The comma is first because it also occurs within
/// values, as a decimal mark.
const SEPARATORS: [u8; 4] = *b",|;\t";
const SNIFFED_ROWS: usize = 20;
const MAX_COLUMN_NAME_BYTES: usize = 40;

/// Returns the separator that gives the most rows the header's width, and among those the most
/// columns.
pub fn separator(text: &str) -> Option<u8> {
    let fits = SEPARATORS.into_iter().filter_map(|separator| {
        let widths: Vec<_> =
            rows(text, separator).take(SNIFFED_ROWS).map(|row| row.len()).collect();
        let title_rows = title_rows(text, separator);
        let header = *widths.get(title_rows).filter(|width| **width > 1)?;
        Some(((widths.iter().filter(|width| **width == header).count(), header), separator))
    });
    fits.max_by_key(|(fit, _)| *fit).map(|(_, separator)| separator)
}

/// Counts the title rows above the header. A title row has at most two values, and fewer than most
/// rows have.
fn title_rows(text: &str, separator: u8) -> usize {
    let filled = |row: StringRecord| {
        let filled = (1..).zip(&row).filter(|(_, value)| !value.trim().is_empty());
        filled.last().map_or(0, |(column, _)| column)
    };
    let widths: Vec<usize> = rows(text, separator).take(SNIFFED_ROWS).map(filled).collect();
    let count = |width: &usize| widths.iter().filter(|other| *other == width).count();
    let repeated = widths.iter().copied().filter(|width| count(width) > 1);
    let usual = repeated.max_by_key(|width| (count(width), *width)).unwrap_or(0);
    widths.iter().take_while(|width| **width <= 2 && **width < usual).count()
}

/// Returns the separator if the text is clearly a table, for a file whose name and type do not say
/// so.
pub fn detect_by_shape(text: &str) -> Option<u8> {
    let separator = separator(text)?;
    let rows: Vec<_> = rows(text, separator).take(SNIFFED_ROWS).collect();
    // Prose has a space after its commas, and JSON has brackets.
    let is_name =
        |name: &str| name.len() <= MAX_COLUMN_NAME_BYTES && name.starts_with(char::is_alphabetic);
    let is_even = rows.iter().all(|row| row.len() == rows[0].len());
    (rows.len() > 2 && is_even && rows[0].iter().all(is_name)).then_some(separator)
}

/// Returns a line for each row, with bars between its cells.
pub fn lines(text: &str, separator: u8) -> String {
    let line = |row: StringRecord| row.iter().map(one_line).collect::<Vec<_>>().join(" | ");
    rows(text, separator).map(line).collect::<Vec<_>>().join("\n")
}

/// Splits a table into passages. Their locations use a sheet's `row_numbers`. Without those, they
/// count rows from 1, and skip blank ones.
pub fn passages(text: &str, separator: u8, row_numbers: &[u32]) -> impl Iterator<Item = Passage> {
    let number = |row: usize| row_numbers.get(row - 1).map_or(row, |number| *number as usize);
    let mut rows = rows(text, separator).peekable();
    let title_rows: Vec<_> = (1..)
        .zip(rows.by_ref().take(title_rows(text, separator)).map(|row| line(&[], &row)))
        .collect();
    let header = title_rows.len() + 1;
    let names: Vec<_> = rows.next().unwrap_or_default().iter().map(one_line).collect();
    let only_header = rows.peek().is_none().then(|| (header, names.join("; ")));
    let lines = (header + 1..).zip(rows.map(move |row| line(&names, &row)));
    let mut lines = title_rows.into_iter().chain(only_header).chain(lines).peekable();
    let groups = iter::from_fn(move || {
        let (first, mut text) = lines.next()?;
        let mut location = format!("row {}", number(first));
        while let Some((last, line)) = lines.next_if(|(_, line)| {
            text.len() < split::TARGET_BYTES && text.len() + line.len() < split::MAX_BYTES
        }) {
            text.extend(["\n", &line]);
            location = format!("rows {}-{}", number(first), number(last));
        }
        Some(split::passages(&text, Some(location)).collect::<Vec<_>>())
    });
    groups.flatten()
}

fn line(names: &[String], row: &StringRecord) -> String {
    let values = row.iter().map(one_line).enumerate().filter(|(_, value)| !value.is_empty());
    let named = values.map(|(column, value)| match names.get(column) {
        Some(name) if !name.is_empty() => format!("{name}: {value}"),
        _ => value,
    });
    named.collect::<Vec<_>>().join("; ")
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    // Skip Excel's `sep=` line, because the separator is detected anyway.
    let hinted =
        text.split_once('\n').filter(|(first, _)| first.len() == 5 && first.starts_with("sep="));
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(hinted.map_or(text, |(_, rest)| rest).as_bytes());
    // Valid text in memory, with rows of any width, gives no errors.
    reader.into_records().flatten().filter(|row| row.iter().any(|value| !value.trim().is_empty()))
}
