//! Puts a formula in one spelling. It does no algebra, apart from ordering the terms of a sum.

const FUNCTIONS: [&str; 9] = ["sin", "cos", "tan", "cot", "log", "exp", "sqrt", "abs", "mod"];

/// Whether a text is mathematics rather than words.
pub(super) fn is_formula(text: &str) -> bool {
    let is_word = |run: &str| {
        run.chars().nth(2).is_some() && !run.contains('\\') && !FUNCTIONS.contains(&run)
    };
    let has_words = text.split(|c: char| !c.is_alphabetic() && c != '\\').any(is_word);
    let has_signs = text.contains(|c: char| c.is_ascii_digit() || "+-*/<>≤≥±×·(|∞π".contains(c));
    text.contains(['\\', '^', '√']) || has_signs && !has_words
}

pub(super) fn canonical(text: &str) -> String {
    let text = without_extra_spaces(text).replace("**", "^").replace("sqrt(", "√(");
    let text = braced(&implicit_products(&text));
    // A chemical formula is also typed without its subscripts.
    let typed = text.replace("_{", "").replace('}', "");
    let is_chemical = text.starts_with(char::is_uppercase)
        && typed.chars().all(|c| c.is_ascii_alphanumeric())
        && text.split("_{").skip(1).all(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if is_chemical { typed } else { sorted_terms(&plain_fractions(&text)) }
}

/// Splits a text at each of the marks that is outside all brackets. A mark starts the next piece.
pub(super) fn split_outside_brackets<'a>(text: &'a str, marks: &[char]) -> Vec<&'a str> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in text.char_indices() {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        if depth == 0 && at > 0 && marks.contains(&letter) {
            pieces.push(&text[start..at]);
            start = at;
        }
    }
    pieces.push(&text[start..]);
    pieces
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

/// Rewrites `2*x` as `2x`, and `2*3` as `2·3`. Between two letters `·` and `×` may differ.
fn implicit_products(text: &str) -> String {
    let mut plain = String::new();
    for (at, letter) in text.char_indices() {
        let follows_number = plain.ends_with(|c: char| c.is_ascii_digit());
        let next = &text[at + letter.len_utf8()..];
        match letter {
            '*' | '×' | '·' if follows_number => {
                // In `1/2*x` and `x^2*y` the sign also ends the divisor or the exponent.
                let before = plain.trim_end_matches(|c: char| c.is_ascii_digit());
                let is_factor = next.starts_with(|c: char| c.is_alphabetic() || "√(".contains(c));
                plain.extend((!is_factor || before.ends_with('/')).then_some('·'));
            }
            _ => plain.push(letter),
        }
    }
    plain.replace("pi", "π")
}

/// Rewrites `x^2` and `x^(2)` as `x^{2}`, and adds braces to a subscript and a root in the same way.
fn braced(text: &str) -> String {
    let (mut braced, mut rest) = (String::new(), text);
    while let Some((at, mark)) = rest.match_indices(['^', '_', '√']).next() {
        let (before, after) = rest.split_at(at + mark.len());
        let sign = usize::from(mark == "^" && after.starts_with('-'));
        let length = match after[sign..].bytes().take_while(u8::is_ascii_digit).count() {
            0 => usize::from(after.starts_with(|c: char| c.is_ascii_alphabetic())),
            digits => sign + digits,
        };
        let bracketed = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
        let bracketed = bracketed.filter(|(inside, _)| !inside.contains('('));
        let (inside, after) = bracketed.unwrap_or(after.split_at(length));
        braced.push_str(before);
        if !inside.is_empty() {
            braced.extend(["{", inside, "}"]);
        }
        rest = after;
    }
    braced + rest
}

/// Rewrites `\frac{π}{2}` as `π/2` and `\frac{x+1}{2x}` as `(x+1)/(2x)`, unless that could change
/// the precedence of something beside it.
fn plain_fractions(text: &str) -> String {
    let mut pieces = text.split("\\frac{");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    let is_balanced = |text: &str| text.matches('{').count() == text.matches('}').count();
    let bracketed = |text: &str, is_bare| if is_bare { text.into() } else { format!("({text})") };
    for piece in pieces {
        let simple = || {
            let (numerator, rest) = piece.split_once("}{").filter(|(top, _)| is_balanced(top))?;
            let (end, _) = rest.match_indices('}').find(|(at, _)| is_balanced(&rest[..*at]))?;
            let (denominator, after) = (&rest[..end], &rest[end + 1..]);
            let is_term = numerator.chars().all(|c| c.is_alphanumeric() || "√^{}".contains(c));
            let radicand = denominator.strip_prefix("√{").and_then(|rest| rest.strip_suffix('}'));
            let base = radicand.unwrap_or(denominator);
            let is_atom = base.chars().count() == 1 || base.bytes().all(|b| b.is_ascii_digit());
            let stands_free = plain.chars().next_back().is_none_or(|c| "([,=+-".contains(c))
                && after.chars().next().map_or(text.ends_with(piece), |c| ")],=+-".contains(c));
            let (top, bottom) = (bracketed(numerator, is_term), bracketed(denominator, is_atom));
            stands_free.then(|| format!("{top}/{bottom}{after}"))
        };
        plain += &simple().unwrap_or_else(|| format!("\\frac{{{piece}"));
    }
    plain
}

/// Orders the terms of a sum. Texts that only look like one, such as `555-12-34` and `a+b` in
/// code, stay as they are.
fn sorted_terms(text: &str) -> String {
    let signed = if text.starts_with(['+', '-']) { text.into() } else { format!("+{text}") };
    let mut terms = split_outside_brackets(&signed, &['+', '-']);
    let is_constant = |term: &&&str| !term.contains(|c: char| c.is_alphabetic() || c == '√');
    let is_sum = text.contains(|c: char| c.is_ascii_digit())
        && (text.contains(['+', '^', '√']) || text.starts_with('-'))
        && text.chars().all(|c| c.is_alphanumeric() || "+-^{}()√/.·".contains(c))
        && !text.contains(char::is_uppercase)
        && terms
            .iter()
            .all(|term| term.ends_with(|c: char| c.is_alphanumeric() || ")}".contains(c)))
        && terms.iter().filter(is_constant).count() <= 1;
    if !is_sum || terms.len() == 1 {
        return text.into();
    }
    terms.sort_unstable();
    terms.concat()
}
