//! The `/mcp` route, which offers swarms, goals and memory as tools over MCP's streamable HTTP.
//!
//! `rmcp` implements the protocol. Each request gets a new `Server` that knows the caller, so no
//! session holds permissions and a restart loses no client state.

mod artifact;
mod calls;
mod memory;
mod server;
mod tool;
mod work;

use std::sync::Arc;

use actix::Arbiter;
use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
    web::{Bytes, Data, Payload, ServiceConfig, resource},
};
use ghostswarm_protocol::{RunError, excerpt};
use http_body_util::{BodyExt, Full};
use rmcp::{
    model::RequestId,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService,
        streamable_http_server::session::never::NeverSessionManager,
    },
};
use serde::Deserialize;
use utoipa::OpenApi;

use self::{calls::Client, server::Server};
use super::{
    body,
    caller::Caller,
    error::{ApiError, Verbatim},
    event_stream,
};
use crate::state::State;

const SESSION_HEADER: &str = "mcp-session-id";
const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

#[derive(OpenApi)]
#[openapi(paths(post))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/mcp").post(post));
}

/// The parts of a JSON-RPC message that the route needs before `rmcp` parses it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    method: String,
    params: EnvelopeParams,
}

#[derive(Default, Deserialize)]
struct EnvelopeParams {
    #[serde(rename = "requestId")]
    request: Option<RequestId>,
}

/// Use this server through MCP
///
/// One JSON-RPC message, as the Model Context Protocol's streamable HTTP transport defines it.
#[utoipa::path(
    post, path = "/mcp", operation_id = "mcp", tag = "Tools", request_body = Object,
    responses(
        (status = 200, description = "The reply, as JSON or as events"),
        (status = 202, description = "The message was a notification"),
        (status = 400, description = "An error, in JSON-RPC's form or in that of the other routes"),
    )
)]
async fn post(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    check_origin(&caller, &request)?;
    let message = Bytes::from(body::read(&caller, &request, payload).await?);
    body::Shape::measure(&message).check()?;
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let client = Client::new(caller.owner(None)?, header(SESSION_HEADER));
    let Envelope { method, params } = serde_json::from_slice(&message).unwrap_or_default();
    if let Some(call) = params.request.filter(|_| method == "notifications/cancelled") {
        client.cancel(call);
    }

    // Only a tool call can take long enough to need keep-alive comments. `Host` needs no check,
    // because a page that uses DNS rebinding has no key and is refused for its `Origin`.
    let streams =
        method == "tools/call" && header("accept").is_some_and(|list| list.contains(EVENTS));
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(!streams)
        .with_sse_keep_alive(Some(event_stream::KEEP_ALIVE))
        .with_max_request_body_bytes(caller.current.settings.max_body)
        .disable_allowed_hosts();
    let server = Server { caller: caller.into(), state, client, arbiter: Arbiter::current() };
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    let mut response = respond(service.handle(forwarded(&request, message)?).await).await?;
    if method == "initialize" {
        response
            .headers_mut()
            .insert(header::HeaderName::from_static(SESSION_HEADER), calls::session());
    }
    Ok(response)
}

/// Refuses web pages outside `server.cors_origins`, as MCP requires.
fn check_origin(caller: &Caller, request: &HttpRequest) -> Result<(), ApiError> {
    let Some(origin) = request.headers().get(header::ORIGIN) else { return Ok(()) };
    let origin = String::from_utf8_lossy(origin.as_bytes());
    let allowed = &caller.current.settings.cors_origins;
    if allowed.iter().any(|allowed| allowed == "*" || *allowed == origin) {
        return Ok(());
    }
    let message = format!(
        "a page at {} may not use /mcp; add it to `server.cors_origins`",
        excerpt(&origin, 200)
    );
    Err(ApiError::new(StatusCode::FORBIDDEN, "origin_not_allowed", message))
}

/// Builds the request for `rmcp`. It carries only MCP's own headers, and so not the API key. As on
/// the other routes, the body is treated as JSON whatever its content type.
fn forwarded(
    request: &HttpRequest,
    message: Bytes,
) -> Result<http::Request<Full<Bytes>>, ApiError> {
    let base = http::Request::post("http://ghostswarm/mcp")
        .header("accept", format!("{JSON}, {EVENTS}"))
        .header("content-type", JSON);
    let headers = request
        .headers()
        .iter()
        .filter(|(name, _)| name.as_str().starts_with("mcp-") && name.as_str() != SESSION_HEADER);
    headers
        .fold(base, |request, (name, value)| request.header(name.as_str(), value.as_bytes()))
        .body(Full::new(message))
        .map_err(|error| ApiError::invalid("headers", error.to_string()))
}

async fn respond<B>(response: http::Response<B>) -> Result<HttpResponse, ApiError>
where
    B: BodyExt<Data = Bytes, Error = std::convert::Infallible> + 'static,
{
    let (head, body) = response.into_parts();
    let status = StatusCode::from_u16(head.status.as_u16())
        .map_err(|_| RunError::internal("the MCP server gave no valid status"))?;
    let is = |kind: &str| {
        head.headers
            .get("content-type")
            .is_some_and(|given| given.as_bytes().starts_with(kind.as_bytes()))
    };
    let mut response = HttpResponse::build(status);
    if is(EVENTS) {
        return Ok(event_stream::unbuffered(&mut response).streaming(body.into_data_stream()));
    }
    let Ok(body) = body.collect().await.map(|all| all.to_bytes());
    if is(JSON) {
        response.extensions_mut().insert(Verbatim);
        Ok(response.content_type(JSON).body(body))
    } else if status.is_success() {
        Ok(response.finish())
    } else {
        Err(ApiError::new(status, "invalid_request", excerpt(&String::from_utf8_lossy(&body), 600)))
    }
}
