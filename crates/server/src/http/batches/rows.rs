//! The rows of a batch request. They stay in the request body and are parsed one at a time, so a
//! large batch takes little more memory than its text.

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
struct RawRow<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    task: String,
}

pub struct Rows {
    body: String,
    spans: Vec<Range<usize>>,
    /// The request with its rows replaced by their hash, for the idempotency fingerprint.
    pub fingerprint_input: Vec<u8>,
}

impl Rows {
    /// Validates and indexes the rows. The caller has already parsed `body`, so any error is in the
    /// rows.
    pub fn parse(body: Vec<u8>) -> Result<Self, ApiError> {
        let refuse =
            |why: &dyn std::fmt::Display| ApiError::invalid("rows", format!("`rows`: {why}"));
        let body = match body.first() {
            Some(b'{') => String::from_utf8(body).map_err(|why| refuse(&why))?,
            _ => text::decode(&body, None).map_err(|why| refuse(&why))?,
        };
        let mut fields: BTreeMap<Cow<str>, &RawValue> =
            serde_json::from_str(&body).map_err(|why| refuse(&why))?;
        let rows: Vec<&RawValue> =
            serde_json::from_str(fields.get("rows").map_or("[]", |rows| rows.get()))
                .map_err(|why| refuse(&why))?;
        if !(1..=Batch::MAX_ROWS).contains(&rows.len()) {
            let (max, given) = (Batch::MAX_ROWS, rows.len());
            return Err(refuse(&format!("a batch has from 1 to {max} rows, and this has {given}")));
        }
        let digest = to_raw_value(&check(&rows)?).map_err(|why| refuse(&why))?;
        fields.insert("rows".into(), &digest);
        let span = |row: &&RawValue| {
            let start = row.get().as_ptr().addr() - body.as_ptr().addr();
            start..start + row.get().len()
        };
        let (fingerprint_input, spans) = (to_json(&fields).into(), rows.iter().map(span).collect());
        Ok(Self { body, spans, fingerprint_input })
    }

    pub fn iter(&self) -> impl Iterator<Item = BatchRow> {
        self.spans.iter().flat_map(|span| parse(&self.body[span.clone()]))
    }
}

/// Validates the rows and returns a hash of them all. The error names the first invalid row.
fn check(rows: &[&RawValue]) -> Result<String, ApiError> {
    // Ids may be long, so duplicates are found by two independent hashes of each id.
    let hashers = [RandomState::new(), RandomState::new()];
    let (mut first_index, mut digest) = (HashMap::with_capacity(rows.len()), Sha256::new());
    for (index, row) in rows.iter().enumerate() {
        let refuse = |(field, why): (&str, String)| {
            let param = format!("rows[{index}]{field}");
            ApiError::invalid(&param, format!("`{param}`: {}", excerpt(&why, 400)))
        };
        let row = parse(row.get()).map_err(refuse)?;
        if let Some(first) =
            first_index.insert(hashers.each_ref().map(|by| by.hash_one(&row.id)), index)
        {
            let why = format!("the id `{}` is a duplicate of that of `rows[{first}]`", row.id);
            return Err(refuse((".id", why)));
        }
        digest.update(to_json(&row));
    }
    Ok(hex::encode(digest.finalize()))
}

/// Parses one row. The error holds the path of the invalid field, if there is one, and the reason.
fn parse(json: &str) -> Result<BatchRow, (&'static str, String)> {
    let RawRow { id, task } = serde_json::from_str(json).map_err(|error| {
        // Drop serde's position, which counts from the start of the row and not of the body.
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
