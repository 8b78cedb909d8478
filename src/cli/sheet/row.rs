//! The rows and cells of an input file, and the columns that a command requires of them.

use std::{borrow::Cow, rc::Rc};

use serde_json::{Number, Value, value::RawValue};

/// The columns that a command requires. They are used to tell a table's header from a title above
/// it.
pub trait RequiredColumns {
    /// Checks that `names` has the required columns. The error says what is missing.
    fn check(&self, names: &[&str]) -> Result<(), String>;

    /// Whether `name` is a column that the command knows, which suggests that its line is the
    /// header even if another column is missing.
    fn knows(&self, name: &str) -> bool;

    /// Ranks a line that lacks a required column by how much it looks like the header.
    fn likeness(&self, names: &[&str]) -> (bool, bool) {
        let is_wide = names.iter().filter(|name| !name.is_empty()).count() > 1;
        (is_wide, names.iter().any(|name| self.knows(name)))
    }
}

pub struct Row {
    /// The line of the file on which the row starts, or its number in a sheet.
    pub line: usize,
    pub(super) names: Rc<[String]>,
    /// A table's row may end before its header does.
    pub cells: Vec<Cell>,
}

impl Row {
    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(|name| name.trim()).collect()
    }

    pub fn has_names_of(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.names, &other.names)
    }

    /// Returns the column names as they are written, each with its cell if the row has one.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Option<&Cell>)> {
        self.names.iter().enumerate().map(|(index, name)| (&**name, self.cells.get(index)))
    }
}

pub enum Cell {
    Text(String),
    /// A number from a workbook, as JSON writes it.
    Number(String),
    /// A JSON value. It is left unparsed, so that a long number loses no digit.
    Json(Box<RawValue>),
}

impl Cell {
    /// Returns the cell's number, unless it is a whole one that would lose digits.
    pub fn number(&self) -> Option<Number> {
        let written = match self {
            Self::Text(_) => return None,
            Self::Number(written) => written.as_str(),
            Self::Json(json) => json.get(),
        };
        let number: Number = written.parse().ok()?;
        (!number.is_f64() || written.contains(['.', 'e', 'E'])).then_some(number)
    }

    /// Returns the cell as text. A JSON string loses its quotes, and null becomes empty.
    pub fn text(&self) -> Cow<'_, str> {
        let json = match self {
            Self::Text(text) | Self::Number(text) => return text.into(),
            Self::Json(json) => json.get(),
        };
        match serde_json::from_str(json) {
            Ok(Value::Null) => "".into(),
            Ok(Value::String(text)) => text.into(),
            Ok(Value::Number(number)) if json.contains(['e', 'E']) => {
                number.as_f64().unwrap_or_default().to_string().into()
            }
            _ => json.into(),
        }
    }
}
