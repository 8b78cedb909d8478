//! OpenAI's Responses API. Each request is translated into a chat run.

mod events;
mod input;
mod reply;
mod request;
mod stored;

use std::ops::ControlFlow;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Path, Payload, Query, ServiceConfig, resource},
};
use futures_util::{StreamExt, stream};
use ghostswarm_protocol::{Message, Role, RunError};
use serde::Deserialize;
use utoipa::OpenApi;

use self::{events::Writer, reply::Response, request::ResponseRequest, stored::PendingResponse};
use super::{
    body,
    caller::Caller,
    error::ApiError,
    event_stream,
    headers::RUN_HEADER,
    runs,
    turn::{Answer, Turn, TurnRequest},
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
    let mut params: ResponseRequest = body::json(&caller, &request, payload).await?;
    let (mut settings, ghost) = (params.settings()?, params.take_ghost());
    let (owner, store) = (caller.owner(ghost.user.as_deref())?, &state.runtime.store);
    let messages = match &settings.previous_response_id {
        Some(id) => {
            stored::conversation(store, &owner, id, caller.current.settings.max_body).await?
        }
        None => Vec::new(),
    };
    let items = stored::resolve(store, &owner, input::items(params.input.take())?).await?;
    let (mut tools, mut warnings) = (input::tools(&settings.tools, &items)?, Vec::new());
    let messages = input::append(messages, items, &tools, &mut warnings)?;
    let pending = settings.store.then(|| PendingResponse::new(store, &owner, &messages));

    let streaming = params.stream.unwrap_or_default();
    let asked = TurnRequest {
        model: settings.model.clone(),
        ghost,
        prompt: params.into_prompt(&settings, messages, &mut tools, &mut warnings)?,
        previous: settings.previous_response_id.as_deref().and_then(reply::run_of),
        streaming,
        unstored: !settings.store,
        hosted_tools: input::stand_ins(&settings.tools, &tools, &mut warnings),
        warnings,
    };
    let turn = Turn::start(&caller, &state, &request, asked).await?;
    let id = turn.id().clone();
    settings.model = turn.model().into();
    let mut writer = Writer::begin(Response::new(&id, settings), tools, streaming);
    if !streaming {
        let ended = finish_response(&mut writer, pending, turn.answer().await).await;
        ended.map_err(|error| error.of_run(id.clone()))?;
        return Ok(HttpResponse::Ok()
            .insert_header((RUN_HEADER, id.as_str()))
            .json(writer.response));
    }

    let (opening, deltas) = (writer.frames(), Box::pin(turn.stream().await?));
    let rest =
        stream::unfold((deltas, writer, pending), async |(mut deltas, mut writer, mut pending)| {
            match deltas.next().await? {
                ControlFlow::Continue(delta) => writer.write(delta),
                ControlFlow::Break(ended) => {
                    match finish_response(&mut writer, pending.take(), ended).await {
                        Ok(()) => writer.end(),
                        Err(error) => writer.fail(&error),
                    }
                }
            }
            Some((writer.frames(), (deltas, writer, pending)))
        });
    Ok(event_stream::respond(&id, stream::iter([opening]).chain(rest)))
}

/// Completes the response and stores it, before the client can refer to it in another request.
async fn finish_response(
    writer: &mut Writer,
    pending: Option<PendingResponse>,
    ended: Result<Answer, ApiError>,
) -> Result<(), ApiError> {
    let Answer { reply, ghost, usage } = ended?;
    writer.response.usage = Some(usage.into());
    let said = reply.refusal.as_ref().filter(|_| reply.text.is_empty()).unwrap_or(&reply.text);
    let answer =
        Message { tool_calls: reply.tool_calls.clone(), ..Message::new(Role::Assistant, said) };
    writer.complete(reply);
    writer.response.ghost = Some(ghost);
    match pending {
        Some(pending) => pending.save(&writer.response, &answer).await,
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
    ApiError::first_invalid([(
        "stream",
        query.stream == Some(true),
        "is not supported for a GET",
    )])?;
    let missing = || ApiError::from(RunError::not_found("response", &id));
    let run = reply::run_of(&id).ok_or_else(missing)?;
    let (run, owner) = runs::find_own(&state, &caller, run).await?;
    let stored = stored::get(&state.runtime.store, &owner, run.id).await?.ok_or_else(missing)?;
    Ok(HttpResponse::Ok().content_type("application/json").body(stored))
}
