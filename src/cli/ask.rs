//! `ghostswarm ask`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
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
    input::{self, dollars, read_text},
    watch::Signals,
};
use crate::{
    config::{ConfigError, Sources},
    home::Home,
    http,
};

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
        let mut job = self.job.as_deref().map(input::job).transpose()?.unwrap_or_default();
        let task = match self.text.as_deref() {
            Some("-") => Some(read_text(Path::new("-"))?),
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
            let texts = input::files(&only_text(&self.files)?)?;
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

/// A list of changed files may well hold an image.
fn only_text(paths: &[PathBuf]) -> Result<Vec<PathBuf>, ConfigError> {
    let mut texts = Vec::new();
    for path in paths {
        match crate::text::decode(&input::read(path)?) {
            Ok(_) => texts.push(path.clone()),
            Err(error) => eprintln!("Left out: {} {error}", path.display()),
        }
    }
    Ok(texts)
}

pub fn files(artifacts: &[Artifact]) -> String {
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

pub fn describe(Usage { total_tokens, calls, usd, estimated, .. }: Usage) -> String {
    let about = if estimated { "about " } else { "" };
    let money = if usd == Usd::default() { String::new() } else { format!(", {usd}") };
    format!(
        "{about}{total_tokens} tokens in {calls} call{}{money}",
        if calls == 1 { "" } else { "s" }
    )
}
