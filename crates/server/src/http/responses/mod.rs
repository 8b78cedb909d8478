//! OpenAI's Responses API. Each request is translated into a chat run.

mod events;
mod input;
mod kept;
mod reply;
mod request;

use std::ops::ControlFlow;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Path, Payload, Query, ServiceConfig, resource},
};
use futures_util::{StreamExt, stream};
use ghostswarm_protocol::{Delta, Message, Role, RunError};
use ghostswarm_runs::run::{AttachOptions, Ended};
use serde::Deserialize;
use utoipa::OpenApi;

use self::{events::Writer, kept::Keeper, reply::Response, request::ResponseRequest};
use super::{
    RUN_HEADER, body, caller::Caller, chat, chat::Ghost, error::ApiError, event_stream, runs,
};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(create, get))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/v1/responses").post(create))
        .service(resource("/v1/responses/{id}").get(get));
}

/// Create a response
///
/// OpenAI's Responses API, with the same models, memory and tools as a chat. With `stream`, the
/// response is a stream of events.
#[utoipa::path(
    post, path = "/v1/responses", operation_id = "create_response", tag = "Chat",
    request_body = ResponseRequest,
    responses((status = 200, content((Response = "application/json"), ("text/event-stream"))))
)]
async fn create(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let mut asked: ResponseRequest = body::json(&caller, &request, payload).await?;
    let (settings, ghost) = (asked.settings()?, asked.take_ghost());
    let (owner, store) = (caller.owner(ghost.user.as_deref())?, &state.runtime.store);
    let mut messages = match &settings.previous_response_id {
        Some(id) => kept::conversation(store, &owner, id, caller.current.settings.max_body).await?,
        None => Vec::new(),
    };
    let items = kept::resolve(store, &owner, input::items(asked.input.take())?).await?;
    input::append(&mut messages, items)?;
    let keeper = settings.store.then(|| Keeper::new(store, &owner, &messages));

    let prompt = request::prompt(&settings, messages)?;
    let previous = settings.previous_response_id.as_deref().and_then(reply::run_of);
    let (new, work) =
        chat::plan(&caller, &state, &request, &settings.model, ghost, prompt, previous).await?;
    let streaming = asked.stream.unwrap_or_default();
    let options = AttachOptions { streaming, unstored: !settings.store, trace: caller.trace };
    let run = state.runtime.attach(new, work, options).await?;
    let id = run.id.clone();
    let mut writer = Writer::begin(Response::new(&id, settings), streaming);
    if !streaming {
        let ended = conclude(&mut writer, keeper, run.ended().await).await;
        ended.map_err(|error| error.of_run(id.clone()))?;
        return Ok(HttpResponse::Ok()
            .insert_header((RUN_HEADER, id.as_str()))
            .json(writer.response));
    }

    let (opening, pieces) = (writer.frames(), Box::pin(chat::pieces(run).await?));
    let rest =
        stream::unfold((pieces, writer, keeper), async |(mut pieces, mut writer, mut keeper)| {
            match pieces.next().await? {
                ControlFlow::Continue(delta) => writer.write(delta),
                ControlFlow::Break(ended) => {
                    match conclude(&mut writer, keeper.take(), ended).await {
                        Ok(()) => writer.end(),
                        Err(error) => writer.fail(&error),
                    }
                }
            }
            Some((writer.frames(), (pieces, writer, keeper)))
        });
    Ok(event_stream::respond(&id, stream::iter([opening]).chain(rest)))
}

/// Completes the response and stores it, before the client can refer to it in another request.
async fn conclude(
    writer: &mut Writer,
    keeper: Option<Keeper>,
    ended: Ended,
) -> Result<(), ApiError> {
    writer.response.usage = Some(ended.usage.into());
    let (reply, ghost) = Ghost::split(&ended.id, ended.result?);
    let answer = Message {
        tool_calls: reply.tool_calls.clone(),
        ..Message::new(Role::Assistant, &reply.text)
    };
    if writer.response.output.is_empty() {
        writer.write(Delta::Thinking(reply.thinking));
    }
    writer.complete(reply.text, reply.tool_calls, reply.finish_reason);
    writer.response.ghost = Some(ghost);
    match keeper {
        Some(keeper) => keeper.keep(&writer.response, &answer).await,
        None => Ok(()),
    }
}

#[derive(Deserialize)]
struct GetQuery {
    stream: Option<bool>,
}

/// Get a stored response
///
/// Returns the response as it was first sent, but without the model's thinking.
#[utoipa::path(
    get, path = "/v1/responses/{id}", operation_id = "get_response", tag = "Chat",
    params(("id" = String, Path)), responses((status = 200, body = Response))
)]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
    query: Query<GetQuery>,
) -> Result<HttpResponse, ApiError> {
    ApiError::first_of([("stream", query.stream == Some(true), "is not supported for a GET")])?;
    let missing = || ApiError::from(RunError::not_found("response", &id));
    let run = reply::run_of(&id).ok_or_else(missing)?;
    let (run, owner) = runs::find_own(&state, &caller, run).await?;
    let stored = kept::get(&state.runtime.store, &owner, run.id).await?.ok_or_else(missing)?;
    Ok(HttpResponse::Ok().content_type("application/json").body(stored))
}
