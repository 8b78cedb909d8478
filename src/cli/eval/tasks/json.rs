//! Tasks as JSON objects: one a line, one after another, or in a list.

use std::collections::BTreeMap;

use serde_json::{Deserializer, Value, value::RawValue};

use super::{
    Reading, Task,
    columns::{self, Columns},
    refuse_too_many,
};
use crate::text::line_at;

/// Values stay text, so that a long number loses no digit.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The text with its comment lines left blank, if it is JSON at all.
pub fn without_comments(text: &str) -> Option<String> {
    let is_comment =
        |line: &str| ["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark));
    let lines = || text.lines().map(|line| if is_comment(line) { "" } else { line });
    let mut signs = lines().flat_map(str::chars).filter(|sign| !sign.is_whitespace());
    matches!([signs.next()?, signs.next()?], ['{', _] | ['[', '{' | '[' | ']' | '"'])
        .then(|| lines().collect::<Vec<_>>().join("\n"))
}

/// The tasks, and a description of the fields used.
pub fn read(text: &str, reading: &Reading) -> Result<(Vec<Task>, String), String> {
    let mut rows = Vec::new();
    for value in Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(|error| format!("it is not valid JSON: {error}"))?;
        rows.extend(serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]));
        if rows.len() >= reading.rows_wanted() {
            break;
        }
    }
    rows.truncate(reading.rows_wanted());
    refuse_too_many(rows.len())?;

    let (mut tasks, mut described, mut line, mut counted) = (Vec::new(), None, 1, 0);
    for row in rows {
        let start = row.get().as_ptr().addr() - text.as_ptr().addr();
        line += line_at(&text[counted..], start - counted) - 1;
        counted = start;
        tasks.push(task(row, line, reading, &mut described)?);
    }
    Ok((tasks, described.unwrap_or_default()))
}

fn task(
    row: &RawValue,
    line: usize,
    reading: &Reading,
    described: &mut Option<String>,
) -> Result<Task, String> {
    let fields: Fields = serde_json::from_str(row.get()).map_err(|_| {
        format!(r#"line {line} is not an object like {{"task": "…", "answer": "…"}}"#)
    })?;
    let (names, values): (Vec<_>, Vec<&RawValue>) =
        fields.iter().map(|(name, value)| (name.trim(), *value)).unzip();
    let found = Columns::among(&names, reading).map_err(|why| format!("line {line}: {why}"))?;
    described.get_or_insert_with(|| found.describe(&names));

    let text: Option<String> = serde_json::from_str(values[found.task].get())
        .map_err(|_| format!("line {line}: `{}` must be text", names[found.task]))?;
    let answer = values[found.answer];
    // Elsewhere a list is itself the answer.
    let answers = serde_json::from_str::<Vec<&RawValue>>(answer.get())
        .ok()
        .filter(|_| columns::plain(names[found.answer]) == "answers")
        .unwrap_or_else(|| vec![answer]);
    let answers: Vec<_> = answers.into_iter().map(spelling).collect();
    Task::new(line, &text.unwrap_or_default(), &answers)
}

fn spelling(value: &RawValue) -> String {
    match serde_json::from_str(value.get()) {
        Ok(Value::Null) => String::new(),
        Ok(Value::String(text)) => text,
        Ok(Value::Number(number)) if value.get().contains(['e', 'E']) => {
            number.as_f64().unwrap_or_default().to_string()
        }
        _ => value.get().to_owned(),
    }
}
