//! What an evaluation has started, learned and spent: a file in the data folder that only grows.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use ghostswarm_protocol::{Budget, Owner, RunId, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{cli::kept, home::Home};

pub const FOLDER: &str = "evals";

/// It is on disk before the job is sent, so that sending it again finds the same run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub idempotency_key: String,
    pub share: Budget,
}

impl Start {
    pub fn new(share: Budget) -> Self {
        Self { idempotency_key: format!("eval-{:032x}", fastrand::u128(..)), share }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct End {
    pub run: Option<RunId>,
    /// So that forgetting them finds this, even if the run is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    pub usage: Usage,
    pub seconds: f64,
    pub outcome: Outcome,
}

/// Only an answer is scored. After the others, the trial is still to do.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// `None` if the model had its chance and gave none.
    Answer(Option<String>),
    /// The job's share of the evaluation's budget ran out, in the server's words if it has any.
    Starved(Option<String>),
    Interrupted,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Started(String, Start),
    Ended(String, End),
    /// The model that each node turned out to serve.
    Models(BTreeMap<String, String>),
}

/// All that is known of one trial.
#[derive(Default)]
pub struct Record {
    /// A job whose end has not been seen.
    pub open: Option<Start>,
    pub last: Option<End>,
    /// By all its jobs.
    pub spent: Usage,
    pub failures: u32,
}

pub struct Journal {
    path: PathBuf,
    file: File,
    records: HashMap<String, Record>,
    pub models: BTreeMap<String, String>,
}

impl Journal {
    /// The journal of the evaluation that `identity` names. No other command can have it meanwhile.
    pub fn open(home: &Home, identity: &[&[u8]], fresh: bool) -> Result<Self> {
        let (path, mut file) = kept::open(home, FOLDER, "eval", identity)?;
        let cannot = || format!("cannot keep the results in {}", path.display());
        let bytes = whole_lines(&mut file, fresh).with_context(cannot)?;

        let mut journal = Self { path, file, records: HashMap::new(), models: BTreeMap::new() };
        for entry in serde_json::Deserializer::from_slice(&bytes).into_iter() {
            journal.apply(entry.with_context(|| {
                format!("the results in {} are damaged; give --fresh", journal.path.display())
            })?);
        }
        Ok(journal)
    }

    pub fn record(&self, trial: &str) -> Option<&Record> {
        self.records.get(trial)
    }

    /// What each trial has cost, those of other options and of removed rows too.
    pub fn spending(&self) -> impl Iterator<Item = Usage> {
        self.records.values().map(|record| record.spent)
    }

    /// The trial's scored job, and its answer.
    pub fn answered(&self, trial: &str) -> Option<(&End, Option<&str>)> {
        match self.record(trial)?.last.as_ref()? {
            end @ End { outcome: Outcome::Answer(answer), .. } => Some((end, answer.as_deref())),
            _ => None,
        }
    }

    pub fn write(&mut self, entry: Entry) -> Result<()> {
        let line = ghostswarm_protocol::to_json(&entry) + "\n";
        let written = self.file.write_all(line.as_bytes()).and_then(|()| self.file.sync_data());
        written.with_context(|| format!("cannot write to {}", self.path.display()))?;
        self.apply(entry);
        Ok(())
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Started(trial, start) => {
                self.records.entry(trial).or_default().open = Some(start)
            }
            Entry::Ended(trial, end) => {
                let record = self.records.entry(trial).or_default();
                record.spent += end.usage;
                record.failures += u32::from(matches!(end.outcome, Outcome::Failed(_)));
                (record.open, record.last) = (None, Some(end));
            }
            Entry::Models(models) => self.models.extend(models),
        }
    }
}

/// A line that is no longer than this one, and says only what the job cost, if the line holds the
/// outcome of a deleted run. Its trial is then still to do.
pub fn without_answer(
    line: &[u8],
    is_deleted: impl Fn(&RunId, Option<&Owner>) -> bool,
) -> Option<Vec<u8>> {
    let mut entry: Value = serde_json::from_slice(line).ok()?;
    let Ok(Entry::Ended(_, end)) = Entry::deserialize(&entry) else { return None };
    if !is_deleted(&end.run?, end.owner.as_ref()) {
        return None;
    }
    // The fields are changed where they are, so that none that was added since makes the line longer.
    let end = entry["ended"][1].as_object_mut()?;
    end.remove("owner");
    end.extend([("run".into(), Value::Null), ("outcome".into(), json!(Outcome::Interrupted))]);
    Some(entry.to_string().into_bytes())
}

/// Cuts off a last line that a crash tore, or with `fresh` all of them, and gives the rest.
fn whole_lines(file: &mut File, fresh: bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if !fresh {
        file.read_to_end(&mut bytes)?;
    }
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
    file.set_len(bytes.len() as u64)?;
    Ok(bytes)
}
