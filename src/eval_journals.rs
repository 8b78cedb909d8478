//! Moves the journals that `eval` kept in files before format 10 into the database.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, Result};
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

/// Imports each journal in one transaction, and then removes its file. A deletion does not reach
/// these files, so nothing may be served while one is left.
pub async fn import(data_dir: &DataDir, store: &Store) -> Result<()> {
    let folder = data_dir.0.join("evals");
    for entry in unless_missing(fs::read_dir(&folder))?.into_iter().flatten() {
        let path = entry?.path();
        if path.is_file() && path.extension().is_some_and(|extension| extension == "jsonl") {
            import_file(&path, store).await.with_context(|| {
                format!(
                    "cannot move the evaluation's results in {} to the database",
                    path.display()
                )
            })?;
        }
    }
    // This fails if the folder holds other files, which are not ours to remove.
    let _ = fs::remove_dir(folder);
    Ok(())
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
