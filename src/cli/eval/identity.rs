//! The name by which the same command finds its evaluation on the server again.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use ghostswarm_protocol::Eval;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cli::{
        connection::{Connection, send_with_retries},
        resume_file,
    },
    config::ConfigSources,
    data_dir::DataDir,
};

#[derive(Deserialize)]
struct Status {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    name: String,
    pool: String,
}

pub struct Identity {
    name: String,
    source: Vec<u8>,
    models: Option<Value>,
    /// An empty file, whose lock keeps a second command from the same evaluation.
    _lock: File,
}

impl Identity {
    /// `local` is the config of the server, unless the command was given its URL.
    pub fn lock(
        data_dir: &DataDir,
        file: &Path,
        content: &[u8],
        local: Option<&ConfigSources>,
    ) -> Result<Self> {
        // A file is identified by its path, so it keeps its budget when it is edited. Piped text is
        // identified by its content.
        let path = file.canonicalize().ok().filter(|path| path.is_file());
        let source = path.as_ref().map_or(content, |path| path.as_os_str().as_encoded_bytes());
        let models = local.and_then(resume_file::configured_models);
        let described = json!(models).to_string();
        let identity = [source, described.as_bytes()];
        let (_, _lock) = resume_file::open(data_dir, "batches", "eval", &identity)?;
        Ok(Self { name: resume_file::name(&identity), source: source.into(), models, _lock })
    }

    pub fn idempotency_key(&self) -> String {
        Eval::key_of_name(&self.name)
    }

    /// Adds the fields that tell the server which earlier results belong to this evaluation.
    pub async fn add_to(&self, request: &mut Value, connection: &Connection) -> Result<()> {
        let status = || connection.request(Method::GET, "/api/status");
        let response = send_with_retries(connection, status).await?;
        let status: Status = response.json().await.context("the server is not ghostswarm")?;
        let nodes: Vec<_> = status.nodes.iter().map(|node| (&node.name, &node.pool)).collect();
        let setup = json!([nodes, self.models]).to_string();
        request["journal"] = resume_file::name(&[&self.source, setup.as_bytes()]).into();
        request["name"] = self.name.as_str().into();

        // A node's `extra_body` can change its answers, and the server tells models only by name.
        let configured = self.models.iter().filter_map(|models| models[0].as_array()).flatten();
        let has_extra_body = |node: &&Value| node[1].as_object().is_some_and(|it| !it.is_empty());
        let tuned: Vec<_> = configured.filter(has_extra_body).collect();
        if !tuned.is_empty() {
            request["tag"] = resume_file::name(&[json!(tuned).to_string().as_bytes()]).into();
        }
        Ok(())
    }
}
