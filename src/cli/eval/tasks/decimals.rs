//! Reads expected answers from a spreadsheet that may write a half as `0,5`.

use clap::ValueEnum;

use super::task::Task;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

impl Decimal {
    /// Returns the number with a decimal point and no grouping, if `text` is a number in this
    /// notation.
    fn read(self, text: &str) -> Option<String> {
        let (mark, groups) = match self {
            Self::Point => ('.', [',', ' ', '\u{a0}', '\u{202f}']),
            Self::Comma => (',', ['.', ' ', '\u{a0}', '\u{202f}']),
        };
        let (sign, digits) = text.strip_prefix(['-', '−']).map_or(("", text), |rest| ("-", rest));
        let (whole, fraction) =
            digits.split_once(mark).map_or((digits, None), |(a, b)| (a, Some(b)));
        let parts: Vec<_> = whole.split(groups).collect();
        let is_grouped = parts.len() == 1
            || (parts[0].len() <= 3
                && !parts[0].starts_with('0')
                && parts[1..].iter().all(|part| part.len() == 3));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        (is_grouped && parts.iter().copied().chain(fraction).all(is_digits)).then(|| {
            let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
            format!("{sign}{}{fraction}", parts.concat())
        })
    }
}

/// Rewrites the expected numbers in plain form. Semicolon separators come from locales with a
/// decimal comma, so in such a file `1,234` is accepted only if the user or the other answers show
/// how to read it.
pub fn normalize(
    tasks: &mut [Task],
    given: Option<Decimal>,
    semicolons: bool,
) -> Result<(), String> {
    let readings =
        |task: &Task| [Decimal::Point, Decimal::Comma].map(|mark| mark.read(&task.expected[0]));
    let points = tasks.iter().any(|task| matches!(readings(task), [Some(_), None]));
    let commas = tasks.iter().any(|task| matches!(readings(task), [None, Some(_)]));
    let mark = given.or(match (points, commas) {
        (false, true) if semicolons => Some(Decimal::Comma),
        (true, false) => Some(Decimal::Point),
        _ => (!semicolons).then_some(Decimal::Point),
    });
    for task in tasks {
        match (readings(task), mark) {
            // The text may also be a list of two numbers, so keep both readings.
            ([None, Some(comma)], _) if given != Some(Decimal::Point) => {
                task.expected.insert(0, comma)
            }
            ([Some(_), Some(comma)], Some(Decimal::Comma)) => task.expected = vec![comma],
            ([Some(point), Some(comma)], None) if point != comma => {
                return Err(format!(
                    "line {}: `{}` may be {point} or {comma}; give --decimal point or --decimal comma",
                    task.line, task.expected[0]
                ));
            }
            ([Some(point), _], _) if task.expected[0].contains(char::is_whitespace) => {
                task.expected.insert(0, point)
            }
            _ => {}
        }
    }
    Ok(())
}
