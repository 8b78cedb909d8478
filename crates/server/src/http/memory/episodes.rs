//! The `/api/memory/episodes` route, which imports a conversation.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload},
};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Content, MemoryMessage, Role};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{embedding::wait_for_embedding, time};
use crate::{
    http::{body, caller::Caller, error::ApiError},
    state::State,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EpisodesRequest {
    user: Option<String>,
    /// The conversation's id, as a string or a number.
    conversation: Option<Value>,
    messages: Vec<ImportedMessage>,
    /// Have a model extract facts from the user's messages, at the key's expense.
    extract: Option<bool>,
    /// Respond when everything is embedded, instead of as soon as it is stored.
    wait: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct ImportedMessage {
    /// The message's id, as a string or a number.
    id: Option<Value>,
    role: Role,
    name: Option<String>,
    /// A string, or a list of parts.
    #[serde(deserialize_with = "Content::deserialize")]
    content: Content,
    #[serde(default, deserialize_with = "time::optional")]
    time: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
pub struct Imported {
    stored: usize,
    /// The number of messages that were already in memory.
    known: usize,
    /// The number of blank messages, system prompts and tool outputs, which are not stored.
    skipped: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

/// Import a conversation
#[utoipa::path(post, path = "/api/memory/episodes", operation_id = "import_episodes", tag = "Memory", request_body = EpisodesRequest, responses((status = 200, body = Imported)))]
pub async fn import(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Imported>, ApiError> {
    let EpisodesRequest { user, conversation, messages, extract, wait } =
        body::json(&caller, &request, payload).await?;
    let (owner, count, extract) =
        (caller.owner(user.as_deref())?, messages.len(), extract.unwrap_or_default());
    if extract && state.memory().settings().extract_after.is_none() {
        return Err(ApiError::invalid(
            "extract",
            "`extract` needs `memory.extract`, and a node in pool `background` or `main`",
        ));
    }
    let messages = messages.into_iter().map(|ImportedMessage { id, role, name, content, time }| {
        MemoryMessage { id: name_of(id), role, name, content: content.text().into(), time }
    });
    let recorded =
        state.memory().record(&owner, name_of(conversation), messages.collect(), extract).await?;
    let stored = recorded.iter().filter(|(_, new)| *new).count();
    Ok(Json(Imported {
        stored,
        known: recorded.len() - stored,
        skipped: count - recorded.len(),
        warning: wait_for_embedding(&state, &owner, wait).await?,
    }))
}

fn name_of(value: Option<Value>) -> Option<String> {
    value
        .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
        .filter(|name| !name.trim().is_empty())
}
