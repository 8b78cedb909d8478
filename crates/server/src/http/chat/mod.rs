//! OpenAI's chat completions route.

mod reply;
mod request;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use futures_util::{StreamExt, stream};

use self::{
    reply::{Chunk, Completion, ReplyEncoder},
    request::ChatRequest,
};
use super::{
    body,
    caller::Caller,
    error::ApiError,
    event_stream,
    headers::RUN_HEADER,
    turn::{Turn, TurnRequest, model_name},
};
use crate::state::State;

/// Chat with an agent or a swarm
///
/// Uses OpenAI's request and response formats. `usage` is the sum over the whole run, whose id is
/// in the `X-Ghost-Run` header.
#[utoipa::path(
    post, path = "/v1/chat/completions", tag = "Chat", request_body = ChatRequest,
    responses((status = 200, content((Completion = "application/json"), (Chunk = "text/event-stream"))))
)]
pub async fn completions(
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
        return Ok(event_stream::respond(&id, stream::iter([opening]).chain(rest)));
    }
    let answer = turn.answer().await?;
    Ok(HttpResponse::Ok().insert_header((RUN_HEADER, id.as_str())).json(encoder.completion(answer)))
}

/// Starts the chat's turn. Returns the turn, the encoder for its reply, and whether to stream.
async fn start(
    caller: &Caller,
    state: &State,
    request: &HttpRequest,
    payload: Payload,
) -> Result<(Turn, ReplyEncoder, bool), ApiError> {
    let mut params: ChatRequest = body::json(caller, request, payload).await?;
    let (streaming, with_usage) = (params.stream.unwrap_or_default(), params.wants_usage());
    let asked = TurnRequest {
        model: model_name(params.model.take()),
        ghost: params.take_ghost(),
        unstored: params.store == Some(false),
        prompt: params.into_prompt()?,
        streaming,
        ..TurnRequest::default()
    };
    let turn = Turn::start(caller, state, request, asked).await?;
    let encoder = ReplyEncoder::new(turn.id(), turn.model().into(), with_usage);
    Ok((turn, encoder, streaming))
}
