//! Logs on standard error, as text or JSON.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

/// The crates whose warnings a command does not log, because it reports its run's errors itself.
const ACTOR_CRATES: [&str; 5] = [
    "ghostswarm_agents",
    "ghostswarm_memory",
    "ghostswarm_protocol",
    "ghostswarm_runs",
    "ghostswarm_store",
];

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(level: Option<LogLevel>, format: LogFormat, is_server: bool) {
    let level = level.map(|level| match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    });
    // Other projects' crates are silent at every level, because what they log of a request could
    // hold its key.
    let (binary, actors) =
        if is_server { (Level::INFO, Level::INFO) } else { (Level::WARN, Level::ERROR) };
    let targets = Targets::new()
        .with_target("ghostswarm", level.unwrap_or(binary))
        .with_targets(ACTOR_CRATES.map(|name| (name, level.unwrap_or(actors))));
    let layer = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let layer = match format {
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text if is_server => layer.with_ansi(colour).boxed(),
        LogFormat::Text => layer.with_ansi(colour).without_time().with_level(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(targets).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}
