//! `ghostswarm eval`: is a swarm worth its tokens, on the user's own tasks?

mod advice;
mod job;
mod journal;
mod models;
mod plan;
mod purse;
mod report;
mod score;
mod session;
mod stats;
mod summary;
mod tasks;

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::{Args, builder::PossibleValuesParser, value_parser};
use ghostswarm_actors::protocol::{Budget, Job, StrategyName, Usd};
use serde_json::{Map, Value};

use self::{journal::Journal, plan::Plan, session::Session, summary::Summary, tasks::Reading};
use super::{connection::Connection, follow::printable};
use crate::{
    config::{ConfigError, Sources},
    home::Home,
    http::{self, JobRequest},
};

const LARGEST_FILE: u64 = 64 << 20;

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
        value_parser = PossibleValuesParser::new(StrategyName::ALL.map(StrategyName::as_str))
    )]
    swarm: Vec<String>,
    /// The most answers that a swarm draws for one task
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(Job::MOST_SAMPLES)))]
    samples: Option<u32>,
    /// More fields for every job, as JSON: `system`, `tools`, `node` and so on
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// The most dollars for the whole evaluation, its earlier runs included. The node needs a price
    #[arg(long, value_name = "X", value_parser = dollars)]
    budget_usd: Option<Usd>,
    /// The same in tokens
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// How many jobs run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..=64))]
    concurrency: u8,
    /// Forget the results of earlier runs, and pay for them anew
    #[arg(long)]
    fresh: bool,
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
    reading: Reading,
}

fn dollars(text: &str) -> Result<Usd, &'static str> {
    text.parse::<f64>().map_err(|_| "write a number, like 0.25")?.try_into()
}

impl Eval {
    pub async fn run(self, home: Home, sources: Sources) -> Result<()> {
        let bytes = read(&self.file)?;
        let (tasks, notes) = tasks::read(&bytes, &self.reading)
            .map_err(|why| ConfigError(printable(&format!("{}: {why}", self.file.display()))))?;
        let plan = Plan::new(tasks, &self.swarm, self.samples, self.job()?);
        let report = self.report_path()?;
        notes.iter().for_each(|note| eprintln!("{}", printable(note)));

        let connection = Connection::open(self.url.as_deref(), home.clone(), &sources).await?;
        let outcome = async {
            let setup = models::setup(&connection, self.url.is_none().then_some(&sources)).await?;
            // A file that is edited keeps its results. Piped text has only its content to go by.
            let path = self.file.canonicalize().ok().filter(|path| path.is_file());
            let source = path.as_ref().map_or(&*bytes, |path| path.as_os_str().as_encoded_bytes());
            let mut journal = Journal::open(&home, &[source, setup.as_bytes()], self.fresh)?;
            let budget = Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None };
            let session = Session::new(&connection, &plan, &mut journal, budget);
            let stopped = session.run(self.concurrency.into()).await?;
            anyhow::Ok(Summary::of(&self.file, &plan, &journal, stopped))
        };
        let outcome = outcome.await;
        connection.close().await;
        self.show(outcome?, report)
    }

    fn job(&self) -> Result<Map<String, Value>, ConfigError> {
        let Some(path) = &self.job else { return Ok(Map::new()) };
        let bytes = read(path)?;
        http::parse_json::<JobRequest>(&bytes)
            .and_then(|_| http::parse_json(&bytes))
            .map_err(|error| ConfigError(format!("{}: {error}", path.display())))
    }

    fn report_path(&self) -> Result<PathBuf, ConfigError> {
        let path = self.report.clone().unwrap_or_else(|| {
            let name = self.file.file_stem().filter(|name| *name != "-");
            format!("{}-eval.html", name.map_or("tasks".into(), |name| name.to_string_lossy()))
                .into()
        });
        let is_input = |input: &PathBuf| {
            path.canonicalize().is_ok_and(|path| input.canonicalize().ok() == Some(path))
        };
        let why = if path.is_dir() {
            "is a folder"
        } else if path.parent().is_some_and(|folder| folder != "" && !folder.is_dir()) {
            "is in a folder that does not exist"
        } else if is_input(&self.file) || self.job.as_ref().is_some_and(is_input) {
            "would overwrite the input"
        } else {
            return Ok(path);
        };
        Err(ConfigError(format!("the report {} {why}; give another --report", path.display())))
    }

    /// The figures are printed even if the report cannot be written.
    fn show(&self, mut summary: Summary<'_>, path: PathBuf) -> Result<()> {
        let written = (summary.compared > 0).then(|| fs::write(&path, report::html(&summary)));
        summary.report = matches!(written, Some(Ok(()))).then(|| path.display().to_string());
        if self.json {
            writeln!(io::stdout(), "{}", ghostswarm_actors::to_json(&summary))?;
        } else {
            write!(io::stdout(), "{}", printable(&report::text(&summary)))?;
        }
        written.transpose().with_context(|| {
            format!("cannot write {}; run it again with another --report", path.display())
        })?;
        summary.stopped.map_or(Ok(()), |why| bail!(printable(&why)))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(LARGEST_FILE + 1).read_to_end(&mut bytes);
    let length = if path == "-" {
        fill(&mut io::stdin())
    } else {
        fs::File::open(path).and_then(|mut file| fill(&mut file))
    };
    match length {
        Ok(length) if length as u64 <= LARGEST_FILE => Ok(bytes),
        Ok(_) => Err(ConfigError(format!(
            "{} is larger than {} MiB, the most that `eval` reads",
            path.display(),
            LARGEST_FILE >> 20
        ))),
        Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
    }
}
