//! Writes the user's rows with their results, as JSON Lines or as a table.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use clap::ValueEnum;
use ghostswarm_protocol::{VoteCount, to_json};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::cli::sheet::{Cell, Row, Sheet};

/// This prefix is added to a result column whose name the user's file has too.
const CLASH_PREFIX: &str = "ghost_";
/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
}

/// The fields of a row's job that are written to the output.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RowResult {
    pub row_id: String,
    id: Option<String>,
    /// The status is `None` until the job has ended.
    status: Option<String>,
    answer: Option<String>,
    text: Option<String>,
    output: Option<Value>,
    agreement: Option<f64>,
    field_agreement: Map<String, Value>,
    samples_used: Option<u32>,
    votes: Vec<VoteCount>,
    stop_reason: Option<String>,
    verified: Option<bool>,
    error: Option<Value>,
}

impl RowResult {
    pub fn pending(row_id: String) -> Self {
        Self { row_id, ..Self::default() }
    }

    pub fn failure(&self) -> Option<&str> {
        self.error.as_ref()?["message"].as_str()
    }

    /// Whether the job has a check that none of its candidates passed.
    pub fn is_unverified(&self) -> bool {
        self.verified == Some(false)
    }

    fn status(&self) -> &str {
        if self.is_unverified() {
            "unverified"
        } else {
            self.status.as_deref().unwrap_or("pending")
        }
    }

    /// Returns the share of votes for the answer. The server sends 0 only if nothing was put to a
    /// vote.
    fn agreement(&self) -> Option<f64> {
        self.agreement.filter(|share| *share > 0.0)
    }

    pub fn is_split(&self) -> bool {
        self.agreement().is_some_and(|share| share < 1.0)
    }

    fn valid_samples(&self) -> Option<u32> {
        self.votes.iter().map(|vote| vote.count).reduce(|sum, count| sum + count)
    }

    /// Whether the agreement is 100% only because no other reply was valid.
    pub fn has_one_valid_sample(&self) -> bool {
        self.valid_samples() == Some(1) && self.samples_used > Some(1)
    }

    fn fields(&self) -> Option<&Map<String, Value>> {
        self.output.as_ref()?.as_object()
    }
}

/// A column that we add to a table.
enum ResultColumn<'a> {
    Field(&'a str),
    Answer,
    Agreement,
    FieldAgreement(&'a str),
    Samples,
    ValidSamples,
    Status,
    Error,
}

impl ResultColumn<'_> {
    fn name(&self) -> String {
        match self {
            Self::Field(field) => (*field).into(),
            Self::Answer => "answer".into(),
            Self::Agreement => "agreement".into(),
            Self::FieldAgreement(field) => format!("{field}_agreement"),
            Self::Samples => "samples_used".into(),
            Self::ValidSamples => "valid_samples".into(),
            Self::Status => "status".into(),
            Self::Error => "error".into(),
        }
    }

    fn cell(&self, outcome: &RowResult, decimal_mark: &str) -> Option<String> {
        // Round down, so that only a unanimous vote shows as 1.
        let share = |share: f64| {
            ((share * 100.0 + 1e-9).floor() / 100.0).to_string().replace('.', decimal_mark)
        };
        match self {
            Self::Field(field) => match outcome.fields()?.get(*field)? {
                Value::Null => None,
                Value::String(text) => Some(text.clone()),
                Value::Number(number) => Some(number.to_string().replace('.', decimal_mark)),
                other => Some(other.to_string()),
            },
            Self::Answer => outcome.answer.clone(),
            Self::Agreement => outcome.agreement().map(share),
            Self::FieldAgreement(field) => outcome.field_agreement.get(*field)?.as_f64().map(share),
            Self::Samples => outcome.samples_used.map(|count| count.to_string()),
            Self::ValidSamples => outcome.valid_samples().map(|count| count.to_string()),
            Self::Status => Some(outcome.status().into()),
            Self::Error => outcome.failure().map(Into::into),
        }
    }
}

/// Writes the rows and their results. `outcomes` has one entry for each row.
pub fn write(
    to: &mut dyn Write,
    format: Format,
    sheet: &Sheet,
    outcomes: &[RowResult],
) -> io::Result<()> {
    let separator = match format {
        Format::Jsonl => return lines(to, &sheet.rows, outcomes),
        Format::Tsv => b'\t',
        // The spreadsheet that saved semicolons expects them.
        Format::Csv => sheet.separator.filter(|mark| *mark == b';').unwrap_or(b','),
    };
    table(to, separator, &sheet.rows, outcomes)
}

