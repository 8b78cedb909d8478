//! `ghostswarm fit`: learns a cascade from labelled tasks.

mod charts;
mod page;
mod text;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{ArgGroup, Args};
use ghostswarm_protocol::{Budget, ConfigError, FitEstimate, Output, RunId, RunView, Usd, to_json};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    connection::Connection,
    eval::tasks::{self, Task, TaskFileOptions},
    follow::until_ended,
    input,
    reply::describe,
    signals::Signals,
    terminal::printable,
};
use crate::{config::ConfigSources, data_dir::DataDir};

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true).args(["precision", "usd_per_task", "best"])))]
pub struct Fit {
    /// Tasks with their expected answers, as CSV, a workbook or JSON Lines; `-` reads standard input
    file: PathBuf,
    /// The cascade's name. It replaces an earlier cascade of that name
    #[arg(long)]
    name: String,
    /// The share of the answers that must be right, like 0.95. Doubtful tasks are left to a person
    #[arg(long, value_name = "P")]
    precision: Option<f64>,
    /// Answer every task, as well as this mean cost allows. The nodes need prices
    #[arg(long, value_name = "X", value_parser = input::dollars)]
    usd_per_task: Option<Usd>,
    /// Answer every task as well as possible
    #[arg(long)]
    best: bool,
    /// The nodes to choose among, with commas between [default: one for each model of pool `swarm`]
    #[arg(long, value_name = "NODES", value_delimiter = ',')]
    nodes: Vec<String>,
    /// The fields to keep with the cascade, as JSON: `system`, `response_format`, `vote_on`, `tools`
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// A batch's output, in which a person has filled a column `expected` for some rows
    #[arg(long, value_name = "FILE")]
    corrected: Vec<PathBuf>,
    /// The most dollars for this fit's calls. The nodes need prices
    #[arg(long, value_name = "X", value_parser = input::dollars)]
    budget_usd: Option<Usd>,
    /// The most tokens for this fit's calls [default with neither flag: `[budget]` in the config]
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// Show the projected cost, and make no call
    #[arg(long)]
    dry_run: bool,
    /// Where to write the HTML report [default: NAME-cascade.html in the current folder]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Use the ghostswarm server at this address, with --api-key
    #[arg(long)]
    url: Option<String>,
    /// Print the finished run as JSON, or with --dry-run the projection
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: TaskFileOptions,
}

impl Fit {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let body = self.request().await?;
        let report =
            self.report.clone().unwrap_or_else(|| format!("{}-cascade.html", self.name).into());
        let inputs = self.job.iter().chain(&self.corrected).chain([&self.file]);
        input::check_output(&report, "report", inputs.map(PathBuf::as_path))?;
        let connection = Connection::open(self.url.as_deref(), data_dir, &sources).await?;
        let (mut signals, mut submitted) = (Signals::listen()?, None);
        let result = tokio::select! {
            result = self.fit(&connection, &body, &mut submitted) => result,
            () = signals.stop() => Err(anyhow!("stopped. The same command goes on from here")),
        };
        if let (Err(_), Some(id)) = (&result, submitted) {
            let _ = connection.send(Method::POST, &format!("/api/runs/{id}/cancel"), None).await;
        }
        connection.close().await;
        result?.map_or(Ok(()), |run| self.show(&run, &report))
    }

    async fn request(&self) -> Result<Value, ConfigError> {
        let refuse =
            |path: &Path, why| ConfigError(printable(&format!("{}: {why}", path.display())));
        let entry = |task: Task, corrected: bool| json!({"task": task.text, "expected": task.expected, "corrected": corrected});
        let read = tasks::read(&input::read(&self.file)?, &self.options).await;
        let (ordinary, columns_note) = read.map_err(|why| refuse(&self.file, why))?;
        eprintln!("{}", printable(&columns_note));
        let mut all: Vec<_> = ordinary.into_iter().map(|task| entry(task, false)).collect();
        for path in &self.corrected {
            let read = tasks::read_corrected(&input::read(path)?, &self.options).await;
            let corrected = read.map_err(|why| refuse(path, why))?;
            all.extend(corrected.into_iter().map(|task| entry(task, true)));
        }
        let job = self.job.as_deref().map(input::job).transpose()?;
        let budget = Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None };
        let nodes = Some(&self.nodes).filter(|nodes| !nodes.is_empty());
        Ok(json!({
            "name": self.name, "tasks": all, "nodes": nodes, "job": job, "budget": budget,
            "precision": self.precision, "usd_per_task": self.usd_per_task,
        }))
    }

    /// Returns the ended run, or `None` after a dry run.
    async fn fit(
        &self,
        connection: &Connection,
        body: &Value,
        submitted: &mut Option<RunId>,
    ) -> Result<Option<RunView>> {
        let estimate = connection.send(Method::POST, "/api/cascade-estimates", Some(body)).await?;
        let estimate: FitEstimate = estimate.json().await?;
        eprintln!("{}", printable(&text::projection(&estimate)));
        if self.dry_run {
            if self.json {
                writeln!(io::stdout(), "{}", to_json(&estimate))?;
            }
            return Ok(None);
        }
        let accepted: RunView =
            connection.send(Method::POST, "/api/cascades", Some(body)).await?.json().await?;
        let run = until_ended(connection, submitted.insert(accepted.id), true).await?;
        *submitted = None;
        Ok(Some(run))
    }

    /// Prints the results, even if the report cannot be written.
    fn show(&self, run: &RunView, report: &Path) -> Result<()> {
        if self.json {
            writeln!(io::stdout(), "{}", to_json(run))?;
        }
        eprintln!("Used {}.", describe(run.usage));
        let Some(Output::Fit(cascade)) = &run.output else {
            let why = run.error.as_ref().map_or("the fit gave no cascade", |error| &*error.message);
            bail!(printable(why));
        };
        if !self.json {
            write!(io::stdout(), "{}", printable(&text::report(cascade)))?;
        }
        fs::write(report, page::html(cascade)).with_context(|| {
            format!("cannot write {}; run it again with another --report", report.display())
        })?;
        eprintln!("The plots are in {}.", report.display());
        Ok(())
    }
}
