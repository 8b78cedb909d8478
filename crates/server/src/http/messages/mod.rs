//! Anthropic's Messages API. Each request is translated into a turn.

mod reply;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Payload, ServiceConfig, resource},
};
use futures_util::{StreamExt, future::ready, stream};
use ghostswarm_runs::llm::tokens;
use ghostswarm_wire::anthropic::{MessagesReply, MessagesRequest, Translation};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{OpenApi, ToSchema};

use self::reply::{ReplyEncoder, ThinkingDisplay};
use super::{
    body,
    caller::{Caller, first_user},
    error::ApiError,
    event_stream,
    headers::RUN_HEADER,
    jobs::JobRequest,
    models,
    turn::{Turn, TurnRequest, check_sampling, check_unknown_fields, model_name},
};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(create, count_tokens))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/v1/messages").post(create))
        .service(resource("/v1/messages/count_tokens").post(count_tokens));
}

/// Create a message
///
/// Anthropic's Messages API, with the same models, memory and tools as a chat. Events and errors
/// have Anthropic's format.
#[utoipa::path(
    post, path = "/v1/messages", operation_id = "create_message", tag = "Chat",
    request_body = MessagesRequest,
    responses((status = 200, content((MessagesReply = "application/json"), ("text/event-stream"))))
)]
async fn create(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    // Box the future, so that its large state is freed before the wait for the model.
    let (turn, mut encoder, streaming) =
        Box::pin(start(&caller, &state, &request, payload)).await?;
    let id = turn.id().clone();
    if streaming {
        let opening = encoder.opening();
        let rest = turn.stream().await?.map(move |next| encoder.frames(next));
        // Hidden thinking gives no frames, and must not hold back the keep-alive comments.
        let rest = rest.filter(|frames| ready(!frames.is_empty()));
        return Ok(event_stream::respond(&id, stream::iter([opening]).chain(rest)));
    }
    let answer = turn.answer().await?;
    Ok(HttpResponse::Ok().insert_header((RUN_HEADER, id.as_str())).json(encoder.whole(answer)))
}

/// Starts the turn. Returns it, the encoder for its reply, and whether to stream.
async fn start(
    caller: &Caller,
    state: &State,
    request: &HttpRequest,
    payload: Payload,
) -> Result<(Turn, ReplyEncoder, bool), ApiError> {
    let mut params: MessagesRequest = body::json(caller, request, payload).await?;
    check_sampling(params.temperature, params.top_p)?;
    check_unknown_fields(&params.other)?;
    let (model, ghost) = (model_name(params.model.take()), take_ghost(caller, &mut params)?);
    let streaming = params.stream.unwrap_or_default();
    let display = ThinkingDisplay::of(params.thinking.as_ref());
    let Translation { prompt, hosted_tools, warnings } = params.translate()?;
    let asked = TurnRequest {
        model,
        ghost,
        prompt,
        streaming,
        hosted_tools,
        warnings,
        ..TurnRequest::default()
    };
    let turn = Turn::start(caller, state, request, asked).await?;
    let encoder = ReplyEncoder::new(turn.id(), turn.model().into(), display);
    Ok((turn, encoder, streaming))
}

/// Takes ghostswarm's own options, with the end user.
fn take_ghost(caller: &Caller, params: &mut MessagesRequest) -> Result<JobRequest, ApiError> {
    /// The options are parsed under their name, so that an error gives a field's whole path.
    #[derive(Deserialize)]
    struct Named {
        ghost: Option<JobRequest>,
    }
    let named: Named = body::parse(json!({"ghost": params.ghost.take()}).to_string().as_bytes())?;
    let ghost = named.ghost.unwrap_or_default();
    let metadata = params.metadata.take().unwrap_or_default();
    let in_metadata = match metadata.claude_code_user() {
        // Nobody chose this name, so a header or a personal key knows better who is asking.
        Some(user) => caller.is_anonymous(None).then_some(user),
        None => metadata.user_id,
    };
    let user = first_user([ghost.user, in_metadata]);
    Ok(JobRequest { user, ..ghost })
}

#[derive(Serialize, ToSchema)]
struct TokenCount {
    input_tokens: u64,
}

/// Count a request's tokens
///
/// An estimate that calls no model. It covers what the client sent, and not the tools and memories
/// that an agent adds.
#[utoipa::path(
    post, path = "/v1/messages/count_tokens", operation_id = "count_message_tokens", tag = "Chat",
    request_body = MessagesRequest, responses((status = 200, body = TokenCount))
)]
async fn count_tokens(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<TokenCount>, ApiError> {
    let mut params: MessagesRequest = body::json(&caller, &request, payload).await?;
    models::model_kind(&model_name(params.model.take()), &caller, &state).await?;
    Ok(Json(TokenCount { input_tokens: tokens::estimate(&params.translate()?.prompt) }))
}
