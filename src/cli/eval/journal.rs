//! The journal of an evaluation: an append-only file in the data folder that records its jobs,
//! answers and costs.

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

use crate::{cli::resume_file, data_dir::DataDir};

pub const FOLDER: &str = "evals";

/// The start of a job. It is written before the job is sent, so that sending it again finds the
/// same run.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobStart {
    pub idempotency_key: String,
    pub share: Budget,
}

impl JobStart {
    pub fn new(share: Budget) -> Self {
        Self { idempotency_key: format!("eval-{:032x}", fastrand::u128(..)), share }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JobEnd {
    pub run: Option<RunId>,
    /// The run's owner, so that deleting that owner's data finds this entry even if the run is
    /// gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    pub usage: Usage,
    pub seconds: f64,
    pub outcome: Outcome,
}

/// How a job ended. Only an answer is scored; after any other outcome the trial is still to do.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The answer, or `None` if the model ran and gave none.
    Answer(Option<String>),
    /// The job's share of the evaluation's budget ran out, in the server's words if it has any.
    #[serde(rename = "starved")]
    OutOfBudget(Option<String>),
    Interrupted,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Started(String, JobStart),
    Ended(String, JobEnd),
    /// The model that each node turned out to serve.
    Models(BTreeMap<String, String>),
}

/// All that is known of one trial.
#[derive(Default)]
pub struct Record {
    /// A job whose end has not been seen.
    pub open: Option<JobStart>,
    pub last: Option<JobEnd>,
    /// The usage of all the trial's jobs together.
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
    /// Opens and locks the journal that belongs to `identity`. With `fresh`, it is emptied first.
    pub fn open(data_dir: &DataDir, identity: &[&[u8]], fresh: bool) -> Result<Self> {
        let (path, mut file) = resume_file::open(data_dir, FOLDER, "eval", identity)?;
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

    /// Returns what each trial has cost. This includes the trials of other options and of rows that
    /// were removed.
    pub fn spending(&self) -> impl Iterator<Item = Usage> {
        self.records.values().map(|record| record.spent)
    }

    /// Returns the trial's scored job and its answer, if it has one.
    pub fn answered(&self, trial: &str) -> Option<(&JobEnd, Option<&str>)> {
        match self.record(trial)?.last.as_ref()? {
            end @ JobEnd { outcome: Outcome::Answer(answer), .. } => Some((end, answer.as_deref())),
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

/// If `line` holds the outcome of a deleted run, returns a replacement that keeps only the job's
/// cost, so that its trial is to do again. The replacement is never longer than `line`, so it can
/// be written in place.
pub fn without_answer(
    line: &[u8],
    is_deleted: impl Fn(&RunId, Option<&Owner>) -> bool,
) -> Option<Vec<u8>> {
    let mut entry: Value = serde_json::from_slice(line).ok()?;
    let Ok(Entry::Ended(_, end)) = Entry::deserialize(&entry) else { return None };
    if !is_deleted(&end.run?, end.owner.as_ref()) {
        return None;
    }
    // Edit the parsed JSON instead of serialising the struct, because a field that a later version
    // added would make the line longer.
    let end = entry["ended"][1].as_object_mut()?;
    end.remove("owner");
    end.extend([("run".into(), Value::Null), ("outcome".into(), json!(Outcome::Interrupted))]);
    Some(entry.to_string().into_bytes())
}

/// Returns the file's complete lines, and truncates a last line that a crash left incomplete. With
/// `fresh`, truncates all of them.
fn whole_lines(file: &mut File, fresh: bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if !fresh {
        file.read_to_end(&mut bytes)?;
    }
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
    file.set_len(bytes.len() as u64)?;
    Ok(bytes)
}
