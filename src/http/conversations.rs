//! `/api/conversations`: an owner's recent chats.

use actix_web::web::{Data, Json, ServiceConfig, resource};
use ghostswarm_actors::store::conversations::{self, Conversation};
use utoipa::OpenApi;

use super::{State, caller::Caller, error::ApiError, runs::List};

#[derive(OpenApi)]
#[openapi(paths(list))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/conversations").get(list));
}

/// List an owner's recent conversations, newest first
///
/// At most 50, from their last 500 turns. `/api/runs/{id}/messages` gives the messages of one.
#[utoipa::path(get, path = "/api/conversations", operation_id = "list_conversations", tag = "Chat", responses((status = 200, body = List<Conversation>)))]
async fn list(caller: Caller, state: Data<State>) -> Result<Json<List<Conversation>>, ApiError> {
    let owner = caller.owner(None)?;
    let data = state.runtime.store.read(move |db| conversations::recent(db, &owner)).await?;
    Ok(Json(List { data, next: None }))
}