fn lines(to: &mut dyn Write, rows: &[Row], outcomes: &[RowResult]) -> io::Result<()> {
    let fields = |outcome: &RowResult| {
        let agreements = Some(&outcome.field_agreement).filter(|each| !each.is_empty());
        [
            ("row_id", json!(outcome.row_id)),
            ("status", json!(outcome.status())),
            ("answer", json!(outcome.answer)),
            ("output", json!(outcome.output)),
            ("agreement", json!(outcome.agreement())),
            ("field_agreement", json!(agreements)),
            ("samples_used", json!(outcome.samples_used)),
            ("valid_samples", json!(outcome.valid_samples())),
            ("stop_reason", json!(outcome.stop_reason)),
            ("text", json!(outcome.text)),
            ("error", json!(outcome.error)),
            ("run_id", json!(outcome.id)),
        ]
    };
    let names = unique_names(
        &own_columns(rows),
        fields(&RowResult::default()).map(|(name, _)| name.into()),
    );
    for (row, outcome) in rows.iter().zip(outcomes) {
        let own = row.fields().map(|(name, cell)| match cell {
            Some(Cell::Json(json)) => (name, json.get().replace('\n', " ")),
            cell => (name, to_json(&cell.map(Cell::text).unwrap_or_default())),
        });
        let added = names.iter().zip(fields(outcome));
        let members: Vec<_> = own
            .chain(added.map(|(name, (_, value))| (&**name, value.to_string())))
            .map(|(name, value)| format!("{}:{value}", to_json(&name)))
            .collect();
        writeln!(to, "{{{}}}", members.join(","))?;
    }
    Ok(())
}

fn table(
    to: &mut dyn Write,
    separator: u8,
    rows: &[Row],
    outcomes: &[RowResult],
) -> io::Result<()> {
    let fields = distinct(outcomes.iter().filter_map(RowResult::fields).flat_map(Map::keys));
    let agreed = distinct(outcomes.iter().flat_map(|outcome| outcome.field_agreement.keys()));
    let answer = fields.is_empty().then_some(ResultColumn::Answer);
    let added: Vec<_> = (fields.into_iter().map(|field| ResultColumn::Field(field)))
        .chain(answer)
        .chain([ResultColumn::Agreement])
        .chain(agreed.into_iter().map(|field| ResultColumn::FieldAgreement(field)))
        .chain([
            ResultColumn::Samples,
            ResultColumn::ValidSamples,
            ResultColumn::Status,
            ResultColumn::Error,
        ])
        .collect();
    let own = own_columns(rows);
    let names = unique_names(&own, added.iter().map(ResultColumn::name));
    let decimal_mark = if separator == b';' { "," } else { "." };

    let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(to);
    table.write_record(
        own.iter().map(|(name, _)| (*name).into()).chain(names).map(escape_formula),
    )?;
    let mut outcomes = outcomes.iter();
    for group in rows.chunk_by(Row::has_names_of) {
        let places: HashMap<_, usize> = columns(&group[0]).zip(0..).collect();
        for (row, outcome) in group.iter().zip(&mut outcomes) {
            let own =
                own.iter().map(|column| Some(row.cells.get(*places.get(column)?)?.text().into()));
            let cells = own.chain(added.iter().map(|column| column.cell(outcome, decimal_mark)));
            table.write_record(cells.map(Option::unwrap_or_default).map(escape_formula))?;
        }
    }
    table.flush()
}

/// Returns each of a row's column names, with the number of earlier columns of the same name.
fn columns(row: &Row) -> impl Iterator<Item = (&str, usize)> {
    let mut repeats = HashMap::new();
    row.fields()
        .map(move |(name, _)| (name, *repeats.entry(name).and_modify(|n| *n += 1).or_insert(0)))
}

/// Returns the columns that any of the rows has.
fn own_columns(rows: &[Row]) -> Vec<(&str, usize)> {
    distinct(rows.chunk_by(Row::has_names_of).flat_map(|group| columns(&group[0])))
}

/// Returns the distinct items in the order of their first appearance.
fn distinct<T: Copy + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(*item)).collect()
}

/// Returns the names of the result columns, prefixed where they would clash with the user's columns
/// or with each other.
fn unique_names(own: &[(&str, usize)], ours: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut taken: HashSet<_> = own.iter().map(|(name, _)| name.trim().to_lowercase()).collect();
    let free = |mut name: String| {
        while !taken.insert(name.to_lowercase()) {
            name.insert_str(0, CLASH_PREFIX);
        }
        name
    };
    ours.into_iter().map(free).collect()
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. A number is left as it
/// is.
fn escape_formula(cell: String) -> String {
    let text = cell.trim_start();
    let is_number = text.strip_prefix(['+', '-']).is_some_and(|rest| {
        rest.chars().all(|character| character.is_ascii_digit() || ".,".contains(character))
    });
    if text.starts_with(FORMULA_STARTS) && !is_number { format!("'{cell}") } else { cell }
}
