//! Which models answer, so that one's results are never taken for another's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ghostswarm_protocol::ConfigError;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::journal::{Entry, Journal};
use crate::{
    cli::{
        connection::{Connection, patiently},
        kept,
    },
    config::Sources,
};

#[derive(Deserialize)]
struct Status {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    name: String,
    pool: String,
    /// Unknown until the node is first used.
    model: Option<String>,
}

async fn nodes(connection: &Connection) -> Result<Vec<Node>> {
    let response = patiently(connection, || connection.request(Method::GET, "/api/status")).await?;
    let status: Status = response.json().await.context("the server is not ghostswarm")?;
    Ok(status.nodes)
}

/// The nodes, and what the config on this machine says of their models. With another setup, the
/// same file is another evaluation.
pub async fn setup(connection: &Connection, local: Option<&Sources>) -> Result<String> {
    let served: Vec<_> =
        nodes(connection).await?.into_iter().map(|node| (node.name, node.pool)).collect();
    Ok(json!([served, local.and_then(kept::configured_models)]).to_string())
}

/// Notes the models that are known by now, and refuses one that has changed under the same setup.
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
