//! Decides when two answers are the same. Doubtful cases count as different, since a split vote
//! costs only a few more samples, while a false match gives a wrong answer.

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

/// LaTeX that changes only the look, and symbols with two spellings.
const RESPELLINGS: [(&str, &str); 22] = [
    ("\\displaystyle", ""),
    ("\\left", ""),
    ("\\right", ""),
    ("\\bigl", ""),
    ("\\bigr", ""),
    ("\\dfrac", "\\frac"),
    ("\\tfrac", "\\frac"),
    ("\\quad", " "),
    ("\\,", " "),
    ("\\;", " "),
    ("\\ ", " "),
    ("\\!", ""),
    ("{,}", ","),
    ("\\%", "%"),
    ("\\$", "$"),
    ("^{\\circ}", "°"),
    ("^\\circ", "°"),
    ("\\pi", "π"),
    ("\\infty", "∞"),
    ("\\times", "×"),
    ("\\sqrt", "√"),
    ("−", "-"),
];
const TEXT_STYLES: [&str; 4] = ["\\text{", "\\textbf{", "\\mathrm{", "\\boxed{"];
/// JSON is read with 64-bit floats, which hold this many digits.
const EXACT_DIGITS: usize = 15;
/// A longer answer is compared as plain text.
const MAX_FORMULA_BYTES: usize = 1000;

/// Returns the normalised form of an answer, which is equal for answers that count as the same.
pub(super) fn key(spelling: &str) -> String {
    let spelling = &*spelling.nfc().collect::<String>();
    let code = spelling.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let code = code.map(|code| code.split_once('\n').map_or(code, |(_, code)| code).trim_end());
    if let Some(key) = json(code.unwrap_or(spelling)).or(code.map(Into::into)) {
        return key;
    }
    let spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    if spelling.len() > MAX_FORMULA_BYTES {
        return case_folded(&spaced(spelling));
    }
    let text = spaced(&respelled(spelling));
    choice(&text)
        .or_else(|| number(&text))
        .unwrap_or_else(|| plain_fractions(&braced(&without_extra_spaces(&case_folded(&text)))))
}

fn json(text: &str) -> Option<String> {
    fn whole_floats_as_integers(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(whole_floats_as_integers),
            Value::Object(fields) => fields.values_mut().for_each(whole_floats_as_integers),
            Value::Number(number) => {
                let whole = |float: &f64| float.fract() == 0.0 && float.abs() < 1e15;
                if let Some(float) = number.as_f64().filter(whole) {
                    *number = (float as i64).into();
                }
            }
            _ => {}
        }
    }
    let mut json: Value = text.starts_with(['{', '[']).then(|| text.parse().ok())??;
    whole_floats_as_integers(&mut json);
    json.sort_all_objects();
    let numerals = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let mut long: Vec<_> = numerals.filter(|numeral| numeral.len() > EXACT_DIGITS).collect();
    long.sort_unstable();
    Some(json.to_string() + &long.join(" "))
}

fn respelled(spelling: &str) -> String {
    let (mut text, mut rest) = (String::new(), spelling);
    while let Some(first) = rest.chars().next() {
        let is_letter = |c: char| c.is_ascii_alphabetic();
        let respelling = RESPELLINGS.iter().find_map(|(from, to)| {
            let after = rest.strip_prefix(from)?;
            // `\left` is not the start of `\leftarrow`.
            (!from.ends_with(is_letter) || !after.starts_with(is_letter)).then_some((*to, after))
        });
        let styled = || {
            let inside = TEXT_STYLES.iter().find_map(|style| rest.strip_prefix(style))?;
            let is_script = text.ends_with(['^', '_']);
            inside.split_once('}').filter(|(inside, _)| !is_script && !inside.contains(['{', '\\']))
        };
        let (piece, after) = respelling.or_else(styled).unwrap_or(rest.split_at(first.len_utf8()));
        text.push_str(piece);
        rest = after;
    }
    text
}

