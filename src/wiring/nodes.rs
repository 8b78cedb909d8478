//! Turns the config's nodes into model clients. A reload reuses those whose settings are unchanged.

use std::sync::Arc;

use ghostswarm_protocol::ConfigError;
use ghostswarm_providers::openai::OpenAi;
use ghostswarm_runs::llm::NodeSettings;

use super::speech::LocalSpeech;
use crate::config::{Config, Node};

#[derive(Default)]
pub struct Nodes {
    servers: Vec<(String, Arc<OpenAi>)>,
    speech: LocalSpeech,
    #[cfg(feature = "builtin")]
    builtin: Option<Arc<ghostswarm_local_models::BuiltinModel>>,
}

impl Nodes {
    pub fn settings(&mut self, config: &Config) -> Result<Vec<NodeSettings>, ConfigError> {
        let mut nodes = if config.nodes.is_empty() {
            vec![self.builtin(config)?]
        } else {
            self.servers(config)
        };
        self.speech.add_to(&mut nodes, config);
        Ok(nodes)
    }

    fn servers(&mut self, config: &Config) -> Vec<NodeSettings> {
        self.servers =
            config.nodes.iter().map(|node| (node.name.clone(), self.server(node))).collect();
        let settings =
            config.nodes.iter().zip(&self.servers).map(|(Node { name, table, .. }, (_, model))| {
                NodeSettings {
                    name: name.as_str().into(),
                    pool: table.pool,
                    max_concurrent: table.max_concurrent.map(|count| count.0 as usize),
                    context_tokens: table.context_tokens.map(|count| count.0.into()),
                    max_output_tokens: table.max_output_tokens.0.into(),
                    price: table.usd_per_million,
                    tool_calls: table.tool_calls,
                    media: table.media(),
                    model: model.clone(),
                }
            });
        settings.collect()
    }

    fn server(&self, node: &Node) -> Arc<OpenAi> {
        let same = self
            .servers
            .iter()
            .find(|(name, server)| *name == node.name && server.endpoint == node.endpoint);
        same.map_or_else(
            || Arc::new(OpenAi::new(node.endpoint.clone())),
            |(_, server)| server.clone(),
        )
    }

    #[cfg(feature = "builtin")]
    fn builtin(&mut self, config: &Config) -> Result<NodeSettings, ConfigError> {
        use ghostswarm_local_models::{BuiltinModel, MAX_OUTPUT};
        use ghostswarm_runs::llm::{PoolName, ToolCalls};

        self.builtin.take_if(|model| model.name != config.builtin.model);
        let model =
            self.builtin.get_or_insert_with(|| Arc::new(BuiltinModel::new(&config.builtin.model)));
        Ok(NodeSettings {
            name: "builtin".into(),
            pool: PoolName::Main,
            max_concurrent: Some(1),
            context_tokens: None,
            max_output_tokens: MAX_OUTPUT,
            price: Some(Default::default()),
            tool_calls: ToolCalls::Off,
            media: Default::default(),
            model: model.clone(),
        })
    }

    #[cfg(not(feature = "builtin"))]
    fn builtin(&mut self, config: &Config) -> Result<NodeSettings, ConfigError> {
        Err(ConfigError(format!(
            "no node is configured, and this build lacks the `builtin` feature that runs {}; give --upstream-url",
            config.builtin.model
        )))
    }
}
