//! Moves the journals that `eval` kept in files before format 10 into the database.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
};

use anyhow::Result;
use ghostswarm_protocol::{RunId, Usage};
use ghostswarm_store::{Store, eval_journals, eval_journals::JournalTrial};
use serde::Deserialize;
use serde_json::Value;

use crate::data_dir::{DataDir, unless_missing};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Started(String, JobStart),
    Ended(String, JobEnd),
    Models(BTreeMap<String, String>),
}

#[derive(Deserialize)]
struct JobStart {
    idempotency_key: String,
}

#[derive(Deserialize)]
struct JobEnd {
    run: Option<RunId>,
    usage: Usage,
    seconds: f64,
    outcome: Value,
}

/// Imports each journal in one transaction, and then removes its file. A journal that cannot be
/// imported stays for the next start, because a server must start even on a full disk.
pub async fn import(data_dir: &DataDir, store: &Store) {
    let folder = data_dir.0.join("evals");
    let entries = unless_missing(fs::read_dir(&folder)).unwrap_or_else(|error| {
        warn_of_failure(&folder, &anyhow::Error::from(error));
        None
    });
    for entry in entries.into_iter().flatten().map_while(io::Result::ok) {
        let path = entry.path();
        let is_journal =
            path.is_file() && path.extension().is_some_and(|extension| extension == "jsonl");
        if is_journal && let Err(error) = import_file(&path, store).await {
            warn_of_failure(&path, &error);
        }
    }
    // This fails if the folder still holds files.
    let _ = fs::remove_dir(folder);
}

fn warn_of_failure(path: &Path, error: &anyhow::Error) {
    tracing::warn!(
        "cannot move the evaluations' results in {} to the database: {error:#}. The next start tries again; until then `eval` does not find them, and no deletion reaches them",
        path.display()
    );
}

async fn import_file(path: &Path, store: &Store) -> Result<()> {
    let Some(file) = unless_missing(File::open(path))? else { return Ok(()) };
    let (mut trials, mut models) = (HashMap::<String, JournalTrial>::new(), BTreeMap::new());
    for line in BufReader::new(file).split(b'\n') {
        match serde_json::from_slice(&line?) {
            Ok(Entry::Started(name, start)) => {
                trials.entry(name).or_default().open = Some(start.idempotency_key);
            }
            Ok(Entry::Ended(name, JobEnd { run, usage, seconds, outcome })) => {
                let (trial, answer) = (trials.entry(name).or_default(), outcome.get("answer"));
                let mut spent = trial.spent;
                spent += usage;
                let is_scored = answer.is_some();
                let answer = answer.and_then(Value::as_str).map(Into::into);
                *trial = JournalTrial { open: None, run, is_scored, answer, usage, seconds, spent };
            }
            Ok(Entry::Models(more)) => models.extend(more),
            // A crash may have left a line incomplete.
            Err(_) => {}
        }
    }
    let journal = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    store
        .write(move |db| {
            trials.iter().try_for_each(|(name, trial)| {
                eval_journals::import(db, &journal, &models, name, trial)
            })
        })
        .await?;
    Ok(unless_missing(fs::remove_file(path)).map(drop)?)
}