/// Returns the letter of a multiple-choice answer, such as `(B)`, `B)` or `Option B`.
fn choice(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let named = ["option ", "choice "].iter().find_map(|word| text.strip_prefix(word));
    let letter = named.unwrap_or(&text).trim_start_matches('(').trim_end_matches([')', '.']);
    (letter.len() == 1).then(|| letter.to_owned())
}

/// Returns a number as a fraction in lowest terms. A number with too many digits for that stays a
/// decimal, so no digit is lost.
fn number(text: &str) -> Option<String> {
    let (negative, text) = signed(text.strip_prefix('$').unwrap_or(text));
    let text = text.strip_prefix('$').unwrap_or(text);
    if let Some(percent) = text.strip_suffix('%').filter(|rest| !rest.contains('%')) {
        return Some(format!("{}{}%", if negative { "-" } else { "" }, number(percent.trim())?));
    }
    let (flipped, numerator, denominator) = match fraction(text) {
        Some(fraction) => fraction,
        None => {
            let (whole, decimals) = decimal(text)?;
            let scale = 10u128.checked_pow(decimals.len() as u32);
            match (format!("0{whole}{decimals}").parse().ok(), scale) {
                (Some(numerator), Some(denominator)) => (false, numerator, denominator),
                _ => return Some(format!("{}{whole}.{decimals}", if negative { "-" } else { "" })),
            }
        }
    };
    let (mut divisor, mut rest) = (numerator, denominator);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let sign = if negative != flipped && numerator > 0 { "-" } else { "" };
    Some(match (numerator / divisor, denominator / divisor) {
        (numerator, 1) => format!("{sign}{numerator}"),
        (numerator, denominator) => format!("{sign}{numerator}/{denominator}"),
    })
}

fn signed(text: &str) -> (bool, &str) {
    let unsigned = || (false, text.strip_prefix('+').unwrap_or(text));
    text.strip_prefix('-').map_or_else(unsigned, |rest| (true, rest.trim_start()))
}

/// Parses `1/2`, `\frac{1}{2}`, `\frac12`, `1 1/2` or `1\frac{1}{2}` into whether it is negative,
/// its numerator and its denominator.
fn fraction(text: &str) -> Option<(bool, u128, u128)> {
    let (whole, numerator, denominator) = match text.split_once("\\frac") {
        Some((whole, rest)) => {
            let rest = rest.trim_start();
            let (numerator, denominator) = match rest.strip_prefix('{') {
                Some(rest) => rest.strip_suffix('}')?.split_once("}{")?,
                None => rest.split_at_checked(1).filter(|_| rest.len() == 2)?,
            };
            (whole.trim(), numerator, denominator)
        }
        None => {
            let (before, denominator) = text.split_once('/')?;
            let (whole, numerator) = before.trim().split_once(' ').unwrap_or(("", before));
            (whole, numerator, denominator)
        }
    };
    // A number with a leading zero is more likely part of a date.
    let integer = |text: &str| {
        let digits = text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse::<u128>().ok().filter(|_| digits && (text == "0" || !text.starts_with('0')))
    };
    let (negative, numerator) = signed(numerator.trim());
    let (numerator, denominator) =
        (integer(numerator)?, integer(denominator.trim()).filter(|denominator| *denominator > 0)?);
    if whole.is_empty() {
        return Some((negative, numerator, denominator));
    }
    let whole = integer(whole).filter(|_| !negative && numerator < denominator)?;
    Some((false, whole.checked_mul(denominator)?.checked_add(numerator)?, denominator))
}

