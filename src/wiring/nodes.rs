//! Turns the config's nodes into model clients. A reload reuses those whose settings are unchanged.

use std::sync::Arc;

use ghostswarm_protocol::{ConfigError, ports::ChatModel};
use ghostswarm_providers::HttpModel;
use ghostswarm_runs::llm::NodeSettings;

use super::speech::LocalSpeech;
use crate::config::{Config, Node};

/// Makes the client for a node. The server and `ghostswarm doctor` both get theirs here.
///
/// The client must depend on `node.endpoint` alone, because a reload keeps it while that is equal.
pub fn model_client(node: &Node) -> Arc<dyn ChatModel> {
    Arc::new(HttpModel::new(node.endpoint.clone()))
}

/// The models of the current config. They are kept so that a reload loses neither what a client has
/// learned about its server, nor a built-in model's loaded weights.
#[derive(Default)]
pub struct Nodes {
    clients: Vec<(Node, Arc<dyn ChatModel>)>,
    speech: LocalSpeech,
    #[cfg(feature = "builtin")]
    builtin: Option<Arc<ghostswarm_local_models::BuiltinModel>>,
}

impl Nodes {
    pub fn settings(&mut self, config: &Config) -> Result<Vec<NodeSettings>, ConfigError> {
        let mut nodes = if config.nodes.is_empty() {
            vec![self.builtin(config)?]
        } else {
            self.configured(config)
        };
        self.speech.add_to(&mut nodes, config);
        Ok(nodes)
    }

    fn configured(&mut self, config: &Config) -> Vec<NodeSettings> {
        self.clients = config
            .nodes
            .iter()
            .map(|node| (node.clone(), self.reused_or_new_client(node)))
            .collect();
        let settings =
            self.clients.iter().map(|(Node { name, table, endpoint }, client)| NodeSettings {
                name: name.as_str().into(),
                pool: table.pool,
                max_concurrent: table.max_concurrent.map(|count| count.0 as usize),
                context_tokens: table.context_tokens.map(|count| count.0.into()),
                max_output_tokens: table.max_output_tokens.map(|count| count.0.into()),
                model_name: endpoint.model.clone(),
                price: table.usd_per_million,
                tool_calls: table.tool_calls,
                media: table.media(),
                model: client.clone(),
            });
        settings.collect()
    }

    fn reused_or_new_client(&self, node: &Node) -> Arc<dyn ChatModel> {
        self.clients
            .iter()
            .find(|(old, _)| old.name == node.name && old.endpoint == node.endpoint)
            .map_or_else(|| model_client(node), |(_, client)| client.clone())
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
            max_output_tokens: Some(MAX_OUTPUT),
            model_name: Some(config.builtin.model.clone()),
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
