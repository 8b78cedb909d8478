//! `ghostswarm batch`: one swarm job for each row of a file, under one budget.

mod checkpoint;
mod output;
mod progress;
mod remote;
mod rows;
mod template;
mod xlsx;

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use ghostswarm_protocol::{
    BatchRow, Budget, ConfigError, ErrorCode, RowCounts, RunView, Usd, to_json,
};
use serde_json::{Map, Value, json};

use self::{
    checkpoint::{Checkpoint, Submission},
    output::{Format, RowResult},
    remote::RemoteBatch,
    rows::RowMapper,
    template::Template,
};
use super::{
    connection::Connection,
    input, resume_file,
    sheet::{self, Sheet, SheetOptions},
    signals::Signals,
    terminal::printable,
};
use crate::{config::ConfigSources, data_dir::DataDir};

const RESUME_HINT: &str = "The same command goes on from here";

#[derive(Args)]
pub struct Batch {
    /// The rows, as CSV, a workbook or JSON Lines; `-` reads standard input
    file: PathBuf,
    /// The job for every row, as JSON. Its `task` is the template, and its `budget` is for each row
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Each row's task, with {{column}} for its cells [default: the job's, else the column `task`]
    #[arg(long, visible_alias = "template", value_name = "TEMPLATE")]
    task: Option<String>,
    /// Answer each row with this fitted cascade, and mark the doubtful rows as `abstained`
    #[arg(long, value_name = "NAME")]
    cascade: Option<String>,
    /// The most dollars for all rows, earlier runs of the command included. The node needs a price
    #[arg(long, value_name = "X", value_parser = input::dollars)]
    budget_usd: Option<Usd>,
    /// The most tokens for all rows [default with neither flag: `[budget]` in the config]
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// Where to write the results [default: standard output]
    #[arg(long, short, visible_alias = "out", value_name = "FILE")]
    output: Option<PathBuf>,
    /// How to write them [default: by the output's extension, else like the input]
    #[arg(long)]
    format: Option<Format>,
    /// Print JSON: the results as JSON Lines, or with --output the batch's run
    #[arg(long)]
    json: bool,
    /// Discard the results of earlier runs, and pay for them again
    #[arg(long)]
    fresh: bool,
    /// Use the ghostswarm server at this address, with --api-key
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    sheet_options: SheetOptions,
    /// The column that names each row [default: `id`, else the row's number]
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,
}

impl Batch {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let mut job = self.job.as_deref().map(input::job).transpose()?.unwrap_or_default();
        let (sheet, rows) = self.read(&mut job).await?;
        let format = self.output_format(&sheet)?;
        if let Some(path) = &self.output {
            let inputs = self.job.as_deref().into_iter().chain([&*self.file]);
            input::check_output(path, "output", inputs)?;
        }
        if job.contains_key("budget") && self.budget() == Budget::default() {
            eprintln!("The job's `budget` is for each row. For all of them, give --budget-usd.");
        }
        job.extend(self.cascade.as_ref().map(|name| ("cascade".to_owned(), json!(name))));
        job.remove("wait");
        let body = json!({"job": job, "rows": rows});

