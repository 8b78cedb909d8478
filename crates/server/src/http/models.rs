//! The names that a client may give as `model`, and the routes that list them.

use std::collections::HashSet;

use actix_web::{
    http::StatusCode,
    web::{Data, Json, Path},
};
use ghostswarm_protocol::{NamedAgent, StrategyName, excerpt};
use ghostswarm_runs::llm::{PoolName, ServedModel};
use ghostswarm_store::cascades;
use serde::Serialize;
use utoipa::ToSchema;

use super::{caller::Caller, error::ApiError};
use crate::state::State;

pub const AGENT_MODEL: &str = "ghost";
pub const SWARM_MODEL: &str = "ghost-swarm";
const CASCADE_PREFIX: &str = "ghost-cascade:";

pub fn model_name(requested: Option<String>) -> String {
    requested.filter(|model| !model.is_empty()).unwrap_or_else(|| AGENT_MODEL.into())
}

/// What a model name selects.
pub enum ModelKind<'a> {
    Agent,
    Swarm(StrategyName),
    /// The name of a cascade, which may not exist.
    Cascade(String),
    Named(&'a NamedAgent),
    Plain(PlainModel),
}

/// The model of one or more nodes.
pub struct PlainModel {
    /// The model's own name, or its node's if the server has not told it yet.
    pub name: String,
    pub nodes: Vec<String>,
    /// The node that the client named.
    pub preferred_node: Option<String>,
    /// The name by which a call reaches the model's nodes.
    pub route: String,
}

fn own_models(agents: &[NamedAgent]) -> impl Iterator<Item = (String, ModelKind<'_>)> {
    let strategies = StrategyName::selectable().into_iter().map(|strategy| {
        (format!("{SWARM_MODEL}:{}", strategy.as_str()), ModelKind::Swarm(strategy))
    });
    let named = agents
        .iter()
        .map(|agent| (format!("{AGENT_MODEL}:{}", agent.name), ModelKind::Named(agent)));
    [
        (AGENT_MODEL.into(), ModelKind::Agent),
        (SWARM_MODEL.into(), ModelKind::Swarm(StrategyName::Auto)),
    ]
    .into_iter()
    .chain(strategies)
    .chain(named)
}

async fn chat_nodes(state: &State) -> Vec<ServedModel> {
    let mut nodes = state.runtime.served_models().await;
    nodes.retain(|node| !node.pool.is_media() && node.pool != PoolName::Embedding);
    nodes
}

/// Lists the caller's cascades as models. A caller who must name a user and does not has none.
async fn cascade_models(caller: &Caller, state: &State) -> Vec<String> {
    let Ok(owner) = caller.owner(None) else { return Vec::new() };
    let names = state.runtime.store.read_committed(move |db| cascades::usable_names(db, &owner));
    names.await.unwrap_or_default().iter().map(|name| format!("{CASCADE_PREFIX}{name}")).collect()
}

/// Lists each name once. A node that the config does not name is called by its address, which is
/// not shown to every client.
fn names(caller: &Caller, nodes: &[ServedModel]) -> Vec<String> {
    let own = own_models(&caller.current.settings.agents).map(|(name, _)| name);
    let models = nodes.iter().filter_map(|node| node.model.clone());
    let node_names = nodes.iter().map(|node| node.node.to_string());
    let mut names: Vec<_> =
        own.chain(models).chain(node_names.filter(|name| !name.contains(':'))).collect();
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

/// Looks a name up among ghostswarm's own models, then the nodes, and then the nodes' models.
pub async fn model_kind<'a>(
    model: &str,
    caller: &'a Caller,
    state: &State,
) -> Result<ModelKind<'a>, ApiError> {
    let own = own_models(&caller.current.settings.agents).find(|(name, _)| name == model);
    if let Some((_, kind)) = own {
        return Ok(kind);
    }
    if let Some(name) = model.strip_prefix(CASCADE_PREFIX) {
        return Ok(ModelKind::Cascade(name.into()));
    }
    let nodes = Box::pin(chat_nodes(state)).await;
    let called = |name: &str| nodes.iter().find(|node| &*node.node == name);
    let named = called(model);
    let name = named.and_then(|node| node.model.as_deref()).unwrap_or(model);
    let members = nodes.iter().filter(|it| &*it.node == model || it.model.as_deref() == Some(name));
    let members: Vec<_> = members.map(|node| node.node.to_string()).collect();
    if members.is_empty() {
        return Err(unknown_model("model", model, names(caller, &nodes)));
    }
    Ok(ModelKind::Plain(PlainModel {
        name: name.into(),
        nodes: members,
        preferred_node: named.map(|_| model.into()),
        // In a route, a node's name wins over a model's.
        route: if called(name).is_some() { model } else { name }.into(),
    }))
}

pub fn unknown_model(what: &str, model: &str, mut names: Vec<String>) -> ApiError {
    names.dedup();
    let (model, names) = (excerpt(model, 100), names.join(", "));
    let message = format!("there is no {what} `{model}`; the {what}s are: {names}");
    ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).with_param("model")
}

/// A model, with the fields of both OpenAI's and Anthropic's lists.
#[derive(Serialize, ToSchema)]
pub struct Model {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
    r#type: &'static str,
    display_name: String,
    created_at: &'static str,
    lifecycle: &'static str,
}

impl Model {
    fn named(id: String) -> Self {
        Self {
            display_name: id.clone(),
            id,
            object: "model",
            created: 0,
            owned_by: "ghostswarm",
            r#type: "model",
            created_at: "1970-01-01T00:00:00Z",
            lifecycle: "active",
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<Model>,
    /// Always false, since the list has one page.
    has_more: bool,
    first_id: Option<String>,
    last_id: Option<String>,
}

/// List the models
#[utoipa::path(get, path = "/v1/models", operation_id = "models", tag = "Chat", responses((status = 200, body = ModelList)))]
pub async fn list(caller: Caller, state: Data<State>) -> Json<ModelList> {
    let mut names = names(&caller, &chat_nodes(&state).await);
    names.extend(cascade_models(&caller, &state).await);
    let (first_id, last_id) = (names.first().cloned(), names.last().cloned());
    let data = names.into_iter().map(Model::named).collect();
    Json(ModelList { object: "list", data, has_more: false, first_id, last_id })
}

/// Get a model
#[utoipa::path(get, path = "/v1/models/{id}", operation_id = "model", tag = "Chat", params(("id" = String, Path)), responses((status = 200, body = Model)))]
pub async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Model>, ApiError> {
    if let ModelKind::Cascade(_) = model_kind(&id, &caller, &state).await? {
        let known = cascade_models(&caller, &state).await;
        if !known.contains(&id) {
            return Err(unknown_model("cascade", &id, known));
        }
    }
    Ok(Json(Model::named(id.into_inner())))
}
