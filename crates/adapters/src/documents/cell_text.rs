//! Writes the value of a workbook's cell as text.

use calamine::{Data, ExcelDateTime, ExcelDateTimeType};

/// How to write a cell's date.
#[derive(Clone, Copy, PartialEq)]
pub enum Dates {
    Iso,
    /// In the cell's own format. A format that depends on the reader's locale gives ISO 8601.
    AsShown,
}

/// Returns the text of a cell that has this number format.
pub fn by_format(value: &Data, format: &str, dates: Dates) -> String {
    let date = (dates == Dates::AsShown).then(|| formatted_date(value, format)).flatten();
    date.unwrap_or_else(|| shown(value, format))
}

/// Returns the text of a cell for which the file holds the `text` that a spreadsheet shows. That is
/// used where the number format would be.
pub fn by_text(value: &Data, text: Option<&str>, dates: Dates) -> String {
    let is_id = |number: f64, text: &str| {
        let digits = text.replace(|character: char| !character.is_ascii_digit(), "");
        let is_padded = digits.starts_with('0') && number != 0.0;
        digits.parse::<f64>() == Ok(number) && (is_padded || text.contains('-'))
    };
    match (value, text) {
        (Data::Float(_), Some(text)) if text.contains('%') => shown(value, "0%"),
        (Data::Float(number), Some(text)) if is_id(*number, text) => text.into(),
        (Data::DateTimeIso(_), Some(text)) if dates == Dates::AsShown => text.into(),
        (Data::DateTimeIso(time), _) => time.trim_end_matches("T00:00:00").replace('T', " "),
        (Data::DurationIso(_), Some(text)) => text.into(),
        _ => shown(value, ""),
    }
}

/// Returns a format's codes for positive numbers, without the text that it only prints.
fn codes(format: &str) -> String {
    let unquoted: String = format.split('"').step_by(2).collect();
    let (mut characters, mut codes) = (unquoted.chars(), String::new());
    while let Some(character) = characters.next() {
        match character {
            ';' => break,
            '\\' | '_' | '*' => _ = characters.next(),
            '[' => _ = characters.find(|character| *character == ']'),
            code => codes.push(code),
        }
    }
    codes
}

/// Returns a cell's value as text. Dates are in ISO 8601, and numbers are not rounded. Of the
/// number `format`, only what changes the meaning is applied: percent, and the layout of an id.
fn shown(value: &Data, format: &str) -> String {
    // A spreadsheet shows 15 digits, which hides the rounding errors of its arithmetic.
    let exact = |number: f64| format!("{number:.14e}").parse().unwrap_or(number);
    let codes = codes(format);
    let is_id = codes.contains("00") && !codes.contains(['.', ',', '#', 'E', '?']);
    match value {
        Data::Int(number) => shown(&Data::Float(*number as f64), format),
        Data::Float(number) if codes.contains('%') => format!("{}%", exact(number * 100.0)),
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
            (Data::Int(42), "00000;@", "00042"),
            (Data::Float(1234.0), r"000\.000", "001.234"),
            (Data::Float(0.07), "0.0%", "7%"),
            (Data::Float(0.07), "0.0%_);(0.0%)", "7%"),
            (Data::Float(7.0), r#"0"%""#, "7"),
            (time(45_356.0, DateTime), "", "2024-03-05"),
            (time(45_356.75, DateTime), "", "2024-03-05 18:00:00"),
            (time(0.5, DateTime), "", "12:00:00"),
            (time(1.5, TimeDelta), "", "36:00:00"),
        ] {
            assert_eq!(shown(&value, format), text);
        }
    }
}
