//! The tables about tools: `[agent]`, `[sandbox]`, `[tools]`, `[search]`, `[web]` and
//! `[[mcp_servers]]`.

use std::{collections::BTreeMap, time::Duration};

use ghostswarm_adapters::{
    mcp::{McpSettings, Transport},
    web::{Provider, Search, guard::AllowedHost},
};
use ghostswarm_agents::tools::is_built_in;
use ghostswarm_net::{Headers, Secret, web_url};
use ghostswarm_protocol::Verify;
use ghostswarm_runs::sandbox::SandboxSettings;
use serde::Deserialize;

use super::{
    secrets::resolve_secret,
    values::{Count, PositiveDuration, Size},
};

/// The smallest memory limit that is accepted. A container cannot start Python in less.
const MIN_MEMORY: u64 = 16_000_000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub max_steps: Count<10_000>,
    pub verify: Verify,
}

impl Default for Agent {
    fn default() -> Self {
        Self { max_steps: Count(40), verify: Verify::Off }
    }
}

/// The table `[sandbox]`. A missing key takes its value from `SandboxSettings::default`.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SandboxTable {
    enabled: Option<bool>,
    image: Option<String>,
    warm: Option<u16>,
    max_containers: Option<Count<10_000>>,
    timeout: Option<PositiveDuration>,
    memory: Option<Size>,
    network: Option<bool>,
    cpus: Option<f64>,
    processes: Option<Count<100_000>>,
    workspace: Option<Size>,
    idle_after: Option<PositiveDuration>,
}

impl SandboxTable {
    pub fn settings(self) -> Result<SandboxSettings, String> {
        let default = SandboxSettings::default();
        let settings = SandboxSettings {
            enabled: self.enabled.unwrap_or(default.enabled),
            image: self.image.unwrap_or(default.image),
            warm: self.warm.map_or(default.warm, Into::into),
            max_containers: self
                .max_containers
                .map_or(default.max_containers, |count| count.0 as usize),
            timeout: self.timeout.map_or(default.timeout, |duration| duration.0),
            memory: self.memory.map_or(default.memory, |size| size.0 as u64),
            network: self.network.unwrap_or(default.network),
            cpus: self.cpus.unwrap_or(default.cpus),
            processes: self.processes.map_or(default.processes, |count| count.0),
            workspace_bytes: self.workspace.map_or(default.workspace_bytes, |size| size.0 as u64),
            idle_after: self.idle_after.map_or(default.idle_after, |duration| duration.0),
            ..default
        };
        let checks = [
            (!(0.01..=1024.0).contains(&settings.cpus), "`sandbox.cpus` must be from 0.01 to 1024"),
            (settings.memory < MIN_MEMORY, "`sandbox.memory` must be at least \"16MB\""),
            (
                settings.image.is_empty() || settings.image.contains(char::is_whitespace),
                "`sandbox.image` must be the name of an image",
            ),
        ];
        checks
            .into_iter()
            .find(|(is_invalid, _)| *is_invalid)
            .map_or(Ok(settings), |(_, why)| Err(why.into()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolsTable {
    pub approve: Vec<String>,
    pub disabled: Vec<String>,
}

impl ToolsTable {
    /// Refuses unknown tool names, because a misspelt name would silently leave a tool unguarded.
    pub fn checked(self, servers: &[McpSettings]) -> Result<Self, String> {
        for name in self.approve.iter().chain(&self.disabled).filter(|name| *name != "*") {
            check_tool(name, servers).map_err(|why| format!("in `tools`: {why}"))?;
        }
        Ok(self)
    }
}

/// Checks that a tool exists. An MCP server's tools are not known until it runs, so for those only
/// the server's name is checked.
pub fn check_tool(name: &str, servers: &[McpSettings]) -> Result<(), String> {
    let belongs_to = |server: &McpSettings| {
        name.strip_prefix(&server.name).is_some_and(|rest| rest.starts_with("__"))
    };
    if is_built_in(name) || servers.iter().any(belongs_to) {
        return Ok(());
    }
    Err(format!("there is no tool `{name}`. Write an MCP server's as SERVER__TOOL or SERVER__*"))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchTable {
    provider: Provider,
    url: Option<String>,
    key: Option<Secret>,
    key_env: Option<String>,
}

impl SearchTable {
    pub fn engine(&self) -> Result<Search, String> {
        let url = self
            .url
            .as_deref()
            .map(|url| web_url(url).ok_or("the search `url` must start with http:// or https://"))
            .transpose()?;
        Search::new(self.provider, url, resolve_secret(self.key.clone(), self.key_env.as_deref())?)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebTable {
    pub allow_hosts: Vec<String>,
}

impl WebTable {
    pub fn checked(self) -> Result<Self, String> {
        self.allow_hosts
            .iter()
            .try_for_each(|host| AllowedHost::parse(host).map(drop))
            .map(|()| self)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpTable {
    name: String,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    url: Option<String>,
    key: Option<Secret>,
    key_env: Option<String>,
    #[serde(default)]
    headers: Headers,
    timeout: Option<PositiveDuration>,
}

impl McpTable {
    pub fn settings(self, earlier: &[McpSettings]) -> Result<McpSettings, String> {
        let Self { name, command, args, env, url, key, key_env, headers, timeout } = self;
        if !(1..=24).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(
                "an MCP server's `name` must have 1 to 24 letters, digits, `-` or `_`".into()
            );
        }
        if earlier.iter().any(|server| server.name == name) {
            return Err(format!("two MCP servers are named `{name}`"));
        }
        let transport = match (command, url, resolve_secret(key, key_env.as_deref())?) {
            (Some(command), None, None) if headers.map().is_empty() => {
                Transport::Stdio { command, args, env }
            }
            (None, Some(url), key) if args.is_empty() && env.is_empty() => {
                Transport::Http { url: web_url(&url).ok_or("an MCP server's `url` must start with http:// or https://")?, key, headers }
            }
            _ => return Err("an MCP server needs either `command` (with `args` and `env`) or `url` (with `key` or `key_env`, and `headers`)".into()),
        };
        Ok(McpSettings {
            name,
            transport,
            timeout: timeout.map_or(Duration::from_secs(120), |duration| duration.0),
        })
    }
}
