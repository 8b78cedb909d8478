//! `ghostswarm ask`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use ghostswarm_protocol::{
    ATTACHMENT_ENCODING_OPTION, ConfigError, Job, Output, RunId, RunView, Usd, excerpt, file_id,
    to_json,
};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::{
    connection::Connection,
    follow::until_ended,
    input::{self, TextEncoding, dollars, read_text, strategies},
    local_files::LocalFiles,
    reply::{Reply, footer},
    signals::Signals,
    tally,
    terminal::printable,
};
use crate::{config::ConfigSources, data_dir::DataDir};

const MAX_ATTACHED: usize = 20;
const MAX_LISTED_CHARS: usize = 2000;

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
    /// Let this fitted cascade answer
    #[arg(long, value_name = "NAME", conflicts_with_all = ["swarm", "samples", "agent"])]
    cascade: Option<String>,
    /// A swarm job as JSON, as for POST /api/swarm/jobs. The text and flags override its fields
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Files and folders to work on, in place of the workspace. Each keeps its relative path
    #[arg(long, value_name = "PATH", num_args = 0..)]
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
        let is_swarm = self.swarm.is_some()
            || self.samples.is_some()
            || self.job.is_some()
            || self.cascade.is_some();
        let files = LocalFiles::find(&self.files)?;
        let job = self.job(&files)?;
        let connection = Connection::open(self.url.as_deref(), data_dir, &sources).await?;
        let mut signals = Signals::listen()?;
        let mut submitted = None;
        let asking = async {
            let run = if is_swarm {
                ask_swarm(&connection, job, &mut submitted).await?
            } else {
                self.ask_agent(&connection, job, &files).await?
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
    fn job(&self, local: &LocalFiles) -> Result<Map<String, Value>, ConfigError> {
        let mut job = self.job.as_deref().map(input::job).transpose()?.unwrap_or_default();
        let task = match self.text.as_deref() {
            Some("-") => Some(read_text(Path::new("-"), &self.encoding)?),
            text => text.map(Into::into),
        };
        let overrides = [
            ("task", task.map(Value::from)),
            ("strategy", self.swarm.clone().map(Value::from)),
            ("cascade", self.cascade.clone().map(Value::from)),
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
            files.extend(
                local.read(&self.encoding)?.into_iter().map(|(path, file)| (path, json!(file))),
            );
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
        files: &LocalFiles,
    ) -> Result<RunView> {
        let model = self.agent.as_ref().map(|name| format!("ghost:{name}"));
        let content = with_files(job.remove("task").unwrap_or_default(), files);
        let request = json!({"model": model, "messages": [{"role": "user", "content": content}], "ghost": job});
        let run = Reply::new(!self.json).stream(connection, request).await;
        let run = run.map_err(|error| match error.downcast::<ConfigError>() {
            Ok(ConfigError(message)) => refused_file(&message).into(),
            Err(error) => error,
        })?;
        match run.error.as_ref().filter(|error| error.param.as_deref() == Some("file")) {
            Some(error) => Err(refused_file(&error.message).into()),
            None => Ok(run),
        }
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

/// Returns the question with the files that were named as attachments, which the server finds in the
/// run's workspace. Of a folder, or of very many files, the model is only told that they are there.
fn with_files(question: Value, files: &LocalFiles) -> Value {
    let attached = if files.named.len() <= MAX_ATTACHED { &files.named[..] } else { &[] };
    let others = files.folders.iter().map(|folder| format!("{folder}/"));
    let others: Vec<_> = others.chain(files.named[attached.len()..].iter().cloned()).collect();
    if attached.is_empty() && others.is_empty() {
        return question;
    }
    let note = format!("(In the workspace: {})", excerpt(&others.join(", "), MAX_LISTED_CHARS));
    let texts = [question].into_iter().chain((!others.is_empty()).then(|| note.into()));
    let texts = texts.map(|text| json!({"type": "text", "text": text}));
    let attached =
        attached.iter().map(|path| json!({"type": "file", "file": {"file_id": file_id(path)}}));
    texts.chain(attached).collect()
}

/// Turns the server's refusal of a file into an error of the command line.
fn refused_file(message: &str) -> ConfigError {
    ConfigError(message.replace(ATTACHMENT_ENCODING_OPTION, "--encoding"))
}
