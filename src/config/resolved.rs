//! The whole config, after its tables have been checked against each other.

use ghostswarm_adapters::mcp::McpSettings;
use ghostswarm_agents::circadian::CircadianSettings;
use ghostswarm_net::{Secret, header_name};
use ghostswarm_protocol::{Budget, NamedAgent};
use ghostswarm_providers::{Endpoint, reserved_field};
use ghostswarm_runs::{llm::PoolName, sandbox::SandboxSettings};
use ghostswarm_server::{slack::SlackSettings, telemetry::TracesTable};

use super::{
    cluster::ClusterSettings,
    file::{Builtin, SchedulesTable, Server, Swarm},
    keys::{ADMIN, Key, KeyTable},
    memory::MemoryTable,
    nodes::{Node, NodeTable},
    secrets::resolve_secret,
    speech::SpeechTable,
    tools::{Agent, SearchTable, ToolsTable, WebTable, check_tool},
};

#[derive(Clone, Debug)]
pub struct Config {
    pub server: Server,
    pub keys: Vec<Key>,
    /// Whether the key `admin` is personal, wherever its value comes from.
    pub personal_admin: bool,
    pub nodes: Vec<Node>,
    pub agents: Vec<NamedAgent>,
    pub budget: Budget,
    pub swarm: Swarm,
    pub cluster: Option<ClusterSettings>,
    pub slack: Option<SlackSettings>,
    pub circadian: CircadianSettings,
    pub schedules: SchedulesTable,
    pub builtin: Builtin,
    pub agent: Agent,
    pub memory: MemoryTable,
    pub sandbox: SandboxSettings,
    pub tools: ToolsTable,
    pub search: Option<SearchTable>,
    pub web: WebTable,
    pub speech: SpeechTable,
    pub traces: Option<TracesTable>,
    pub mcp_servers: Vec<McpSettings>,
}

impl Config {
    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.table.name == name)
    }

    pub(super) fn add_key(
        &mut self,
        mut table: KeyTable,
        admin_secret: Option<&Secret>,
    ) -> Result<(), String> {
        let name = table.name.clone();
        check_name(&name)?;
        let secret = match admin_secret.filter(|_| name == ADMIN) {
            Some(secret) => {
                table.admin = true;
                secret.clone()
            }
            None => resolve_secret(table.key.take(), table.key_env.as_deref())?
                .ok_or(format!("key `{name}` needs `key` or `key_env`"))?,
        };
        if self.key(&name).is_some() {
            return Err(format!("two keys are named `{name}`"));
        }
        if let Some(duplicate) = self.keys.iter().find(|key| key.secret == secret) {
            return Err(format!(
                "keys `{}` and `{name}` have the same value",
                duplicate.table.name
            ));
        }
        self.keys.push(Key { secret, table });
        Ok(())
    }

    pub(super) fn add_node(&mut self, mut table: NodeTable) -> Result<(), String> {
        let url = table.url.take().ok_or("a node needs a `url`")?;
        let taken = |name: &str| self.nodes.iter().any(|node| node.name == name);
        let name = match table.name.take() {
            Some(name) if taken(&name) => return Err(format!("two nodes are named `{name}`")),
            Some(name) => check_name(&name).map(|()| name)?,
            None if taken(&url.address()) => format!("{}#{}", url.address(), self.nodes.len() + 1),
            None => url.address(),
        };
        if let Some(field) = reserved_field(&table.extra_body) {
            return Err(format!(
                "`extra_body` may not set `{field}`, which ghostswarm sets itself; see `model` and `max_output_tokens`"
            ));
        }
        table.check_media()?;
        let embeds = |table: &NodeTable| table.pool == PoolName::Embedding;
        if embeds(&table)
            && self
                .nodes
                .iter()
                .any(|node| embeds(&node.table) && node.endpoint.model != table.model)
        {
            return Err("all nodes of pool `embedding` must name the same `model`, since vectors of two cannot be compared".into());
        }
        let key_header = table.key_header.as_deref().map(header_name).transpose();
        let endpoint = Endpoint {
            api: table.api.unwrap_or_else(|| url.usual_api()),
            url,
            key_header: key_header.map_err(|why| format!("`key_header`: {why}"))?,
            headers: std::mem::take(&mut table.headers),
            model: table.model.take(),
            key: resolve_secret(table.key.take(), table.key_env.as_deref())?,
            timeout: table.timeout.0,
            first_token_timeout: table.first_token_timeout.0,
            extra_body: std::mem::take(&mut table.extra_body),
            bills_dropped_calls: table.bills_dropped_calls,
        };
        self.nodes.push(Node { name, endpoint, table });
        Ok(())
    }

    /// Replaces `[cluster]` with that of the `running` config, because a reload cannot change it.
    pub fn keep_cluster(&mut self, running: &Self) -> anyhow::Result<()> {
        if running.cluster != self.cluster {
            if running.cluster.is_none() && self.swarm.workers.0 == 0 {
                anyhow::bail!(
                    "`swarm.workers = 0` needs [cluster], which takes effect at the next start"
                );
            }
            tracing::warn!("changes to [cluster] take effect at the next start");
            self.cluster.clone_from(&running.cluster);
        }
        Ok(())
    }

    /// Adds an agent. Call this after the nodes and the MCP servers that it may name have been
    /// added.
    pub(super) fn add_agent(&mut self, agent: NamedAgent) -> Result<(), String> {
        agent.validate()?;
        let NamedAgent { name, node, tools, .. } = &agent;
        if self.agents.iter().any(|other| other.name == *name) {
            return Err(format!("two agents are named `{name}`"));
        }
        let nodes = self.nodes.iter().filter(|node| node.table.pool != PoolName::Embedding);
        let nodes = nodes.filter(|node| !node.table.pool.is_media());
        let nodes: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
        if let Some(node) = node.as_deref().filter(|node| !nodes.contains(node)) {
            let known = match nodes[..] {
                [] => "there is none in the file, or --upstream-url has replaced them".into(),
                _ => format!("the nodes that can chat are: {}", nodes.join(", ")),
            };
            return Err(format!("agent `{name}` names the unknown node `{node}`; {known}"));
        }
        for tool in tools.iter().flatten() {
            check_tool(tool, &self.mcp_servers).map_err(|why| format!("agent `{name}`: {why}"))?;
        }
        self.agents.push(agent);
        Ok(())
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if (1..=100).contains(&name.chars().count()) && !name.contains(char::is_control) {
        Ok(())
    } else {
        Err("a `name` must have 1 to 100 printable characters".into())
    }
}
