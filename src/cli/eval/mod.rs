//! `ghostswarm eval`: is a swarm worth its tokens, on the user's own tasks?

mod budget;
mod for_sleep;
mod job;
pub mod journal;
mod metrics;
mod models;
mod plan;
mod recommendation;
mod report;
mod score;
mod session;
mod stats;
mod summary;
mod tasks;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use ghostswarm_protocol::{Budget, ConfigError, Job, Usd};

use self::{
    journal::Journal, plan::Plan, session::Session, summary::Summary, tasks::TaskFileOptions,
};
use super::{connection::Connection, input, terminal::printable};
use crate::{config::ConfigSources, data_dir::DataDir};

#[derive(Args)]
pub struct Eval {
    /// Tasks with their expected answers, as JSON Lines or CSV; `-` reads standard input
    file: PathBuf,
    /// The strategies to compare with one answer, with commas between [default: vote]
    #[arg(
        long,
        visible_alias = "strategies",
        alias = "strategy",
        value_name = "STRATEGIES",
        value_delimiter = ',',
        value_parser = input::strategies()
    )]
    swarm: Vec<String>,
    /// The most answers that a swarm draws for one task
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(Job::MAX_SAMPLES)))]
    samples: Option<u32>,
    /// More fields for every job, as JSON: `system`, `tools`, `node` and so on
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// The most dollars for the whole evaluation, its earlier runs included. The node needs a price
    #[arg(long, value_name = "X", value_parser = input::dollars)]
    budget_usd: Option<Usd>,
    /// The most tokens for the whole evaluation, its earlier runs included
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// How many jobs run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    concurrency: u8,
    /// Discard the results of earlier runs, and pay for them again
    #[arg(long)]
    fresh: bool,
    /// Run nothing, and give the tasks to the server, which tests lessons on them during sleep
    #[arg(long)]
    for_sleep: bool,
    /// Where to write the HTML report [default: NAME-eval.html in the current folder]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Use the ghostswarm server at this address, with --api-key
    #[arg(long)]
    url: Option<String>,
    /// Print the figures and every task's answers as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: TaskFileOptions,
}

impl Eval {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let bytes = input::read(&self.file)?;
        let (tasks, columns_note) = tasks::read(&bytes, &self.options)
            .await
            .map_err(|why| ConfigError(printable(&format!("{}: {why}", self.file.display()))))?;
        let job = self.job.as_deref().map(input::job).transpose()?.unwrap_or_default();
        if self.for_sleep {
            eprintln!("{}", printable(&columns_note));
            let connection = Connection::open(self.url.as_deref(), data_dir, &sources).await?;
            let given = for_sleep::submit(&connection, &tasks, &job, self.json).await;
            connection.close().await;
            return given;
        }
        let plan = Plan::new(tasks, &self.swarm, self.samples, job);
        let report = self.report_path()?;
        eprintln!("{}", printable(&columns_note));

        let connection = Connection::open(self.url.as_deref(), data_dir.clone(), &sources).await?;
        let outcome = async {
            let setup = models::setup(&connection, self.url.is_none().then_some(&sources)).await?;
            // A file is identified by its path, so it keeps its results when it is edited. Piped
            // text is identified by its content.
            let path = self.file.canonicalize().ok().filter(|path| path.is_file());
            let source = path.as_ref().map_or(&*bytes, |path| path.as_os_str().as_encoded_bytes());
            let mut journal = Journal::open(&data_dir, &[source, setup.as_bytes()], self.fresh)?;
            let budget = Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None };
            let session = Session::new(&connection, &plan, &mut journal, budget);
            let stopped = session.run(self.concurrency.into()).await?;
            anyhow::Ok(Summary::of(&self.file, &plan, &journal, stopped))
        };
        let outcome = outcome.await;
        connection.close().await;
        self.show(outcome?, report)
    }

    fn report_path(&self) -> Result<PathBuf, ConfigError> {
        let path = self.report.clone().unwrap_or_else(|| {
            let name = self.file.file_stem().filter(|name| *name != "-");
            format!("{}-eval.html", name.map_or("tasks".into(), |name| name.to_string_lossy()))
                .into()
        });
        input::check_output(&path, "report", self.job.as_deref().into_iter().chain([&*self.file]))?;
        Ok(path)
    }

    /// Writes the report and prints the results. The results are printed even if the report cannot
    /// be written.
    fn show(&self, mut summary: Summary<'_>, path: PathBuf) -> Result<()> {
        let written = (summary.compared > 0).then(|| fs::write(&path, report::html(&summary)));
        summary.report = matches!(written, Some(Ok(()))).then(|| path.display().to_string());
        if self.json {
            writeln!(io::stdout(), "{}", ghostswarm_protocol::to_json(&summary))?;
        } else {
            write!(io::stdout(), "{}", printable(&report::text(&summary)))?;
        }
        written.transpose().with_context(|| {
            format!("cannot write {}; run it again with another --report", path.display())
        })?;
        summary.stopped.map_or(Ok(()), |why| bail!(printable(&why)))
    }
}
