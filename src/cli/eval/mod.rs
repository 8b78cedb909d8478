//! `ghostswarm eval`: is a swarm worth its tokens, on the user's own tasks?

mod for_sleep;
mod identity;
mod progress;
mod remote;
pub(super) mod report;
mod summary;
pub(super) mod tasks;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, value_parser};
use ghostswarm_protocol::{Budget, ConfigError, Job, Usd};
use serde_json::{Map, Value, json};

use self::{
    identity::Identity,
    summary::Summary,
    tasks::{Task, TaskFileOptions},
};
use super::{connection::Connection, input, terminal::printable};
use crate::{config::ConfigSources, data_dir::DataDir};

#[derive(Args)]
#[command(group = ArgGroup::new("judging").multiple(true))]
pub struct Eval {
    /// The tasks and any expected answers, as JSON Lines or CSV; `-` reads standard input
    file: PathBuf,
    /// The strategies to compare with one answer, with commas between [default: vote, or with a judge best,synthesize]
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
    /// Have a model judge the replies, for tasks with no expected answer
    #[arg(long, value_name = "METHOD", value_parser = ["pairs", "rubric"], group = "judging", conflicts_with_all = ["for_sleep", "answer_column"])]
    judge: Option<String>,
    /// What makes a reply good. Without --judge pairs, the judge scores each reply by it
    #[arg(long, value_name = "TEXT", group = "judging", required_if_eq("judge", "rubric"), conflicts_with_all = ["for_sleep", "answer_column"])]
    rubric: Option<String>,
    /// The node that judges [default: any that serves swarms]
    #[arg(long, value_name = "NAME", requires = "judging")]
    judge_node: Option<String>,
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
    pub async fn run(mut self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        self.options.is_judged = self.judge.is_some() || self.rubric.is_some();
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
        let report = self.report_path()?;
        eprintln!("{}", printable(&columns_note));

        let local = self.url.is_none().then_some(&sources);
        let identity = Identity::lock(&data_dir, &self.file, &bytes, local)?;
        let (key, url) = (identity.idempotency_key(), self.url.as_deref());
        let connection = Connection::open_for_batch(Some(&key), url, data_dir, &sources).await?;
        let outcome = async {
            let mut request = self.request(&tasks, job);
            identity.add_to(&mut request, &connection).await?;
            remote::evaluate(&connection, &request).await
        };
        let outcome = outcome.await;
        connection.close().await;
        self.show(Summary::of(&self.file, outcome?), report)
    }

    fn request(&self, tasks: &[Task], mut job: Map<String, Value>) -> Value {
        job.retain(|field, _| !["task", "wait"].contains(&&**field));
        job.extend(self.samples.map(|samples| ("samples".into(), samples.into())));
        let task = |it: &Task| json!({"task": it.text, "expected": it.expected, "line": it.line});
        let judge = json!({"method": self.judge, "rubric": self.rubric, "node": self.judge_node});
        json!({
            "tasks": tasks.iter().map(task).collect::<Vec<_>>(),
            "strategies": self.swarm,
            "job": job,
            "judge": self.options.is_judged.then_some(judge),
            "budget": Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None },
            "concurrency": self.concurrency,
            "fresh": self.fresh,
        })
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
    fn show(&self, mut summary: Summary, path: PathBuf) -> Result<()> {
        let written =
            (summary.figures.compared > 0).then(|| fs::write(&path, report::html(&summary)));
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
