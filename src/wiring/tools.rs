//! Turns the config into the tools' settings, and starts the MCP servers. A reload reuses the
//! servers whose settings are unchanged.

use std::sync::Arc;

use futures_util::future::join_all;
use ghostswarm_adapters::{
    mcp::{McpServer, McpSettings},
    web::Fetcher,
};
use ghostswarm_agents::tools::ToolSettings;
use ghostswarm_protocol::ConfigError;

use crate::config::Config;

#[derive(Default)]
pub struct ToolProviders {
    servers: Vec<Arc<McpServer>>,
}

impl ToolProviders {
    pub fn settings(&mut self, config: &Config) -> Result<ToolSettings, ConfigError> {
        let search = config
            .search
            .as_ref()
            .map(|search| search.engine())
            .transpose()
            .map_err(ConfigError)?;
        self.servers = config.mcp_servers.iter().map(|settings| self.server(settings)).collect();
        let without_memory = config.keys.iter().filter(|key| key.table.memory == Some(false));
        Ok(ToolSettings {
            max_steps: config.agent.max_steps.0,
            approve: config.tools.approve.clone(),
            disabled: config.tools.disabled.clone(),
            search: search.map(|search| Arc::new(search) as _),
            pages: Arc::new(Fetcher::new(config.web.allow_hosts.clone())),
            servers: self.servers.iter().map(|server| server.clone() as _).collect(),
            agents: config.agents.clone(),
            keys_without_memory: without_memory.map(|key| key.table.name.clone()).collect(),
        })
    }

    pub async fn shut_down(&self) {
        join_all(self.servers.iter().map(|server| server.shut_down())).await;
    }

    fn server(&self, settings: &McpSettings) -> Arc<McpServer> {
        let same = self.servers.iter().find(|server| server.settings == *settings);
        same.cloned().unwrap_or_else(|| McpServer::start(settings.clone()))
    }
}
