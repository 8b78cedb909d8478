//! Measuring JSON without parsing it. A parsed tree can take a hundred times the memory of its
//! text, so a limit on the body's length is not enough.

use actix_web::http::StatusCode;

use crate::http::error::ApiError;

/// The limits below apply to text up to this length, and grow in proportion for longer text.
const BASE_BYTES: usize = 16_000_000;
const MAX_VALUES: usize = 1_000_000;
const MAX_CONTAINERS: usize = 250_000;
/// The top-level fields that grow with a user's data. Their items are converted or stored one by
/// one.
const BULK_FIELDS: [&str; 5] = ["messages", "input", "rows", "tasks", "passages"];
/// The limit outside the bulk fields is lower, because tools and schemas may be held in several
/// copies.
const MAX_OTHER_VALUES: usize = 200_000;
/// The bytes that `serde_json` allocates for a field with its name, and for a small object.
const VALUE_BYTES: usize = 200;
const CONTAINER_BYTES: usize = 300;

#[derive(Debug, Default, PartialEq)]
pub struct Shape {
    /// The number of values, including lists and objects but not field names.
    values: usize,
    /// The number of lists and objects.
    containers: usize,
    /// The number of values outside the bulk fields.
    other_values: usize,
    bytes: usize,
}

impl Shape {
    /// Counts the values in `json`. The counts are exact for valid JSON in UTF-8. A parser stops at
    /// the first error, so they are also an upper bound for any other text.
    pub fn measure(json: &[u8]) -> Self {
        let mut shape = Self { bytes: json.len(), ..Self::default() };
        let (mut at, mut awaits_value, mut depth, mut in_bulk) = (0, true, 0_usize, false);
        while at < json.len() {
            let byte = json[at];
            at += 1;
            if matches!(byte, b' ' | b'\t' | b'\n' | b'\r') {
                continue;
            }
            let (opens, closes) = (matches!(byte, b'[' | b'{'), matches!(byte, b']' | b'}'));
            if byte == b'"' {
                let start = at;
                while at < json.len() && json[at] != b'"' {
                    at += if json[at] == b'\\' { 2 } else { 1 };
                }
                if depth == 1 && awaits_value {
                    let name = json.get(start..at);
                    in_bulk = BULK_FIELDS.iter().any(|field| Some(field.as_bytes()) == name);
                }
                at += 1;
            }
            // A field is counted at its name.
            let is_value = awaits_value && !closes;
            shape.values += usize::from(is_value);
            shape.other_values += usize::from(is_value && !in_bulk);
            shape.containers += usize::from(opens);
            depth = (depth + usize::from(opens)).saturating_sub(closes.into());
            awaits_value = opens || byte == b',';
        }
        shape
    }

    /// Returns the largest shape that is accepted for JSON of this length.
    pub fn largest(bytes: usize) -> Self {
        let scaled = |max: usize| max.max(bytes / (BASE_BYTES / max));
        let [values, containers, other_values] =
            [MAX_VALUES, MAX_CONTAINERS, MAX_OTHER_VALUES].map(scaled);
        Self { values, containers, other_values, bytes }
    }

    pub fn check(&self) -> Result<(), ApiError> {
        let max = Self::largest(self.bytes);
        let counts = [
            ("lists and objects", self.containers, max.containers),
            ("values", self.values, max.values),
            ("values outside its messages, rows and tasks", self.other_values, max.other_values),
        ];
        match counts.into_iter().find(|(_, count, max)| count > max) {
            Some((what, count, max)) => {
                let message = format!("the JSON holds {count} {what}, and may hold {max}");
                Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message))
            }
            None => Ok(()),
        }
    }

    /// Estimates the memory of the parsed tree, not counting its strings.
    pub fn tree_bytes(&self) -> usize {
        self.values.min(self.bytes) * VALUE_BYTES
            + self.containers.min(self.bytes) * CONTAINER_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        for (json, values, containers, other_values) in [
            ("{}", 1, 1, 1),
            (r#" { "a" : [ ] , "b": [1, [2], {"c": null}] } "#, 8, 5, 8),
            (r#"{"[,{": "\"[1],[1]\\", "d": "]"}"#, 3, 1, 3),
            (r#"{"cut": "short\"#, 2, 1, 2),
            (r#"{"rows": [1, 2], "a": "rows", "b": {"rows": [3]}}"#, 8, 4, 5),
        ] {
            assert_eq!(
                Shape::measure(json.as_bytes()),
                Shape { values, containers, other_values, bytes: json.len() }
            );
        }
    }
}
