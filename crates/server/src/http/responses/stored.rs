//! Storing responses, and loading them for a request that refers to one.

use std::collections::HashMap;

use actix_web::http::StatusCode;
use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, Message, Owner, RunError, RunId, excerpt, to_json};
use ghostswarm_store::{Store, messages, messages::Chain, responses};
use serde_json::{Value, json};

use super::{reply, reply::Response};
use crate::http::error::ApiError;

const PREVIOUS: &str = "previous_response_id";
const WHY_MISSING: &str = "It may be another user's, have failed, have been made with `store: false`, or have been deleted";

/// The conversation of a response that will be stored once it is complete. It leaves out
/// `instructions`, which do not carry over to the next response.
pub struct PendingResponse {
    store: Store,
    conversation: Chain,
}

impl PendingResponse {
    pub fn new(store: &Store, owner: &Owner, messages: &[Message]) -> Self {
        Self { store: store.clone(), conversation: Chain::of(owner, messages) }
    }

    pub async fn save(self, response: &Response, answer: &Message) -> Result<(), ApiError> {
        let Self { store, mut conversation } = self;
        conversation.push(answer);
        let (run, mut stored) = (response.run.clone(), json!(response));
        // Thinking goes only to the waiting client, and is never stored.
        if let Some(output) = stored["output"].as_array_mut() {
            output.retain(|item| item["type"] != "reasoning");
        }
        let whole = to_json(&stored);
        stored["output"] = json!([]);
        let (blank, now) = (to_json(&stored), Utc::now());
        Ok(store
            .write(move |db| responses::keep(db, &run, [&whole, &blank], &conversation, now))
            .await?)
    }
}

pub async fn get(store: &Store, owner: &Owner, run: RunId) -> Result<Option<String>, ApiError> {
    let owner = owner.clone();
    Ok(store.read(move |db| responses::get(db, &owner, &run)).await?)
}

/// Loads the conversation up to the end of a stored response. It may be no larger than `max_bytes`,
/// the most that a client could have sent.
pub async fn conversation(
    store: &Store,
    owner: &Owner,
    response: &str,
    max_bytes: usize,
) -> Result<Vec<Message>, ApiError> {
    let missing = || {
        let message =
            format!("there is no stored response {}. {WHY_MISSING}", excerpt(response, 100));
        ApiError::new(StatusCode::BAD_REQUEST, "previous_response_not_found", message)
            .with_param(PREVIOUS)
    };
    let (run, owner) = (reply::run_of(response).ok_or_else(missing)?, owner.clone());
    let read = store.read(move |db| {
        responses::get(db, &owner, &run)?.map(|_| messages::of_run(db, &owner, &run)).transpose()
    });
    let messages = read.await?.ok_or_else(missing)?;
    if to_json(&messages).len() > max_bytes {
        let message = format!(
            "the conversation has grown past {max_bytes} bytes (`server.max_body`); start a new one"
        );
        return Err(RunError::new(ErrorCode::ContextLengthExceeded, message)
            .about(PREVIOUS)
            .into());
    }
    Ok(messages)
}

/// Replaces each `item_reference` with the stored item that it names. An item may be named only
/// once, so that a small request cannot expand without bound.
pub async fn resolve(
    store: &Store,
    owner: &Owner,
    mut items: Vec<Value>,
) -> Result<Vec<Value>, ApiError> {
    let mut outputs = HashMap::<RunId, Vec<Value>>::new();
    for (index, item) in items.iter_mut().enumerate() {
        let is_bare = item["type"].is_null() && item["role"].is_null();
        let is_reference = is_bare || item["type"] == "item_reference";
        let Some(id) = item["id"].as_str().filter(|_| is_reference) else { continue };
        if reply::is_reasoning(id) {
            *item = json!({"type": "reasoning"});
            continue;
        }
        let missing = || {
            let (param, id) = (format!("input[{index}]"), excerpt(id, 100));
            let message = format!("`{param}` names {id}, which is not stored or was named before");
            ApiError::invalid(&param, message)
        };
        let run = reply::run_of_item(id).ok_or_else(missing)?;
        if !outputs.contains_key(&run) {
            let stored = get(store, owner, run.clone()).await?.ok_or_else(missing)?;
            let stored: Value = serde_json::from_str(&stored).unwrap_or_default();
            outputs.insert(run.clone(), stored["output"].as_array().cloned().unwrap_or_default());
        }
        let found = outputs.entry(run).or_default().iter_mut().find(|stored| stored["id"] == id);
        *item = found.map(Value::take).ok_or_else(missing)?;
    }
    Ok(items)
}
