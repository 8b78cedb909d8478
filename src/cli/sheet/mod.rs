//! Rows from a file as people save it: a table or JSON, in any usual encoding. A row that cannot
//! be read stops it all, so that a command finds out before it pays for anything.

mod json;
mod table;

use std::{borrow::Cow, rc::Rc};

use clap::Args;
use encoding_rs::{Encoding, WINDOWS_1252};
use ghostswarm_protocol::{excerpt, text};
use serde_json::{Value, value::RawValue};

const MOST_ROWS: usize = 100_000;
/// How the files of Excel, old and new, and Parquet begin.
const BINARY_TABLES: [&[u8]; 3] = [b"PK\x03\x04", b"\xD0\xCF\x11\xE0", b"PAR1"];
const NAMES_SHOWN: usize = 12;

#[derive(Args, Default)]
#[command(next_help_heading = "Reading the file")]
pub struct Source {
    /// Use only the first N rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_ROWS as i64))]
    limit: Option<u32>,
    /// The file's encoding, like shift_jis [default: UTF-8 or UTF-16, else windows-1252]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("write a name like utf-8, windows-1251 or shift_jis")
}

/// The columns that a command needs, by which a table's header is told from a title above it.
pub trait Needs {
    /// The error says what is missing.
    fn check(&self, names: &[&str]) -> Result<(), String>;

    /// Whether a line with this name in it may be a header that lacks another.
    fn knows(&self, name: &str) -> bool;
}

pub struct Sheet {
    pub rows: Vec<Row>,
    /// `None` if the file is JSON.
    pub separator: Option<u8>,
    /// What the user should know of how it was read.
    pub note: Option<String>,
}

pub struct Row {
    /// Where it starts in the file.
    pub line: usize,
    names: Rc<[String]>,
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

    /// The names as they are written, each with its cell if the row has one.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Option<&Cell>)> {
        self.names.iter().enumerate().map(|(index, name)| (&**name, self.cells.get(index)))
    }
}

pub enum Cell {
    Text(String),
    /// It stays text, so that a long number loses no digit.
    Json(Box<RawValue>),
}

impl Cell {
    /// A string without its quotes, and nothing for null.
    pub fn text(&self) -> Cow<'_, str> {
        let json = match self {
            Self::Text(text) => return text.into(),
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

pub fn read(bytes: &[u8], source: &Source, needs: &dyn Needs) -> Result<Sheet, String> {
    let (text, note) = decode(bytes, source.encoding)?;
    let text = unfenced(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text
    });
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    // Without a limit it is one too many, so that a file past the most is noticed.
    let wanted = source.limit.map_or(MOST_ROWS + 1, |limit| limit as usize);
    let (rows, separator) = match json::without_comments(&text) {
        Some(json) => (json::read(&json, wanted)?, None),
        None => table::read(&text, wanted, needs).map(|(rows, mark)| (rows, Some(mark)))?,
    };
    match rows.len() {
        0 => Err("it holds no tasks".into()),
        1..=MOST_ROWS => Ok(Sheet { rows, separator, note }),
        _ => Err(format!("it holds more than {MOST_ROWS} tasks; split it, or give --limit")),
    }
}

/// The columns called `name`: exactly so if there are any, and otherwise in any case.
pub fn named(names: &[&str], name: &str) -> Vec<usize> {
    let those = |fits: &dyn Fn(&str) -> bool| -> Vec<_> {
        (0..names.len()).filter(|index| fits(names[*index])).collect()
    };
    match those(&|other| other == name) {
        exact if exact.is_empty() => {
            those(&|other| other.to_lowercase() == name.trim().to_lowercase())
        }
        exact => exact,
    }
}

/// The first few names, for a message.
pub fn list(names: &[&str]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|name| format!("`{}`", excerpt(name, 40)));
    shown.chain((names.len() > NAMES_SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}

/// Without the code fence around a file that was copied from a chat. Lines keep their numbers.
fn unfenced(text: String) -> String {
    let inside = || {
        let (above, rest) = text.split_once("```").filter(|(above, _)| above.trim().is_empty())?;
        Some(above.to_owned() + rest[rest.find('\n')?..].trim_end().strip_suffix("```")?)
    };
    inside().unwrap_or(text)
}

/// The text, and a note if its encoding is a guess.
fn decode(
    bytes: &[u8],
    given: Option<&'static Encoding>,
) -> Result<(String, Option<String>), String> {
    if BINARY_TABLES.iter().any(|start| bytes.starts_with(start)) {
        return Err("it is a workbook or another binary file; save it as CSV".into());
    }
    match (given, text::decode(bytes)) {
        (Some(encoding), _) => match encoding.decode(bytes) {
            (text, _, false) => Ok((text.into_owned(), None)),
            _ => Err(format!("it is not {} text; give another --encoding", encoding.name())),
        },
        (None, Ok(text)) => Ok((text, None)),
        (None, Err(error)) if bytes.contains(&0) || Encoding::for_bom(bytes).is_some() => {
            Err(format!("it {error}, or give --encoding"))
        }
        (None, Err(error)) => {
            let note = format!(
                "Line {} is not UTF-8, so the file is read as windows-1252, which Excel writes. If that is wrong, give --encoding.",
                error.line
            );
            Ok((WINDOWS_1252.decode(bytes).0.into_owned(), Some(note)))
        }
    }
}
