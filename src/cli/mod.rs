//! The command line. Results go to standard output; progress and logs to standard error.

mod ask;
mod backup;
mod batch;
mod chat;
mod completions;
mod config_watcher;
mod connection;
mod doctor;
pub mod eval;
mod fit;
mod follow;
mod goal;
mod input;
mod keyboard;
mod local_files;
mod logging;
mod markup;
mod reply;
mod resume_file;
mod serve;
mod sheet;
mod signals;
mod tally;
mod terminal;
mod worker;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use ghostswarm_net::Secret;
use ghostswarm_protocol::ConfigError;

use self::logging::{LogFormat, LogLevel};
use crate::{config::ConfigSources, data_dir::DataDir};

const AFTER_HELP: &str = "\
Examples:
  ghostswarm ask --swarm vote --samples 5 \"What is the capital of France?\"
  ghostswarm chat
  ghostswarm serve --model ollama/qwen3
  ghostswarm batch tickets.csv --job job.json --budget-usd 20 --output results.csv
  ghostswarm eval tasks.csv --swarm vote --budget-tokens 500000
  ghostswarm goal \"Make the tests pass\" --files app.py test.py --check \"python test.py\"
  ghostswarm doctor

A flag beats its variable, which beats the config file.
Exit status: 0 done, 1 failed, 2 wrong usage or config.";

/// An agent and a swarm in front of any OpenAI-compatible model, durable and within budget.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    ///
    /// Saving the config file, or SIGHUP, applies it. SIGTERM lets calls in flight end, and leaves
    /// unfinished jobs to resume at the next start.
    Serve(serve::Serve),
    /// Get one answer, from an agent or a swarm
    ///
    /// Uses the server that holds the data folder if one is running, and otherwise a runtime of
    /// its own. With no model server configured, a small built-in model answers.
    Ask(ask::Ask),
    /// Hold a conversation in the terminal
    ///
    /// Ctrl-C stops a reply, Ctrl-D leaves, and /help lists the commands. From a pipe, each line
    /// is one message.
    Chat(chat::Chat),
    /// Run one swarm job for each row of a file, under one budget
    ///
    /// Writes each row with its answer, and how far the workers agreed. After Ctrl-C, a crash or
    /// a spent budget, the same command goes on where it stopped.
    Batch(batch::Batch),
    /// Find out whether a swarm is worth its tokens, on tasks of your own
    ///
    /// Runs each task under one answer and under each strategy, and prints accuracy, cost and a
    /// recommendation. Results are kept, so the same command goes on where it stopped.
    Eval(eval::Eval),
    /// Learn from labelled tasks which models to ask, and when to leave a task to a person
    ///
    /// Shows the projected cost, asks each model each task, and reports on tasks that the fit did
    /// not see. Answers are kept, so fitting again makes no new call. `ask` and `batch` use the
    /// result with --cascade.
    Fit(fit::Fit),
    /// Hand an agent a goal, and watch it work until the result is checked or it has to stop
    ///
    /// The result goes to standard output; the steps and a summary go to standard error. Ctrl-C
    /// cancels the run.
    Goal(goal::Goal),
    /// Do a server's swarm work, from the NATS in `[cluster]`
    ///
    /// Runs `swarm.workers` workers, with this config's nodes and sandbox. It opens a port, for
    /// /health and /metrics, only if given --port. SIGTERM lets calls in flight end, and hands the rest back.
    Worker(worker::Worker),
    /// Check the config, the data folder, Docker, NATS, each node and each MCP server, and say how
    /// to fix problems
    ///
    /// Makes one short call to each configured node.
    Doctor(doctor::Doctor),
    /// Write the whole data folder to one file, whether or not a server is running on it
    ///
    /// The file holds keys and every user's data, so only its owner can read it. It appears whole
    /// or not at all.
    Backup(backup::Backup),
    /// Fill an empty data folder from a backup
    ///
    /// Checks all of the backup first. Runs that were unfinished in it resume at the next start.
    Restore(backup::Restore),
    /// Print a script that completes these commands in a shell
    Completions(completions::Completions),
}

#[derive(Args)]
#[command(next_help_heading = "Settings")]
struct Options {
    /// The config file [default: ghostswarm.toml in the data folder]
    #[arg(long, global = true, env = "GHOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where runs and keys are kept [default: the platform's data folder]
    #[arg(long, global = true, env = "GHOST_HOME", value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// The address that the server listens on [default: 127.0.0.1]
    #[arg(long, global = true, env = "GHOST_HOST")]
    host: Option<String>,
    /// The port that the server listens on; 0 picks a free one [default: 8000]
    #[arg(long, global = true, env = "GHOST_PORT")]
    port: Option<u16>,
    /// A model server, as the one node of pool `main`. Its key goes in GHOST_UPSTREAM_KEY
    #[arg(
        long,
        global = true,
        env = "GHOST_UPSTREAM_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    upstream_url: Option<String>,
    /// PROVIDER/MODEL, such as anthropic/claude-sonnet-4-5, or the model to ask --upstream-url for
    #[arg(long, global = true, env = "GHOST_MODEL", value_name = "NAME")]
    model: Option<String>,
    /// For `serve`, the key named `admin`; for other commands, the key to use
    #[arg(long, global = true, env = "GHOST_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
    /// How much to log. `debug` may quote prompts [default: info for `serve` and `worker`, else warn]
    #[arg(long, global = true, env = "GHOST_LOG", value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    /// How to write logs
    #[arg(
        long,
        global = true,
        env = "GHOST_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
}

impl Options {
    /// Finds the data folder and the config's sources. An empty variable counts as unset.
    fn resolve(self) -> Result<(DataDir, ConfigSources), ConfigError> {
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let platform = || {
            directories::ProjectDirs::from("", "", "ghostswarm")
                .map(|folders| folders.data_local_dir().to_owned())
        };
        let folder = self
            .data_dir
            .or_else(platform)
            .ok_or(ConfigError("this user has no data folder; give --data-dir".into()))?;
        let api_key = given(self.api_key)
            .map(|key| Secret::new(&key))
            .transpose()
            .map_err(|why| ConfigError(format!("--api-key: {why}")))?;
        let sources = ConfigSources {
            file_required: self.config.is_some(),
            file: self.config.unwrap_or_else(|| folder.join("ghostswarm.toml")),
            host: given(self.host),
            port: self.port,
            upstream_url: given(self.upstream_url),
            model: given(self.model),
            api_key,
        };
        Ok((DataDir(folder), sources))
    }
}

pub fn run() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let is_server = matches!(command, Command::Serve(_) | Command::Worker(_));
    logging::start(options.log_level, options.log_format, is_server);
    match actix::System::new().block_on(dispatch(command, options)) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", terminal::printable(&format!("{error:#}")));
            ExitCode::from(if error.is::<ConfigError>() { 2 } else { 1 })
        }
    }
}

async fn dispatch(command: Command, options: Options) -> Result<ExitCode> {
    let (data_dir, sources) = options.resolve()?;
    match command {
        Command::Serve(serve) => serve.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Ask(ask) => ask.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Chat(chat) => chat.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Completions(script) => script.print(Cli::command()).map(|()| ExitCode::SUCCESS),
        Command::Batch(batch) => batch.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Eval(eval) => eval.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Fit(fit) => fit.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Goal(goal) => goal.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Worker(worker) => worker.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Doctor(doctor) => doctor.run(data_dir, sources).await,
        Command::Backup(backup) => backup.run(data_dir, sources).await.map(|()| ExitCode::SUCCESS),
        Command::Restore(restore) => restore.run(data_dir).await.map(|()| ExitCode::SUCCESS),
    }
}
