//! The routes under `/api/conversations`, which list and delete an owner's chats.

use actix_web::web::{Data, Json, Path, ServiceConfig, resource};
use ghostswarm_protocol::{RunError, RunId};
use ghostswarm_store::{conversations, conversations::Conversation};
use utoipa::OpenApi;

use super::{caller::Caller, deleted::Deleted, error::ApiError, pagination::List, runs};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(list, delete))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/conversations").get(list))
        .service(resource("/api/conversations/{id}").delete(delete));
}

/// List an owner's recent conversations, newest first
///
/// Returns at most 50 conversations, from the owner's last 500 turns. `/api/runs/{id}/messages`
/// returns a conversation's messages.
#[utoipa::path(get, path = "/api/conversations", operation_id = "list_conversations", tag = "Chat", responses((status = 200, body = List<Conversation>)))]
async fn list(caller: Caller, state: Data<State>) -> Result<Json<List<Conversation>>, ApiError> {
    let owner = caller.owner(None)?;
    let data = state.runtime.store.read(move |db| conversations::recent(db, &owner)).await?;
    Ok(Json(List { data, next: None }))
}

/// Delete a conversation
///
/// Deletes the runs of the conversation's turns and the memories derived from them. If a message
/// was edited or answered again, the turns before it stay until the other version is deleted too.
#[utoipa::path(delete, path = "/api/conversations/{id}", operation_id = "delete_conversation", tag = "Chat", params(("id" = String, Path)), responses((status = 200, body = Deleted)))]
async fn delete(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<Deleted>, ApiError> {
    let (id, owner) = runs::find_to_delete(&state, &caller, id.into_inner()).await?;
    if !state.runtime.deleter.delete_conversation(owner, id.clone()).await? {
        return Err(RunError::not_found("conversation", id.as_str()).into());
    }
    Ok(Json(Deleted { deleted: true }))
}