/// Returns the digits before and after the point, without separators and without leading or
/// trailing zeros.
fn decimal(text: &str) -> Option<(String, &str)> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
    let mut groups = whole.split(',');
    let first = groups.next()?;
    let grouped = !whole.contains(',')
        || ((1..=3).contains(&first.len())
            && !first.starts_with('0')
            && groups.all(|group| group.len() == 3));
    let whole = whole.replace(',', "");
    let digits = whole.bytes().chain(decimals.bytes()).all(|byte| byte.is_ascii_digit());
    (grouped && digits && whole.len() + decimals.len() > 0)
        .then(|| (whole.trim_start_matches('0').to_owned(), decimals.trim_end_matches('0')))
}

/// Puts plain words in lower case. Case is kept where it has meaning: in a formula, a flag, a path,
/// a name in code, and a unit such as `mW`.
fn case_folded(text: &str) -> String {
    if text.contains(['\\', '^', '=']) {
        return text.to_owned();
    }
    let (mut words, mut follows_number) = (Vec::new(), false);
    for word in text.split(' ') {
        let core = word.trim_matches(|c| "()[]\"'“”‘’*,;:.!?".contains(c));
        let letters = core.trim_start_matches(|c: char| c.is_ascii_digit() || ".,".contains(c));
        let is_unit = (follows_number || letters.len() < core.len()) && letters.len() <= 3;
        let is_plain = |part: &str| {
            let rest: String = part.chars().skip(usize::from(!is_unit)).collect();
            part.chars().all(char::is_alphanumeric)
                && !(part.contains(char::is_lowercase) && rest.contains(char::is_uppercase))
        };
        let is_plain = !core.starts_with('-') && letters.split(['-', '\'', '’', ',']).all(is_plain);
        words.push(if is_plain { word.to_lowercase() } else { word.to_owned() });
        follows_number = word.ends_with(|c: char| c.is_ascii_digit());
    }
    words.join(" ")
}

/// Removes all spaces except those that separate two words or two numbers.
fn without_extra_spaces(text: &str) -> String {
    let mut joined = String::new();
    for word in text.split(' ') {
        let parts = |kind: fn(char) -> bool| joined.ends_with(kind) && word.starts_with(kind);
        if parts(char::is_alphabetic) || parts(|c| c.is_numeric() || c == '.') {
            joined.push(' ');
        }
        joined.push_str(word);
    }
    joined
}

/// Rewrites `x^2` as `x^{2}`, and adds braces to a subscript and a root in the same way.
fn braced(text: &str) -> String {
    let (mut braced, mut rest) = (String::new(), text);
    while let Some((at, mark)) = rest.match_indices(['^', '_', '√']).next() {
        let (before, after) = rest.split_at(at + mark.len());
        let length = match after.bytes().take_while(u8::is_ascii_digit).count() {
            0 => usize::from(after.starts_with(|c: char| c.is_ascii_alphabetic())),
            digits => digits,
        };
        braced.push_str(before);
        if length > 0 {
            braced.extend(["{", &after[..length], "}"]);
        }
        rest = &after[length..];
    }
    braced + rest
}

