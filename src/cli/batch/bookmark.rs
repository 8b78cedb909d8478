//! What lets the same command find its batch again. The rows and results are in the database.

use std::{
    fs::File,
    io::{self, Write},
};

use anyhow::{Context, Result};
use ghostswarm_protocol::{Budget, RunId, to_json};
use serde::{Deserialize, Serialize};

use crate::{cli::kept, home::Home};

const FOLDER: &str = "batches";

/// It is on disk before the batch is sent, so that sending the same again finds the same run.
#[derive(Serialize, Deserialize)]
pub struct Sent {
    pub idempotency_key: String,
    pub budget: Budget,
    /// Once it is known. Sending the same again after the run has expired would pay for it anew.
    #[serde(default)]
    pub run: Option<RunId>,
}

impl Sent {
    pub fn new(budget: Budget) -> Self {
        Self { idempotency_key: format!("batch-{:032x}", fastrand::u128(..)), budget, run: None }
    }
}

/// No other command can have it meanwhile.
pub struct Bookmark(File);

impl Bookmark {
    /// The bookmark of the work that `identity` names, and what was sent for it before.
    pub fn open(home: &Home, identity: &[&[u8]]) -> Result<(Self, Option<Sent>)> {
        let (_, file) = kept::open(home, FOLDER, "batch", identity)?;
        // The last line holds, unless a crash tore it.
        let lines = io::read_to_string(&file)?;
        let sent = lines.lines().rev().find_map(|line| serde_json::from_str(line).ok());
        Ok((Self(file), sent.flatten()))
    }

    pub fn set(&mut self, sent: Option<&Sent>) -> Result<()> {
        let Self(file) = self;
        write!(file, "\n{}", to_json(&sent))
            .and_then(|()| file.sync_data())
            .context("cannot note the batch in the data folder")
    }
}
