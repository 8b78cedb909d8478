//! `ghostswarm ask`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use ghostswarm_protocol::{ConfigError, Job, Output, RunId, RunView, Usd, to_json};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::{
    connection::Connection,
    follow::until_ended,
    input::{self, TextEncoding, dollars, read_text, strategies},
    reply::{Reply, footer},
    signals::Signals,
    tally,
    terminal::printable,
};
use crate::{config::ConfigSources, data_dir::DataDir};

#[derive(Args)]
pub struct Ask {
    /// The question; `-` reads it from standard input
    #[arg(required_unless_present = "job")]
    text: Option<String>,
    /// Let a swarm answer, with this strategy
    #[arg(long, value_name = "STRATEGY", value_parser = strategies())]
    swarm: Option<String>,
    /// The most answers that the swarm draws; implies --swarm
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Job::MAX_SAMPLES)))]
    samples: Option<u32>,
    /// A swarm job as JSON, as for POST /api/swarm/jobs. The text and flags override its fields
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Text files for the tools to read, in place of the workspace. Each keeps its relative path
    #[arg(long, value_name = "FILE", num_args = 0..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    encoding: TextEncoding,
    /// Let this agent of the config answer
    #[arg(long, value_name = "NAME", conflicts_with_all = ["swarm", "samples", "job"])]
    agent: Option<String>,
    /// The most to spend, in dollars. The node needs a price
    #[arg(long, value_name = "X", value_parser = dollars)]
    budget_usd: Option<Usd>,
    /// Ask the ghostswarm server at this address, with --api-key
    #[arg(long)]
    url: Option<String>,
    /// Print the finished run as JSON
    #[arg(long)]
    json: bool,
}

impl Ask {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let is_swarm = self.swarm.is_some() || self.samples.is_some() || self.job.is_some();
        let job = self.job()?;
        let connection = Connection::open(self.url.as_deref(), data_dir, &sources).await?;
        let mut signals = Signals::listen()?;
        let mut submitted = None;
        let asking = async {
            let run = if is_swarm {
                ask_swarm(&connection, job, &mut submitted).await?
            } else {
                self.ask_agent(&connection, job).await?
            };
            self.report(run)
        };
        let result = tokio::select! {
            result = asking => result,
            () = signals.stop() => Err(anyhow!("cancelled")),
        };
        // A job, unlike a chat, would go on after this command has exited, so cancel it.
        if let (Err(_), Some(id)) = (&result, submitted) {
            let _ = connection.send(Method::POST, &format!("/api/runs/{id}/cancel"), None).await;
        }
        connection.close().await;
        result
    }

    /// Returns the job file's fields, overridden by those of the command line.
    fn job(&self) -> Result<Map<String, Value>, ConfigError> {
        let mut job = self.job.as_deref().map(input::job).transpose()?.unwrap_or_default();
        let task = match self.text.as_deref() {
            Some("-") => Some(read_text(Path::new("-"), &self.encoding)?),
            text => text.map(Into::into),
        };
        let overrides = [
            ("task", task.map(Value::from)),
            ("strategy", self.swarm.clone().map(Value::from)),
            ("samples", self.samples.map(Value::from)),
        ];
        job.extend(
            overrides.into_iter().filter_map(|(field, value)| Some((field.to_owned(), value?))),
        );
        if let Some(usd) = self.budget_usd {
            let mut budget =
                job.get("budget").and_then(Value::as_object).cloned().unwrap_or_default();
            budget.insert("usd".into(), json!(usd));
            job.insert("budget".into(), budget.into());
        }
        if !self.files.is_empty() {
            let mut files =
                job.get("files").and_then(Value::as_object).cloned().unwrap_or_default();
            let texts = input::files(&only_text(&self.files, &self.encoding)?, &self.encoding)?;
            files.extend(texts.into_iter().map(|(path, text)| (path, text.into())));
            job.insert("files".into(), files.into());
        }
        job.remove("wait");
        if job.get("task").and_then(Value::as_str).is_none_or(|task| task.trim().is_empty()) {
            return Err(ConfigError(
                "the question is empty; give it as the argument, or as `task` in the job file"
                    .into(),
            ));
        }
        Ok(job)
    }

    async fn ask_agent(
        &self,
        connection: &Connection,
        mut job: Map<String, Value>,
    ) -> Result<RunView> {
        let model = self.agent.as_ref().map(|name| format!("ghost:{name}"));
        let request = json!({"model": model, "messages": [{"role": "user", "content": job.remove("task")}], "ghost": job});
        Reply::new(!self.json).stream(connection, request).await
    }

    fn report(&self, run: RunView) -> Result<()> {
        match &run.output {
            _ if self.json => writeln!(io::stdout(), "{}", to_json(&run))?,
            Some(Output::Swarm(swarm)) => {
                writeln!(io::stdout(), "{}", printable(tally::answer(swarm)))?;
                eprintln!("\n{}", footer(&run));
            }
            Some(_) => eprintln!("{}", footer(&run)),
            None => {}
        }
        if matches!(&run.output, Some(Output::Swarm(swarm)) if swarm.verified == Some(false)) {
            bail!("no candidate passed the check");
        }
        run.error.map_or(Ok(()), |error| bail!(printable(&error.message)))
    }
}

async fn ask_swarm(
    connection: &Connection,
    job: Map<String, Value>,
    submitted: &mut Option<RunId>,
) -> Result<RunView> {
    let accepted: RunView =
        connection.send(Method::POST, "/api/swarm/jobs", Some(&job.into())).await?.json().await?;
    let run = until_ended(connection, submitted.insert(accepted.id), true).await?;
    *submitted = None;
    Ok(run)
}

/// Leaves out the files that are not text, with a note. A list of changed files from a script may
/// well include an image.
fn only_text(paths: &[PathBuf], encoding: &TextEncoding) -> Result<Vec<PathBuf>, ConfigError> {
    let mut texts = Vec::new();
    for path in paths {
        match encoding.decode(&input::read(path)?) {
            Ok(_) => texts.push(path.clone()),
            Err(error) => eprintln!("Left out: {} {error}", path.display()),
        }
    }
    Ok(texts)
}
