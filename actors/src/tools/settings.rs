//! What the config says of tools.

use std::sync::Arc;

use crate::ports::{PageReader, SearchEngine, ToolServer};

#[derive(Clone)]
pub struct ToolSettings {
    pub max_steps: u32,
    /// Tools whose calls wait for a person.
    pub approve: Vec<String>,
    pub disabled: Vec<String>,
    pub search: Option<Arc<dyn SearchEngine>>,
    pub pages: Arc<dyn PageReader>,
    pub servers: Vec<Arc<dyn ToolServer>>,
}
