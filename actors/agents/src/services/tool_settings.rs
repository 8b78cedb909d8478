//! The settings for tools, and for the agents that use them.

use std::{collections::HashSet, sync::Arc};

use ghostswarm_protocol::{
    NamedAgent,
    ports::{PageReader, SearchEngine, ToolServer},
};

#[derive(Clone)]
pub struct ToolSettings {
    pub max_steps: u32,
    /// The tools whose calls wait for a person's approval.
    pub approve: Vec<String>,
    pub disabled: Vec<String>,
    pub search: Option<Arc<dyn SearchEngine>>,
    pub pages: Arc<dyn PageReader>,
    pub servers: Vec<Arc<dyn ToolServer>>,
    pub agents: Vec<NamedAgent>,
    /// The names of the API keys whose workers get no memory tools.
    pub keys_without_memory: HashSet<String>,
}
