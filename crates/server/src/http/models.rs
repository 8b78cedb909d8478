//! The names that a client may give as `model`, and the routes that list them.

use actix_web::{
    http::StatusCode,
    web::{Json, Path},
};
use ghostswarm_protocol::{NamedAgent, StrategyName, excerpt};
use serde::Serialize;
use strum::VariantArray;
use utoipa::ToSchema;

use super::{caller::Caller, error::ApiError};

pub const AGENT_MODEL: &str = "ghost";
pub const SWARM_MODEL: &str = "ghost-swarm";

pub fn model_name(requested: Option<String>) -> String {
    requested.filter(|model| !model.is_empty()).unwrap_or_else(|| AGENT_MODEL.into())
}

/// What a model name selects: the default agent, a swarm strategy or a named agent.
pub enum ModelKind<'a> {
    Agent,
    Swarm(StrategyName),
    Named(&'a NamedAgent),
}

fn served_models(agents: &[NamedAgent]) -> impl Iterator<Item = (String, ModelKind<'_>)> {
    let strategies = StrategyName::VARIANTS.iter().copied().map(|strategy| {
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

pub fn model_kind<'a>(model: &str, agents: &'a [NamedAgent]) -> Result<ModelKind<'a>, ApiError> {
    served_models(agents)
        .find(|(name, _)| name == model)
        .map(|(_, model_kind)| model_kind)
        .ok_or_else(|| {
            let names: Vec<_> = served_models(agents).map(|(name, _)| name).collect();
            let message = format!(
                "there is no model `{}`; the models are: {}",
                excerpt(model, 100),
                names.join(", ")
            );
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).with_param("model")
        })
}

#[derive(Serialize, ToSchema)]
pub struct Model {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

impl Model {
    fn named(id: String) -> Self {
        Self { id, object: "model", created: 0, owned_by: "ghostswarm" }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<Model>,
}

/// List the models
#[utoipa::path(get, path = "/v1/models", operation_id = "models", tag = "Chat", responses((status = 200, body = ModelList)))]
pub async fn list(caller: Caller) -> Json<ModelList> {
    Json(ModelList {
        object: "list",
        data: served_models(&caller.current.settings.agents)
            .map(|(name, _)| Model::named(name))
            .collect(),
    })
}

/// Get a model
#[utoipa::path(get, path = "/v1/models/{id}", operation_id = "model", tag = "Chat", params(("id" = String, Path)), responses((status = 200, body = Model)))]
pub async fn get(caller: Caller, id: Path<String>) -> Result<Json<Model>, ApiError> {
    model_kind(&id, &caller.current.settings.agents).map(|_| Json(Model::named(id.into_inner())))
}
