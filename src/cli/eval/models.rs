//! Tracks which models answer, so that one model's results are never taken for another's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ghostswarm_protocol::ConfigError;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::journal::{Entry, Journal};
use crate::{
    cli::{
        connection::{Connection, send_with_retries},
        resume_file,
    },
    config::ConfigSources,
};

#[derive(Deserialize)]
struct Status {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    name: String,
    pool: String,
    /// The model is unknown until the node is first used.
    model: Option<String>,
}

async fn nodes(connection: &Connection) -> Result<Vec<Node>> {
    let response =
        send_with_retries(connection, || connection.request(Method::GET, "/api/status")).await?;
    let status: Status = response.json().await.context("the server is not ghostswarm")?;
    Ok(status.nodes)
}

/// Describes the server's nodes and the models that the local config names. With a different
/// description, the same file is a different evaluation.
pub async fn setup(connection: &Connection, local: Option<&ConfigSources>) -> Result<String> {
    let served: Vec<_> =
        nodes(connection).await?.into_iter().map(|node| (node.name, node.pool)).collect();
    Ok(json!([served, local.and_then(resume_file::configured_models)]).to_string())
}

/// Records the models that are known by now, and fails if a node's model has changed since it was
/// recorded.
pub async fn check(connection: &Connection, journal: &mut Journal) -> Result<()> {
    let mut new = BTreeMap::new();
    for Node { name, model, .. } in nodes(connection).await? {
        match (journal.models.get(&name), model) {
            (Some(before), Some(now)) if *before != now => {
                return Err(ConfigError(format!(
                    "the kept results are of the model `{before}`, and node `{name}` now serves `{now}`; give --fresh to start over"
                ))
                .into());
            }
            (None, Some(now)) => drop(new.insert(name, now)),
            _ => {}
        }
    }
    if new.is_empty() { Ok(()) } else { journal.write(Entry::Models(new)) }
}
