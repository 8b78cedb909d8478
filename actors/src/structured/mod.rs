//! Answers that keep to a JSON Schema.
