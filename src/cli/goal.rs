//! `ghostswarm goal`: an autonomous run, with its steps shown as it takes them.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::Args;
use ghostswarm_protocol::{GoalCheck, Output, RunView, Usd, to_json};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    connection::Connection,
    follow::until_ended,
    input::{TextEncoding, dollars, read_text},
    local_files::LocalFiles,
    reply::{describe, files},
    signals::Signals,
    terminal::printable,
};
use crate::{config::ConfigSources, data_dir::DataDir};

#[derive(Args)]
pub struct Goal {
    /// What is to be achieved; `-` reads standard input
    text: String,
    /// Counts as complete only when this passes, in the sandbox [default: a verifier judges]
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Text files to lay over the workspace for each check, such as tests that the agent is not to see
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "check")]
    check_files: Vec<PathBuf>,
    /// Runs the check on the tests as the agent leaves them [default: as they were given]
    #[arg(long, requires = "check")]
    allow_test_changes: bool,
    /// The most steps [default: 20]
    #[arg(long, value_name = "N")]
    max_iterations: Option<u32>,
    /// Has the agent begin with a plan
    #[arg(long)]
    plan: bool,
    /// Files and folders to copy into a workspace of the run's own
    #[arg(long, value_name = "PATH", num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    encoding: TextEncoding,
    /// Saves the result at this path in the workspace; may hold {date}
    #[arg(long, value_name = "PATH")]
    output: Option<String>,
    /// The most to spend, in US dollars
    #[arg(long, value_name = "X", value_parser = dollars)]
    budget_usd: Option<Usd>,
    /// The most to spend, in tokens
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// Use this server, with --api-key
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Print the run as JSON
    #[arg(long)]
    json: bool,
}

impl Goal {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let request = self.request()?;
        let connection = Connection::open(self.url.as_deref(), data_dir, &sources).await?;
        let ended = run_agent(&connection, &request).await;
        connection.close().await;
        self.report(ended?)
    }

    fn request(&self) -> Result<Value> {
        let text = if self.text == "-" {
            read_text(Path::new("-"), &self.encoding)?
        } else {
            self.text.clone()
        };
        let (files, check_files) = (
            LocalFiles::find(&self.files)?.read(&self.encoding)?,
            LocalFiles::find(&self.check_files)?.read_texts(&self.encoding)?,
        );
        let check = self.check.as_ref().map(|command| GoalCheck {
            command: command.clone(),
            files: check_files,
            expect: None,
            allow_test_changes: self.allow_test_changes,
        });
        Ok(json!({
            "goals": [text],
            "check": check,
            "max_iterations": self.max_iterations,
            "plan": self.plan,
            "files": (!files.is_empty()).then_some(files),
            "output": self.output,
            "budget": {"usd": self.budget_usd, "tokens": self.budget_tokens},
        }))
    }

    fn report(&self, run: RunView) -> Result<()> {
        match &run.output {
            _ if self.json => writeln!(io::stdout(), "{}", to_json(&run))?,
            Some(Output::Goal(goal)) => {
                // A goal that stopped with no result has its summary as the result, and the summary
                // is printed below.
                if let Some(result) = goal.result.as_ref().filter(|it| **it != goal.summary) {
                    writeln!(io::stdout(), "{}", printable(result))?;
                }
                eprintln!(
                    "\n{}\n{}Used {}",
                    printable(&goal.summary),
                    printable(&files(&goal.artifacts)),
                    describe(run.usage)
                );
            }
            _ => {}
        }
        run.error.map_or(Ok(()), |error| bail!(printable(&error.message)))
    }
}

/// Starts the goal, and returns its run once that has ended. Ctrl-C cancels the run.
async fn run_agent(connection: &Connection, request: &Value) -> Result<RunView> {
    let mut signals = Signals::listen()?;
    let run: RunView =
        connection.send(Method::POST, "/api/goals", Some(request)).await?.json().await?;
    tokio::select! {
        ended = until_ended(connection, &run.id, true) => ended.with_context(|| format!("lost sight of run {}", run.id)),
        () = signals.stop() => {
            let cancel = format!("/api/runs/{}/cancel", run.id);
            Ok(connection.send(Method::POST, &cancel, None).await?.json().await?)
        }
    }
}
