//! Parses the values in tool calls that are not JSON: Python's literals, and Gemma's, whose keys
//! are bare and whose strings have marks for quotes.

use serde_json::{Map, Value};

use super::marks::RAW_QUOTES;

const MAX_DEPTH: usize = 64;

/// Each function here consumes what it parses from the start of `rest`.
pub(super) fn eat(rest: &mut &str, mark: &str) -> bool {
    rest.trim_start().strip_prefix(mark).map(|after| *rest = after).is_some()
}

/// Parses a name, or a value without quotes.
pub(super) fn word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let text = rest.trim_start();
    let is_part = |character: char| character.is_alphanumeric() || "_-+.".contains(character);
    let (word, after) = text.split_at(text.find(|it| !is_part(it)).unwrap_or(text.len()));
    *rest = after;
    Some(word).filter(|word| !word.is_empty())
}

/// Parses an object in braces, or keyword arguments in parentheses.
pub(super) fn arguments(rest: &mut &str) -> Option<Value> {
    if eat(rest, "(") { fields(rest, "=", ")", 0) } else { value(rest, 0).filter(Value::is_object) }
}

fn value(rest: &mut &str, depth: usize) -> Option<Value> {
    if depth > MAX_DEPTH {
        return None;
    }
    if eat(rest, "{") {
        return fields(rest, ":", "}", depth);
    }
    if let Some((_, close)) = [("[", "]"), ("(", ")")].into_iter().find(|it| eat(rest, it.0)) {
        return list(rest, close, |rest| value(rest, depth + 1)).map(Value::Array);
    }
    if is_string(rest) {
        return string(rest).map(Value::String);
    }
    match word(rest)? {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        "None" => Some(Value::Null),
        json => serde_json::from_str(json).ok(),
    }
}

fn fields(rest: &mut &str, between: &str, close: &str, depth: usize) -> Option<Value> {
    let fields = list(rest, close, |rest| {
        let key = if is_string(rest) { string(rest)? } else { word(rest)?.to_owned() };
        eat(rest, between).then_some(())?;
        Some((key, value(rest, depth + 1)?))
    });
    Some(Map::from_iter(fields?).into())
}

/// Parses items that are separated by commas, up to and including `close`.
pub(super) fn list<T>(
    rest: &mut &str,
    close: &str,
    mut item: impl FnMut(&mut &str) -> Option<T>,
) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while !eat(rest, close) {
        items.push(item(rest)?);
        if !eat(rest, ",") {
            return eat(rest, close).then_some(items);
        }
    }
    Some(items)
}

fn is_string(rest: &str) -> bool {
    let text = rest.trim_start();
    text.starts_with(['"', '\'']) || RAW_QUOTES.iter().any(|quote| text.starts_with(quote))
}

fn string(rest: &mut &str) -> Option<String> {
    if let Some(quote) = RAW_QUOTES.into_iter().find(|quote| eat(rest, quote)) {
        let (text, after) = rest.split_once(quote)?;
        *rest = after;
        return Some(text.to_owned());
    }
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| eat(rest, quote))?;
    let (mut text, mut characters) = (String::new(), rest.chars());
    while !characters.as_str().starts_with(quote) {
        let character = characters.next()?;
        if character != '\\' {
            text.push(character);
            continue;
        }
        match characters.next()? {
            'n' => text.push('\n'),
            't' => text.push('\t'),
            'r' => text.push('\r'),
            letter @ ('x' | 'u' | 'U') => {
                let length = if letter == 'x' {
                    2
                } else if letter == 'u' {
                    4
                } else {
                    8
                };
                let digits: String = characters.by_ref().take(length).collect();
                text.push(char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?);
            }
            same @ ('\\' | '"' | '\'') => text.push(same),
            other => text.extend(['\\', other]),
        }
    }
    *rest = &characters.as_str()[quote.len()..];
    Some(text)
}
