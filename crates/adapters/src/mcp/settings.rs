//! The settings of one MCP server.

use std::{collections::BTreeMap, time::Duration};

use ghostswarm_net::{Headers, Secret};
use reqwest::Url;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct McpSettings {
    pub name: String,
    pub transport: Transport,
    /// The time limit for one call, from when it is sent.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: Url, key: Option<Secret>, headers: Headers },
}
