//! Turns the config into the runtime's settings.

use std::sync::Arc;

use anyhow::Result;
use ghostswarm_adapters::web::Webhooks;
use ghostswarm_agents::{
    circadian::CircadianSettings, runtime::Settings, schedules::ScheduleSettings,
};
use ghostswarm_runs::run::RunSettings;

use super::{memory::Embedders, nodes::Nodes, tools::ToolProviders};
use crate::config::{ADMIN, Config, Key};

/// Owns the models and MCP servers that the config names, so that a reload can reuse those whose
/// settings have not changed.
#[derive(Default)]
pub struct Wiring {
    nodes: Nodes,
    embedders: Embedders,
    tools: ToolProviders,
}

impl Wiring {
    pub fn settings(&mut self, config: &Config) -> Result<Settings> {
        let keys =
            config.keys.iter().map(|key| (key.table.name.as_str().into(), key.table.limits()));
        // `admin` exists even without a `[[keys]]` table, and then has no limits.
        let keys = [(ADMIN.into(), Default::default())].into_iter().chain(keys).collect();
        let runs = RunSettings {
            max_runs: config.server.max_runs.0 as usize,
            budget: config.budget,
            keys,
        };
        let has_memory = |key: &Key| {
            (
                key.table.name.as_str().into(),
                config.memory.enabled && key.table.memory != Some(false),
            )
        };
        let schedules = ScheduleSettings {
            per_owner: config.schedules.per_owner.0 as usize,
            keys: [(ADMIN.into(), config.memory.enabled)]
                .into_iter()
                .chain(config.keys.iter().map(has_memory))
                .collect(),
        };
        let memory_keys = schedules
            .keys
            .iter()
            .filter(|(_, has_memory)| **has_memory)
            .map(|(key, _)| key.clone());
        Ok(Settings {
            circadian: CircadianSettings {
                keys: memory_keys.collect(),
                ..config.circadian.clone()
            },
            schedules,
            webhooks: Arc::new(Webhooks::new(&config.web.allow_hosts)),
            runs,
            nodes: self.nodes.settings(config)?,
            workers: config.swarm.workers.0 as usize,
            sandbox: config.sandbox.clone(),
            memory: self.embedders.settings(config),
            tools: self.tools.settings(config)?,
        })
    }

    /// Stops the MCP servers, and waits for their processes to end.
    pub async fn shut_down(&self) {
        self.tools.shut_down().await;
    }
}
