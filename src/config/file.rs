//! The config file's tables, with their defaults. `docs/reference/config.md` explains each key.

use std::time::Duration;

use ghostswarm_net::Secret;
use ghostswarm_protocol::{Budget, Job, KeyLimits, Modality, NamedAgent, Price, Tokens, Usd};
use ghostswarm_providers::BaseUrl;
use ghostswarm_runs::llm::{PoolName, ToolCalls};
use ghostswarm_server::telemetry::TracesTable;
use serde::Deserialize;
use toml::Spanned;

use super::{
    circadian::CircadianTable,
    cluster::ClusterTable,
    memory::MemoryTable,
    slack::SlackTable,
    speech::SpeechTable,
    tools::{Agent, McpTable, SandboxTable, SearchTable, ToolsTable, WebTable},
    values::{Count, Lifetime, Origin, Size, Span},
};

const MOST_TOKENS_OF_A_CALL: u32 = 100_000_000;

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
    pub keep_runs: Lifetime,
    pub drain: Span,
    pub cors_origins: Vec<Origin>,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8000,
            max_body: Size(16_000_000),
            max_runs: Count(10_000),
            keep_runs: Lifetime(None),
            drain: Span(Duration::from_secs(5)),
            cors_origins: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyTable {
    pub name: String,
    pub key: Option<Secret>,
    pub key_env: Option<String>,
    #[serde(default)]
    pub admin: bool,
    pub daily_tokens: Option<Tokens>,
    pub daily_usd: Option<Usd>,
    pub daily_time: Option<Span>,
    pub total_usd: Option<Usd>,
    pub requests_per_minute: Option<Count<1_000_000>>,
    #[serde(default)]
    pub require_user: bool,
    #[serde(default)]
    pub personal: bool,
    pub memory: Option<bool>,
}

impl KeyTable {
    pub fn limits(&self) -> KeyLimits {
        let Self { daily_tokens, daily_usd, daily_time, total_usd, .. } = *self;
        KeyLimits { daily_tokens, daily_usd, daily_time: daily_time.map(|span| span.0), total_usd }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeTable {
    pub name: Option<String>,
    pub pool: PoolName,
    pub url: Option<BaseUrl>,
    pub model: Option<String>,
    pub key: Option<Secret>,
    pub key_env: Option<String>,
    pub max_concurrent: Option<Count<100_000>>,
    pub context_tokens: Option<Count<MOST_TOKENS_OF_A_CALL>>,
    pub max_output_tokens: Count<MOST_TOKENS_OF_A_CALL>,
    pub tool_calls: ToolCalls,
    pub timeout: Span,
    pub first_token_timeout: Span,
    pub extra_body: serde_json::Map<String, serde_json::Value>,
    pub usd_per_million: Option<Price>,
    pub bills_dropped_calls: Option<bool>,
    pub vision: bool,
    pub only: Option<Modality>,
    pub usd_per_minute: Option<Usd>,
    pub usd_per_million_characters: Option<Usd>,
    pub usd_per_image: Option<Usd>,
}

impl Default for NodeTable {
    fn default() -> Self {
        Self {
            name: None,
            pool: PoolName::Main,
            url: None,
            model: None,
            key: None,
            key_env: None,
            max_concurrent: None,
            context_tokens: None,
            max_output_tokens: Count(8192),
            tool_calls: ToolCalls::Auto,
            timeout: Span(Duration::from_secs(120)),
            first_token_timeout: Span(Duration::from_secs(600)),
            extra_body: serde_json::Map::new(),
            usd_per_million: None,
            bills_dropped_calls: None,
            vision: false,
            only: None,
            usd_per_minute: None,
            usd_per_million_characters: None,
            usd_per_image: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunBudget {
    run_tokens: Tokens,
    run_usd: Option<Usd>,
    run_time: Option<Span>,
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
            seconds: table.run_time.map(|span| span.0.as_secs_f64()),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Swarm {
    pub workers: Count<100_000, 0>,
    pub samples: Count<{ Job::MOST_SAMPLES }>,
    pub chat_time: Span,
}

impl Default for Swarm {
    fn default() -> Self {
        Self { workers: Count(32), samples: Count(40), chat_time: Span(Duration::from_secs(300)) }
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
