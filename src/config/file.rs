//! The config file's tables, with their defaults. `docs/reference/config.md` explains each key.

use std::time::Duration;

use ghostswarm_protocol::{Budget, Job, NamedAgent, Tokens, Usd};
use ghostswarm_server::telemetry::TracesTable;
use serde::Deserialize;
use toml::Spanned;

use super::{
    circadian::CircadianTable,
    cluster::ClusterTable,
    keys::KeyTable,
    memory::MemoryTable,
    nodes::NodeTable,
    slack::SlackTable,
    speech::SpeechTable,
    tools::{Agent, McpTable, SandboxTable, SearchTable, ToolsTable, WebTable},
    values::{Count, Origin, PositiveDuration, PublicUrl, Retention, Size},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub server: Server,
    pub keys: Vec<Spanned<KeyTable>>,
    pub nodes: Vec<Spanned<NodeTable>>,
    pub agents: Vec<Spanned<NamedAgent>>,
    pub budget: RunBudget,
    pub swarm: Option<Spanned<Swarm>>,
    pub cluster: Option<Spanned<ClusterTable>>,
    pub slack: Option<Spanned<SlackTable>>,
    pub circadian: Option<Spanned<CircadianTable>>,
    pub schedules: SchedulesTable,
    pub builtin: Builtin,
    pub agent: Agent,
    pub memory: Option<Spanned<MemoryTable>>,
    pub sandbox: Option<Spanned<SandboxTable>>,
    pub tools: Option<Spanned<ToolsTable>>,
    pub search: Option<Spanned<SearchTable>>,
    pub web: Option<Spanned<WebTable>>,
    #[serde(default)]
    pub speech: SpeechTable,
    pub traces: Option<TracesTable>,
    pub mcp_servers: Vec<Spanned<McpTable>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub max_body: Size,
    pub max_runs: Count<10_000_000>,
    pub keep_runs: Retention,
    pub drain: PositiveDuration,
    pub cors_origins: Vec<Origin>,
    pub public_url: Option<PublicUrl>,
    pub link_lifetime: PositiveDuration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8000,
            max_body: Size(16_000_000),
            max_runs: Count(10_000),
            keep_runs: Retention(None),
            drain: PositiveDuration(Duration::from_secs(5)),
            cors_origins: Vec::new(),
            public_url: None,
            link_lifetime: PositiveDuration(Duration::from_secs(3600)),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunBudget {
    run_tokens: Tokens,
    run_usd: Option<Usd>,
    run_time: Option<PositiveDuration>,
}

impl Default for RunBudget {
    fn default() -> Self {
        Self { run_tokens: 2_000_000, run_usd: None, run_time: None }
    }
}

impl From<RunBudget> for Budget {
    fn from(table: RunBudget) -> Self {
        Self {
            tokens: Some(table.run_tokens),
            usd: table.run_usd,
            seconds: table.run_time.map(|duration| duration.0.as_secs_f64()),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Swarm {
    pub workers: Count<100_000, 0>,
    pub samples: Count<{ Job::MAX_SAMPLES }>,
    pub chat_time: PositiveDuration,
}

impl Default for Swarm {
    fn default() -> Self {
        Self {
            workers: Count(32),
            samples: Count(40),
            chat_time: PositiveDuration(Duration::from_secs(300)),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulesTable {
    pub per_owner: Count<100_000>,
}

impl Default for SchedulesTable {
    fn default() -> Self {
        Self { per_owner: Count(50) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Builtin {
    pub model: String,
    pub embedder: Option<String>,
}

impl Default for Builtin {
    fn default() -> Self {
        Self { model: "HuggingFaceTB/SmolLM2-135M-Instruct".into(), embedder: None }
    }
}
