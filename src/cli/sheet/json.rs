//! Reads rows from JSON objects, which may stand one on each line, one after another, or in a list.

use std::fmt;

use ghostswarm_protocol::text::line_at;
use serde::de::{Deserializer as _, MapAccess, Visitor};
use serde_json::{Deserializer, Value, value::RawValue};

use super::row::{Cell, Row};

/// Returns the text with its comment lines left blank, or `None` if it does not start like JSON.
pub fn without_comments(text: &str) -> Option<String> {
    let is_comment =
        |line: &str| ["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark));
    let lines = || text.lines().map(|line| if is_comment(line) { "" } else { line });
    let mut characters =
        lines().flat_map(str::chars).filter(|character| !character.is_whitespace());
    matches!([characters.next()?, characters.next()?], ['{', _] | ['[', '{' | '[' | ']' | '"'])
        .then(|| lines().collect::<Vec<_>>().join("\n"))
}

pub fn read(text: &str, wanted: usize) -> Result<Vec<Row>, String> {
    let mut objects = Vec::new();
    for value in Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(|error| explain(text, &error))?;
        objects.extend(serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]));
        if objects.len() >= wanted {
            break;
        }
    }
    objects.truncate(wanted);

    let (mut rows, mut line, mut counted) = (Vec::<Row>::new(), 1, 0);
    for object in objects {
        let start = object.get().as_ptr().addr() - text.as_ptr().addr();
        line += line_at(&text[counted..], start - counted) - 1;
        counted = start;
        let (names, cells) = Deserializer::from_str(object.get())
            .deserialize_map(InOrder)
            .map_err(|_| format!(r#"line {line} is not an object like {{"task": "…"}}"#))?;
        if object.get().contains("\\u") {
            // Escapes are checked only when a string is decoded.
            serde_json::from_str::<Value>(object.get()).map_err(|_| {
                format!("line {line} has half of a surrogate pair, such as a lone \\ud83d, which is no character")
            })?;
        }
        let above = rows.last().map(|row| &row.names).filter(|above| ***above == *names);
        rows.push(Row { line, names: above.cloned().unwrap_or_else(|| names.into()), cells });
    }
    Ok(rows)
}

/// Python and pandas write numbers that JSON does not have, for which the parser has no good message.
fn explain(text: &str, error: &serde_json::Error) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        Some(word) => format!("line {} has {word}, which is not JSON; write null", error.line()),
        None => format!("it is not valid JSON: {error}"),
    }
}

/// Reads an object's names and values in the order in which they are written.
struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = (Vec<String>, Vec<Cell>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let fields = std::iter::from_fn(|| object.next_entry::<String, _>().transpose());
        fields.map(|field| field.map(|(name, value)| (name, Cell::Json(value)))).collect()
    }
}