/// Rewrites `\frac{π}{2}` as `π/2`, unless that could change the precedence of something in or
/// beside it.
fn plain_fractions(text: &str) -> String {
    let mut pieces = text.split("\\frac{");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let simple = || {
            let (numerator, rest) = piece.split_once("}{")?;
            let (denominator, after) = rest.split_once('}')?;
            let is_term = numerator.chars().all(|c| c.is_alphanumeric() || "√{}".contains(c))
                && numerator.matches('{').count() == numerator.matches('}').count();
            let is_atom =
                denominator.chars().count() == 1 || denominator.bytes().all(|b| b.is_ascii_digit());
            let stands_free = plain.chars().next_back().is_none_or(|c| "([,=+-".contains(c))
                && after.chars().next().map_or(text.ends_with(piece), |c| ")],=+-".contains(c));
            (is_term && is_atom && stands_free).then(|| format!("{numerator}/{denominator}{after}"))
        };
        plain += &simple().unwrap_or_else(|| format!("\\frac{{{piece}"));
    }
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::swarm::same_answer;

    /// Each row is one answer, and differs from every other row.
    const ANSWERS: &[&[&str]] = &[
        &["1,000", "1000.0", "1{,}000", "$1,000", "\\$1,\\!000", "+1000"],
        &["1, 000"],
        &["\\frac{1}{2}", "1/2", "0.5", ".50", "$\\dfrac12$", "2 / 4", "\\boxed{0.5}"],
        &["-\\frac{1}{2}", "\\frac{-1}{2}", "−0.5"],
        &["1 1/2", "1\\frac{1}{2}", "1.5"],
        &["11/2"],
        &["1/3"],
        &["0.333"],
        &["1/0"],
        &["01/02"],
        &["50%", "50.0 \\%"],
        &["50"],
        &["0", "-0", "0/5"],
        &["12"],
        &["1,2", "1, 2"],
        &["1 2"],
        &["2,1"],
        &["5"],
        &["5!"],
        &["(B)", "B.", "b)", "\\textbf{(B)}", "Option B"],
        &["C"],
        &["C++"],
        &["PARIS", "paris", "'Paris'", "“Paris”", "\\text{Paris}"],
        &["café", "Cafe\u{301}"],
        &["ls -R"],
        &["ls -r"],
        &["100 MB/s"],
        &["100 Mb/s"],
        &["getX"],
        &["getx"],
        &["__init__", "`__init__`"],
        &["init"],
        &["a part"],
        &["apart"],
        &["5 mW", "5mW"],
        &["5 MW"],
        &["90^\\circ", "90°", "90^{\\circ}"],
        &["x^2 + 1", "x^{2}+1"],
        &["x^{2+1}"],
        &["X^2+1"],
        &["x^{2}3"],
        &["x^23", "x^{23}"],
        &["\\left( \\frac{3}{2}, -13 \\right)", "(3/2,-13)"],
        &["[3/2,-13)"],
        &["\\frac{\\sqrt{3}}{2}", "\\sqrt3/2"],
        &["\\frac{\\pi}{2}", "π/2"],
        &["\\frac{1}{2}x"],
        &["\\frac{1}{2x}"],
        &["\\frac{x+1}{2}"],
        &["x+1/2", "x + \\frac{1}{2}"],
        &["9007199254740993"],
        &["9007199254740992"],
        &["1234567890123456789012345678901234567890123"],
        &["1234567890123456789012345678901234567890124"],
        &[r#"{"a":1,"b":[2]}"#, r#"{"b": [2.0], "a": 1}"#, "```json\n{\"b\":[2],\"a\":1}\n```"],
        &[r#"{"a":"X"}"#],
        &[r#"{"a":"x"}"#],
        &["[100000000000000000000001]"],
        &["[100000000000000000000002]"],
        &["```py\nif a:\n  b\nc\n```"],
        &["```py\nif a:\n  b\n  c\n```"],
    ];

    #[test]
    fn equal_answers_vote_together_and_different_ones_never_do() {
        let all = || (0..).zip(ANSWERS).flat_map(|(row, ways)| ways.iter().map(move |a| (row, a)));
        for ((row, a), (other, b)) in all().flat_map(|a| all().map(move |b| (a, b))) {
            assert_eq!(same_answer(a, b), row == other, "{a} and {b}");
        }
    }

    proptest! {
        #[test]
        fn fractions_match_exactly_when_their_values_do(a in 0..30, b in 1..30, c in 0..30, d in 1..30) {
            let (latex, plain) = (format!("\\frac{{{a}}}{{{b}}}"), format!("{c}/{d}"));
            prop_assert_eq!(same_answer(&latex, &plain), a * d == b * c);
        }

        #[test]
        fn any_text_matches_itself_with_space_round_it(text in r"(\\frac|\\text\{|\\sqrt|```|[{}^_/%$é√ 01.,-]){0,12}") {
            let padded = format!(" {text}\n");
            prop_assert!(same_answer(&text, &padded));
        }
    }
}
