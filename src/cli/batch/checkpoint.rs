//! The file by which the same command finds its batch again. The rows and results are in the
//! database.

use std::{
    fs::File,
    io::{self, Write},
};

use anyhow::{Context, Result};
use ghostswarm_protocol::{Budget, RunId, to_json};
use serde::{Deserialize, Serialize};

use crate::{cli::resume_file, data_dir::DataDir};

const FOLDER: &str = "batches";

/// The record of a submitted batch. It is written before the batch is sent, so that sending it
/// again finds the same run.
#[derive(Serialize, Deserialize)]
pub struct Submission {
    pub idempotency_key: String,
    pub budget: Budget,
    /// The run's id, once it is known. It shows when the run has expired, after which sending the
    /// batch again would pay for it anew.
    #[serde(default)]
    pub run: Option<RunId>,
}

impl Submission {
    pub fn new(budget: Budget) -> Self {
        Self { idempotency_key: format!("batch-{:032x}", fastrand::u128(..)), budget, run: None }
    }
}

/// The locked checkpoint file. No other command can use it while this is alive.
pub struct Checkpoint(File);

impl Checkpoint {
    /// Opens the checkpoint that belongs to `identity`, and returns the earlier submission if there
    /// was one.
    pub fn open(data_dir: &DataDir, identity: &[&[u8]]) -> Result<(Self, Option<Submission>)> {
        let (_, file) = resume_file::open(data_dir, FOLDER, "batch", identity)?;
        // The last line is the current one, unless a crash left it incomplete.
        let lines = io::read_to_string(&file)?;
        let submission = lines.lines().rev().find_map(|line| serde_json::from_str(line).ok());
        Ok((Self(file), submission.flatten()))
    }

    pub fn set(&mut self, submission: Option<&Submission>) -> Result<()> {
        let Self(file) = self;
        write!(file, "\n{}", to_json(&submission))
            .and_then(|()| file.sync_data())
            .context("cannot note the batch in the data folder")
    }
}
