//! Checks of the text fields that callers ask memory to store.

use ghostswarm_protocol::{RunError, Statement};

const MAX_FIELD_BYTES: usize = 1000;

/// Rejects a field that is blank or too long.
pub fn check_text(field: &str, text: &str, max_bytes: usize) -> Result<(), RunError> {
    if text.trim().is_empty() {
        return Err(RunError::invalid(field, format!("`{field}` may not be empty")));
    }
    if text.len() > max_bytes {
        return Err(RunError::invalid(
            field,
            format!("`{field}` may have at most {max_bytes} bytes"),
        ));
    }
    Ok(())
}

pub fn check_statement(statement: &Statement) -> Result<(), RunError> {
    check_text("subject", &statement.subject, MAX_FIELD_BYTES)?;
    check_text("predicate", &statement.predicate, MAX_FIELD_BYTES)?;
    check_text("object", &statement.object, MAX_FIELD_BYTES)
}
