//! The rows of a request. They stay in its body and are read one at a time, so that a large batch
//! takes little more memory than its text.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    ops::Range,
};

use ghostswarm_protocol::{Batch, BatchRow, excerpt, text, to_json};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest, Sha256};

use crate::http::error::ApiError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `id` and `task`")]
struct Written<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    task: String,
}

pub struct Rows {
    body: String,
    spans: Vec<Range<usize>>,
    /// The request with a hash in place of its rows.
    pub outline: Vec<u8>,
}

impl Rows {
    /// `body` has been parsed once, so only its rows can be at fault.
    pub fn of(body: Vec<u8>) -> Result<Self, ApiError> {
        let refuse =
            |why: &dyn std::fmt::Display| ApiError::invalid("rows", format!("`rows`: {why}"));
        let body = match body.first() {
            Some(b'{') => String::from_utf8(body).map_err(|why| refuse(&why))?,
            _ => text::decode(&body).map_err(|why| refuse(&why))?,
        };
        let mut fields: BTreeMap<Cow<str>, &RawValue> =
            serde_json::from_str(&body).map_err(|why| refuse(&why))?;
        let rows: Vec<&RawValue> =
            serde_json::from_str(fields.get("rows").map_or("[]", |rows| rows.get()))
                .map_err(|why| refuse(&why))?;
        if !(1..=Batch::MOST_ROWS).contains(&rows.len()) {
            let (most, given) = (Batch::MOST_ROWS, rows.len());
            return Err(refuse(&format!(
                "a batch has from 1 to {most} rows, and this has {given}"
            )));
        }
        let digest = to_raw_value(&check(&rows)?).map_err(|why| refuse(&why))?;
        fields.insert("rows".into(), &digest);
        let span = |row: &&RawValue| {
            let start = row.get().as_ptr().addr() - body.as_ptr().addr();
            start..start + row.get().len()
        };
        let (outline, spans) = (to_json(&fields).into(), rows.iter().map(span).collect());
        Ok(Self { body, spans, outline })
    }

    pub fn iter(&self) -> impl Iterator<Item = BatchRow> {
        self.spans.iter().flat_map(|span| parse(&self.body[span.clone()]))
    }
}

/// Refuses the first row that is at fault, or gives a hash of them all.
fn check(rows: &[&RawValue]) -> Result<String, ApiError> {
    // Two hashes stand for an id, which may be long.
    let hashers = [RandomState::new(), RandomState::new()];
    let (mut firsts, mut digest) = (HashMap::with_capacity(rows.len()), Sha256::new());
    for (index, row) in rows.iter().enumerate() {
        let refuse = |(field, why): (&str, String)| {
            let param = format!("rows[{index}]{field}");
            ApiError::invalid(&param, format!("`{param}`: {}", excerpt(&why, 400)))
        };
        let row = parse(row.get()).map_err(refuse)?;
        if let Some(first) = firsts.insert(hashers.each_ref().map(|by| by.hash_one(&row.id)), index)
        {
            let why = format!("the id `{}` is a duplicate of that of `rows[{first}]`", row.id);
            return Err(refuse((".id", why)));
        }
        digest.update(to_json(&row));
    }
    Ok(hex::encode(digest.finalize()))
}

/// The error names the field at fault, if one is.
fn parse(json: &str) -> Result<BatchRow, (&'static str, String)> {
    let Written { id, task } = serde_json::from_str(json).map_err(|error| {
        // Its position would count from the start of the row.
        let error = error.to_string();
        ("", error.rsplit_once(" at line ").map_or(&*error, |(why, _)| why).to_owned())
    })?;
    let id = match id.get() {
        number if number.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
            number.to_owned()
        }
        other => serde_json::from_str(other)
            .map_err(|_| (".id", "the id must be text or a number".to_owned()))?,
    };
    BatchRow::check_id(&id).map_err(|why| (".id", why))?;
    if task.trim().is_empty() {
        return Err((".task", format!("the task of row `{id}` is empty")));
    }
    Ok(BatchRow { id, task })
}
