//! `ghostswarm ask`.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, builder::PossibleValuesParser};
use ghostswarm_actors::{
    excerpt,
    protocol::{
        Artifact, Finish, Job, MissingPart, Output, RunId, RunView, StopReason, StrategyName,
        SwarmOutput, Usage, Usd,
    },
};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::{
    connection::{Connection, Events},
    follow::{printable, until_ended},
    watch::Signals,
};
use crate::{
    config::{ConfigError, Sources},
    home::Home,
    http::{self, JobRequest},
    text,
};

/// No server takes a larger body unless it is configured to.
const LARGEST_INPUT: u64 = 256 << 20;

#[derive(Args)]
pub struct Ask {
    /// The question; `-` reads it from standard input
    #[arg(required_unless_present = "job")]
    text: Option<String>,
    /// Let a swarm answer, with this strategy
    #[arg(long, value_name = "STRATEGY", value_parser = PossibleValuesParser::new(StrategyName::ALL.map(StrategyName::as_str)))]
    swarm: Option<String>,
    /// The most answers that the swarm draws; implies --swarm
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Job::MOST_SAMPLES)))]
    samples: Option<u32>,
    /// A swarm job as JSON, as for POST /api/swarm/jobs. The text and flags override its fields
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Text files for the tools to read, in place of the workspace. Each keeps its relative path
    #[arg(long, value_name = "FILE", num_args = 0..)]
    files: Vec<PathBuf>,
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

fn dollars(text: &str) -> Result<Usd, &'static str> {
    text.parse::<f64>().map_err(|_| "write a number, like 0.25")?.try_into()
}

impl Ask {
    pub async fn run(self, home: Home, sources: Sources) -> Result<()> {
        let is_swarm = self.swarm.is_some() || self.samples.is_some() || self.job.is_some();
        let job = self.job()?;
        let connection = Connection::open(self.url.as_deref(), home, &sources).await?;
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
        // Unlike a chat, a job would go on without us.
        if let (Err(_), Some(id)) = (&result, submitted) {
            let _ = connection.send(Method::POST, &format!("/api/runs/{id}/cancel"), None).await;
        }
        connection.close().await;
        result
    }

    /// The job file's fields, overridden by the command line's.
    fn job(&self) -> Result<Map<String, Value>, ConfigError> {
        let mut job: Map<String, Value> = match &self.job {
            Some(path) => {
                let bytes = read(path)?;
                let checked =
                    http::parse_json::<JobRequest>(&bytes).and_then(|_| http::parse_json(&bytes));
                checked.map_err(|error| ConfigError(format!("{}: {error}", path.display())))?
            }
            None => Map::new(),
        };
        let task = match self.text.as_deref() {
            Some("-") => Some(
                text::decode(&read(Path::new("-"))?)
                    .map_err(|error| ConfigError(format!("standard input {error}")))?,
            ),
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
            for path in &self.files {
                let text = text::decode(&read(path)?)
                    .map_err(|error| ConfigError(format!("{} {error}", path.display())))?;
                files.insert(workspace_path(path), text.into());
            }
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
        let body = json!({"model": model, "messages": [{"role": "user", "content": job.remove("task")}], "ghost": job, "stream": true});
        let response = connection.send(Method::POST, "/v1/chat/completions", Some(&body)).await?;
        let id = response
            .headers()
            .get(http::RUN_HEADER)
            .and_then(|id| id.to_str().ok())
            .context("the server names no run; is it ghostswarm?")?
            .into();
        let show = async {
            let (mut chunks, mut out) = (Events::of(response), io::stdout());
            while let Some(chunk) = chunks.next().await? {
                let [thought, text] = ["reasoning_content", "content"].map(|field| {
                    printable(chunk["choices"][0]["delta"][field].as_str().unwrap_or_default())
                });
                eprint!("{thought}");
                if !self.json {
                    write!(out, "{text}").and_then(|()| out.flush())?;
                }
            }
            Ok(())
        };
        tokio::try_join!(show, until_ended(connection, &id, false)).map(|((), run)| run)
    }

    fn report(&self, run: RunView) -> Result<()> {
        let (mut out, used) = (io::stdout(), describe(run.usage));
        match &run.output {
            _ if self.json => writeln!(out, "{}", ghostswarm_actors::to_json(&run))?,
            Some(Output::Swarm(swarm)) => {
                writeln!(out, "{}{}Used {used}", printable(&tally(swarm)), files(&swarm.artifacts))?
            }
            Some(Output::Chat(chat)) => {
                writeln!(out)?;
                let cut = if chat.finish_reason == Finish::Length {
                    "The reply was cut off at its limit of tokens.\n"
                } else {
                    ""
                };
                eprintln!("{cut}{}Used {used}", files(&chat.artifacts));
            }
            _ => {}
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

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(io::stdin()))
    } else {
        fs::File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(LARGEST_INPUT + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > LARGEST_INPUT => {
            Err(ConfigError(format!("{} has more than {LARGEST_INPUT} bytes", path.display())))
        }
        Ok(_) => Ok(bytes),
        Err(error) => Err(ConfigError(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Without a root or any `..`, which a workspace has no place for.
fn workspace_path(path: &Path) -> String {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    names.map(|name| name.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("/")
}

fn files(artifacts: &[Artifact]) -> String {
    artifacts
        .iter()
        .map(|Artifact { path, url, .. }| format!("Made {path}, which a server gives at {url}\n"))
        .collect()
}

fn tally(swarm: &SwarmOutput) -> String {
    let why = match swarm.stop_reason {
        StopReason::Decided if swarm.judged => "decided by a judge",
        StopReason::Decided => "decided",
        StopReason::Verified => "passed the check",
        StopReason::Merged => "merged",
        StopReason::Samples => "all samples drawn",
        StopReason::Budget => "the budget ran out",
        StopReason::Undecided => "undecided",
    };
    let is_open = swarm.judged
        || swarm.output.is_some()
        || swarm.votes.is_empty()
        || swarm.stop_reason == StopReason::Undecided;
    let answer = if is_open || swarm.strategy == StrategyName::Tree && swarm.verified.is_none() {
        &swarm.text
    } else {
        &swarm.answer
    };
    if swarm.votes.is_empty() || swarm.verified.is_some() {
        let (strategy, drawn) = (swarm.strategy.as_str(), swarm.samples_used);
        return format!("{answer}\n\nStrategy {strategy} ({drawn} drawn, {why})\n");
    }
    let line = |answer: &str| excerpt(&answer.split_whitespace().collect::<Vec<_>>().join(" "), 70);
    let tally: String = swarm
        .votes
        .iter()
        .map(|vote| format!("\n{:>5}  {}", vote.count, line(&vote.answer)))
        .collect();
    let missing = |agent: &MissingPart| format!("Missing: {} ({})\n", agent.part, agent.reason);
    let missing: String = swarm.missing.iter().map(missing).collect();
    format!("{answer}\n\nVotes ({} drawn, {why}):{tally}\n{missing}", swarm.samples_used)
}

fn describe(Usage { total_tokens, calls, usd, estimated, .. }: Usage) -> String {
    let about = if estimated { "about " } else { "" };
    let money = if usd == Usd::default() { String::new() } else { format!(", {usd}") };
    format!(
        "{about}{total_tokens} tokens in {calls} call{}{money}",
        if calls == 1 { "" } else { "s" }
    )
}
