//! Writes the user's rows with their results, as JSON Lines or as a table.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use clap::ValueEnum;
use ghostswarm_protocol::{VoteCount, to_json};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::xlsx;
use crate::cli::sheet::{Cell, Row, Sheet};

/// This prefix is added to a result column whose name the user's file has too.
const CLASH_PREFIX: &str = "ghost_";
/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    Xlsx,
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
    confidence: Option<f64>,
    pub abstained: Option<bool>,
    asked: Vec<String>,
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
        self.abstained.is_none() && self.agreement().is_some_and(|share| share < 1.0)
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
    Confidence,
    Abstained,
    Asked,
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
            Self::Confidence => "confidence".into(),
            Self::Abstained => "abstained".into(),
            Self::Asked => "asked".into(),
            Self::Agreement => "agreement".into(),
            Self::FieldAgreement(field) => format!("{field}_agreement"),
            Self::Samples => "samples_used".into(),
            Self::ValidSamples => "valid_samples".into(),
            Self::Status => "status".into(),
            Self::Error => "error".into(),
        }
    }

    fn cell(&self, outcome: &RowResult) -> Value {
        // Round down, so that only a unanimous vote shows as 1.
        let share = |share: f64| match (share * 100.0 + 1e-9).floor() / 100.0 {
            whole if whole.fract() == 0.0 => json!(whole as u8),
            share => json!(share),
        };
        match self {
            Self::Field(field) => json!(outcome.fields().and_then(|fields| fields.get(*field))),
            Self::Answer => json!(outcome.answer),
            Self::Confidence => json!(outcome.confidence),
            Self::Abstained => json!(outcome.abstained),
            Self::Asked => json!(outcome.asked.join(", ")),
            Self::Agreement => json!(outcome.agreement().map(share)),
            Self::FieldAgreement(field) => {
                json!(outcome.field_agreement.get(*field).and_then(Value::as_f64).map(share))
            }
            Self::Samples => json!(outcome.samples_used),
            Self::ValidSamples => json!(outcome.valid_samples()),
            Self::Status => json!(outcome.status()),
            Self::Error => json!(outcome.failure()),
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
        Format::Xlsx => return xlsx::write(to, table(&sheet.rows, outcomes, number_or_text)),
        Format::Tsv => b'\t',
        // The spreadsheet that saved semicolons expects them.
        Format::Csv => sheet.separator.filter(|mark| *mark == b';').unwrap_or(b','),
    };
    let decimal_mark = if separator == b';' { "," } else { "." };
    let text = |cell: Value| match cell {
        Value::Null => String::new(),
        Value::String(text) => escape_formula(text),
        Value::Number(number) => number.to_string().replace('.', decimal_mark),
        other => other.to_string(),
    };
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(to);
    for cells in table(&sheet.rows, outcomes, |cell| json!(cell.text())) {
        writer.write_record(cells.into_iter().map(text))?;
    }
    writer.flush()
}

fn lines(to: &mut dyn Write, rows: &[Row], outcomes: &[RowResult]) -> io::Result<()> {
    let is_cascade = is_cascade(outcomes);
    let fields = |outcome: &RowResult| {
        let agreements = Some(&outcome.field_agreement).filter(|each| !each.is_empty());
        let of_cascade = [
            ("confidence", json!(outcome.confidence)),
            ("abstained", json!(outcome.abstained)),
            ("asked", json!(outcome.asked)),
        ];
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
        .into_iter()
        .chain(of_cascade.into_iter().filter(move |_| is_cascade))
    };
    let names = unique_names(
        &own_columns(rows),
        fields(&RowResult::default()).map(|(name, _)| name.into()),
    );
    for (row, outcome) in rows.iter().zip(outcomes) {
        let own = row.fields().map(|(name, cell)| match cell {
            Some(Cell::Json(json)) => (name, json.get().replace('\n', " ")),
            Some(Cell::Number(number)) => (name, number.clone()),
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

fn number_or_text(cell: &Cell) -> Value {
    cell.number().map_or_else(|| json!(cell.text()), Value::Number)
}

/// Returns the header and the rows of the output. `value` converts the user's own cells.
fn table<'a>(
    rows: &'a [Row],
    outcomes: &'a [RowResult],
    value: fn(&Cell) -> Value,
) -> impl Iterator<Item = Vec<Value>> + 'a {
    let fields = distinct(outcomes.iter().filter_map(RowResult::fields).flat_map(Map::keys));
    let agreed = distinct(outcomes.iter().flat_map(|outcome| outcome.field_agreement.keys()));
    let answer = fields.is_empty().then_some(ResultColumn::Answer);
    let is_cascade = is_cascade(outcomes);
    let of_cascade = [ResultColumn::Confidence, ResultColumn::Abstained, ResultColumn::Asked];
    let added: Vec<_> = (fields.into_iter().map(|field| ResultColumn::Field(field)))
        .chain(answer)
        .chain(of_cascade.into_iter().filter(|_| is_cascade))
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
    let header = own.iter().map(|(name, _)| json!(name)).chain(names.into_iter().map(Value::from));
    let header = header.collect();

    let (mut above, mut places) = (None::<&Row>, HashMap::new());
    let cells = move |(row, outcome): (&'a Row, &RowResult)| {
        if above.replace(row).is_none_or(|above| !above.has_names_of(row)) {
            places = columns(row).zip(0_usize..).collect();
        }
        let own = own.iter().map(|column| row.cells.get(*places.get(column)?));
        own.map(|cell| cell.map_or(Value::Null, value))
            .chain(added.iter().map(|column| column.cell(outcome)))
            .collect()
    };
    std::iter::once(header).chain(rows.iter().zip(outcomes).map(cells))
}

fn is_cascade(outcomes: &[RowResult]) -> bool {
    outcomes.iter().any(|outcome| outcome.abstained.is_some())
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
