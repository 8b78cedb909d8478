//! `ghostswarm ask`.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use clap::{Args, builder::PossibleValuesParser};
use ghostswarm_actors::{
    excerpt,
    protocol::{
        Event, Job, Output, RunId, RunView, StopReason, StrategyName, SwarmOutput, Usage, Usd,
    },
};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::{
    connection::{Connection, Events},
    watch::Signals,
};
use crate::{
    config::{ConfigError, Sources},
    home::Home,
    http, text,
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
    /// The most to spend, in dollars. The node needs a price
    #[arg(long, value_name = "X", value_parser = dollars)]
    budget_usd: Option<Usd>,
    /// Ask the ghostswarm server at this address, with --api-key
    #[arg(long)]
    url: Option<String>,
    /// Print the whole result as JSON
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
            if is_swarm {
                self.ask_swarm(&connection, job, &mut submitted).await
            } else {
                self.ask_agent(&connection, job).await
            }
        };
        let result = tokio::select! {
            result = asking => result,
            _ = signals.next() => Err(anyhow!("cancelled")),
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
            Some(path) => http::parse_json(&read(path)?)
                .map_err(|error| ConfigError(format!("{}: {error}", path.display())))?,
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
        job.remove("wait");
        if job.get("task").and_then(Value::as_str).is_none_or(|task| task.trim().is_empty()) {
            return Err(ConfigError(
                "the question is empty; give it as the argument, or as `task` in the job file"
                    .into(),
            ));
        }
        Ok(job)
    }

    async fn ask_agent(&self, connection: &Connection, mut job: Map<String, Value>) -> Result<()> {
        let messages = json!([{"role": "user", "content": job.remove("task")}]);
        let body = json!({"messages": messages, "ghost": job, "stream": !self.json, "stream_options": {"include_usage": true}});
        let response = connection.send(Method::POST, "/v1/chat/completions", Some(&body)).await?;
        let mut out = io::stdout();
        if self.json {
            return Ok(writeln!(out, "{}", response.text().await?)?);
        }
        let (mut events, mut thinking) = (Events::of(response), false);
        while let Some(chunk) = events.next().await? {
            let choice = &chunk["choices"][0];
            if let Some(thought) = choice["delta"]["reasoning_content"].as_str() {
                eprint!("{}", printable(thought));
                thinking = true;
            } else if std::mem::take(&mut thinking) {
                eprintln!();
            }
            write!(out, "{}", printable(choice["delta"]["content"].as_str().unwrap_or_default()))?;
            if let Some(reason) = choice["finish_reason"].as_str() {
                writeln!(out)?;
                if reason == "length" {
                    eprintln!("The reply was cut off at its limit of tokens.");
                }
            }
            out.flush()?;
            if let Ok(usage) = serde_json::from_value(chunk["usage"].clone()) {
                eprintln!("Used {}", describe(usage));
            }
        }
        Ok(())
    }

    async fn ask_swarm(
        &self,
        connection: &Connection,
        job: Map<String, Value>,
        submitted: &mut Option<RunId>,
    ) -> Result<()> {
        let accepted: RunView = connection
            .send(Method::POST, "/api/swarm/jobs", Some(&job.into()))
            .await?
            .json()
            .await?;
        let id = submitted.insert(accepted.id);
        let mut events = Events::of(
            connection.send(Method::GET, &format!("/api/runs/{id}/events"), None).await?,
        );
        let run = loop {
            // An event that we do not know comes from a newer server.
            match serde_json::from_value(events.next().await?.unwrap_or_default()) {
                Ok(Event::Finished { run }) => break run,
                Ok(Event::WorkerFailed { .. }) => eprintln!("A worker failed."),
                Ok(event) => {
                    event.narration().iter().for_each(|line| eprintln!("{}", printable(line)))
                }
                Err(_) => {}
            }
        };
        *submitted = None;
        match (&run.output, self.json) {
            (_, true) => writeln!(io::stdout(), "{}", ghostswarm_actors::to_json(&run))?,
            (Some(Output::Swarm(swarm)), _) => {
                writeln!(io::stdout(), "{}", printable(&report(swarm, run.usage)))?
            }
            _ => {}
        }
        match run.error {
            Some(error) => bail!(error),
            None => Ok(()),
        }
    }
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

/// A model's text must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}

fn report(swarm: &SwarmOutput, usage: Usage) -> String {
    let (answer, why) = match swarm.stop_reason {
        StopReason::Decided => (&swarm.answer, "decided"),
        StopReason::Samples => (&swarm.answer, "all samples drawn"),
        StopReason::Budget => (&swarm.answer, "the budget ran out"),
        StopReason::Undecided => (&swarm.text, "undecided"),
    };
    let line = |answer: &str| excerpt(&answer.split_whitespace().collect::<Vec<_>>().join(" "), 70);
    let tally: String = swarm
        .votes
        .iter()
        .map(|vote| format!("\n{:>5}  {}", vote.count, line(&vote.answer)))
        .collect();
    format!(
        "{answer}\n\nVotes ({} drawn, {why}):{tally}\nUsed {}",
        swarm.samples_used,
        describe(usage)
    )
}

fn describe(Usage { total_tokens, calls, usd, estimated, .. }: Usage) -> String {
    let about = if estimated { "about " } else { "" };
    let money = if usd == Usd::default() { String::new() } else { format!(", {usd}") };
    format!(
        "{about}{total_tokens} tokens in {calls} call{}{money}",
        if calls == 1 { "" } else { "s" }
    )
}