        // A change of the tasks, the job, the models or the agents makes this a different batch.
        let models = self.url.is_none().then(|| resume_file::configured_models(&sources));
        let agents = self.url.is_none().then(|| named_agents(&sources, &body["job"]));
        let setup = json!([self.url, models, agents]).to_string();
        let (mut checkpoint, earlier) =
            Checkpoint::open(&data_dir, &[body.to_string().as_bytes(), setup.as_bytes()])?;
        let adopted = earlier.as_ref().map(|submission| &*submission.idempotency_key);
        let connection =
            Connection::open_for_batch(adopted, self.url.as_deref(), data_dir, &sources).await?;
        let result = async {
            let mut signals = Signals::listen()?;
            // If the batch starts within the grace period after a signal, `watch` sees the same
            // signal and pauses it.
            let run = tokio::select! {
                run = self.start(&connection, &body, &mut checkpoint, earlier) => run?,
                () = remote::signal_then_grace_period(Signals::listen()?) => bail!("stopped. {RESUME_HINT}"),
            };
            let remote = RemoteBatch { connection: &connection, id: run.id.clone() };
            let run = remote.watch(run, &mut signals).await.with_context(|| {
                format!("lost sight of batch {}, which the same command finds again", remote.id)
            })?;
            anyhow::Ok((run, remote.outcomes().await?))
        };
        let result = result.await;
        connection.close().await;
        let (run, ended) = result?;
        let outcomes = with_pending_rows(rows, ended);
        self.write(format, &sheet, &outcomes, &run)?;
        print_summary(&run, &sheet, &outcomes)
    }

    fn budget(&self) -> Budget {
        Budget { tokens: self.budget_tokens, usd: self.budget_usd, seconds: None }
    }

    /// Takes the template out of the job, and fills it in for each row.
    async fn read(
        &self,
        job: &mut Map<String, Value>,
    ) -> Result<(Sheet, Vec<BatchRow>), ConfigError> {
        let in_job = job.shift_remove("task");
        let given = self.task.as_deref().or(in_job.as_ref().and_then(Value::as_str));
        let template = Template::parse(given.unwrap_or("{{task}}")).ok_or(ConfigError(
            "the task names no column, so every row would get the same; write one in it like {{body}}".into(),
        ))?;
        let mapper = RowMapper { template, id_column: self.id_column.as_deref() };
        let refuse = |why: String| {
            let advice = if given.is_none() && why.contains("no column `task`") {
                "; say what to ask with --task, like \"Summarise: {{body}}\""
            } else {
                ""
            };
            ConfigError(printable(&format!("{}: {why}{advice}", self.file.display())))
        };
        let sheet = sheet::read(&input::read(&self.file)?, &self.sheet_options, &mapper)
            .await
            .map_err(refuse)?;
        let rows = mapper.fill(&sheet.rows).map_err(refuse)?;
        Ok((sheet, rows))
    }

    /// Resumes the batch that an earlier run of the command sent, or sends a new one.
    async fn start(
        &self,
        connection: &Connection,
        body: &Value,
        checkpoint: &mut Checkpoint,
        earlier: Option<Submission>,
    ) -> Result<RunView> {
        if let Some(submission) = earlier
            && let Some(run) = remote::find(connection, body, &submission).await?
        {
            if submission.run.is_none() {
                checkpoint.set(Some(&Submission { run: Some(run.id.clone()), ..submission }))?;
            }
            let remote = RemoteBatch { connection, id: run.id.clone() };
            let RowCounts { total, done, .. } = progress::counts(&run);
            match run.ended_at {
                None if self.fresh => remote.cancel().await?,
                Some(_) if self.fresh => {}
                Some(_) if done == total => {
                    eprintln!(
                        "These are the kept results of batch {}; --fresh starts over.",
                        run.id
                    );
                    return Ok(run);
                }
                _ => {
                    eprintln!("Going on with batch {}: {}.", run.id, progress::describe(&run));
                    // A limit that is not named again still holds.
                    let Budget { tokens, usd, seconds } = run.budget;
                    let (tokens, usd) = (self.budget_tokens.or(tokens), self.budget_usd.or(usd));
                    let total =
                        Some(Budget { tokens, usd, seconds }).filter(|total| *total != run.budget);
                    return remote.resume(total).await;
                }
            }
        }
        let submission = Submission::new(self.budget());
        checkpoint.set(Some(&submission))?;
        let run = remote::send(connection, body, &submission).await;
        match &run {
            Ok(run) => {
                checkpoint.set(Some(&Submission { run: Some(run.id.clone()), ..submission }))?;
                eprintln!("Started batch {}.", run.id);
            }
            // The server refused the batch, so it must not be sent again with this budget.
            Err(error) if error.is::<ConfigError>() => checkpoint.set(None)?,
            Err(_) => {}
        }
        run
    }

    fn output_format(&self, sheet: &Sheet) -> Result<Format, ConfigError> {
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let by_name = match &self.output {
            Some(_) => extension.and_then(|extension| Format::from_str(extension, true).ok()),
            None => self.json.then_some(Format::Jsonl),
        };
        let is_other_workbook = |extension: &str| {
            ["xls", "xlsm", "xlsb", "ods"].iter().any(|it| it.eq_ignore_ascii_case(extension))
        };
        match self.format.or(by_name) {
            None if extension.is_some_and(is_other_workbook) => {
                Err(ConfigError("the only workbook that can be written is .xlsx".into()))
            }
            Some(Format::Xlsx) if self.output.is_none() && io::stdout().is_terminal() => {
                Err(ConfigError("--format xlsx needs --output".into()))
            }
            format => Ok(format.unwrap_or(sheet.separator.map_or(Format::Jsonl, |_| Format::Csv))),
        }
    }

    fn write(
        &self,
        format: Format,
        sheet: &Sheet,
        outcomes: &[RowResult],
        run: &RunView,
    ) -> Result<()> {
        let mut text = Vec::new();
        output::write(&mut text, format, sheet, outcomes)?;
        let Some(path) = &self.output else {
            if io::stdout().is_terminal() {
                text = printable(&String::from_utf8_lossy(&text)).into();
            }
            return Ok(io::stdout().write_all(&text)?);
        };
        // Without a byte order mark, Excel takes UTF-8 for another encoding.
        let is_table = matches!(format, Format::Csv | Format::Tsv);
        let mark = if is_table && !text.is_ascii() { "\u{feff}" } else { "" };
        File::create(path)
            .and_then(|mut file| {
                file.write_all(mark.as_bytes()).and_then(|()| file.write_all(&text))
            })
            .with_context(|| {
                format!("cannot write {}; run it again with another --output", path.display())
            })?;
        if self.json {
            writeln!(io::stdout(), "{}", to_json(run))?;
        }
        Ok(())
    }
}

