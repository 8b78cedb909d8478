//! What the config says of tools, and of who uses them.

use std::{collections::HashSet, sync::Arc};

use ghostswarm_protocol::{
    NamedAgent,
    ports::{PageReader, SearchEngine, ToolServer},
};

#[derive(Clone)]
pub struct ToolSettings {
    pub max_steps: u32,
    /// Tools whose calls wait for a person.
    pub approve: Vec<String>,
    pub disabled: Vec<String>,
    pub search: Option<Arc<dyn SearchEngine>>,
    pub pages: Arc<dyn PageReader>,
    pub servers: Vec<Arc<dyn ToolServer>>,
    pub agents: Vec<NamedAgent>,
    /// The names of the keys whose workers get no tool of memory.
    pub keys_without_memory: HashSet<String>,
}