/// Returns the config's agents that a job names.
fn named_agents(sources: &ConfigSources, job: &Value) -> Value {
    let is_named =
        |name: &str| job["agents"].as_array().into_iter().flatten().any(|each| each == name);
    let agents = sources.load().map(|config| config.agents).unwrap_or_default();
    json!(agents.iter().filter(|agent| is_named(&agent.name)).collect::<Vec<_>>())
}

/// Returns a result for every row, with a pending one for each row that has not ended.
fn with_pending_rows(rows: Vec<BatchRow>, ended: Vec<RowResult>) -> Vec<RowResult> {
    let mut ended = ended.into_iter().peekable();
    let outcome = |BatchRow { id, .. }| {
        ended.next_if(|outcome| outcome.row_id == id).unwrap_or_else(|| RowResult::pending(id))
    };
    rows.into_iter().map(outcome).collect()
}

/// Prints the summary, and fails unless every row is done.
fn print_summary(run: &RunView, sheet: &Sheet, outcomes: &[RowResult]) -> Result<()> {
    eprintln!("{}.", progress::describe(run));
    match outcomes.iter().filter(|outcome| outcome.abstained == Some(true)).count() {
        0 => {}
        count => {
            eprintln!("The cascade abstained on {count} of them; check those marked `abstained`.")
        }
    }
    match outcomes.iter().filter(|outcome| outcome.is_split()).count() {
        0 => {}
        split => eprintln!(
            "The workers disagreed on {split} of them; check those of lowest `agreement`."
        ),
    }
    match outcomes.iter().filter(|outcome| outcome.has_one_valid_sample()).count() {
        0 => {}
        count => eprintln!("On {count} of them only one reply was valid; see `valid_samples`."),
    }
    let first_failure = || {
        let mut rows = sheet.rows.iter().zip(outcomes);
        rows.find_map(|(row, outcome)| Some((row.line, outcome.failure()?)))
    };
    let why = match (&run.error, run.ended_at) {
        (Some(error), Some(_)) => format!("{error}. {RESUME_HINT}"),
        (Some(error), None)
            if error.code == ErrorCode::BudgetExceeded
                && !error.message.starts_with("the key's") =>
        {
            format!(
                "{error}. With a larger --budget-usd or --budget-tokens, the same command goes on from here"
            )
        }
        (Some(error), None) => format!("{}. {RESUME_HINT}", error.message.trim_end_matches('.')),
        (None, None) => format!("stopped. {RESUME_HINT}"),
        (None, Some(_)) => match first_failure() {
            Some((line, why)) => format!(
                "the first row that failed is on line {line}: {}. The same command tries only the failed rows again",
                why.to_string().trim_end_matches('.')
            ),
            None => match outcomes.iter().filter(|outcome| outcome.is_unverified()).count() {
                0 => return Ok(()),
                rows => format!("on {rows} of them no candidate passed the check; see `status`"),
            },
        },
    };
    bail!(printable(&why))
}
