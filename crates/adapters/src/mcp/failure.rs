//! Turns rmcp's errors into messages that a person can act on, without keys or URLs.

use std::{error::Error, iter::successors};

use ghostswarm_protocol::excerpt;
use reqwest::StatusCode;
use rmcp::{
    ServiceError,
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

use super::settings::{MAX_MESSAGE_BYTES, Transport};

const MAX_QUOTED_CHARS: usize = 500;
/// A shorter value in `env` is a setting such as `1`, not a secret, and hiding it would garble the
/// text.
const MIN_SECRET_BYTES: usize = 8;

type HttpError = StreamableHttpError<reqwest::Error>;

/// Whether the connection failed, rather than the server answering with an error.
pub fn is_lost(error: &ServiceError) -> bool {
    match error {
        ServiceError::TransportSend(error) => match error.error.downcast_ref() {
            Some(HttpError::ResponseBodyTooLarge { .. }) => false,
            Some(HttpError::HttpStatus(error)) => error.status != StatusCode::TOO_MANY_REQUESTS,
            _ => true,
        },
        error => matches!(error, ServiceError::TransportClosed),
    }
}

pub fn closed(transport: &Transport) -> &'static str {
    match transport {
        Transport::Stdio { .. } => "its process ended",
        Transport::Http { .. } => "the connection closed",
    }
}

pub fn of_request(error: &ServiceError, transport: &Transport) -> String {
    match error {
        ServiceError::McpError(error) => redacted(&error.message, transport),
        ServiceError::TransportClosed => closed(transport).into(),
        ServiceError::TransportSend(error) => of_transport(error, transport),
        ServiceError::ResponseTooLarge { .. } => too_large(),
        other => redacted(&other.to_string(), transport),
    }
}

pub fn of_handshake(error: &ClientInitializeError, transport: &Transport) -> String {
    match error {
        ClientInitializeError::ConnectionClosed(_) => closed(transport).into(),
        ClientInitializeError::TransportError { error, .. } => of_transport(error, transport),
        other => format!("it refused the handshake: {}", redacted(&other.to_string(), transport)),
    }
}

fn of_transport(error: &DynamicTransportError, transport: &Transport) -> String {
    let (Transport::Http { url, key, .. }, Some(error)) = (transport, error.error.downcast_ref())
    else {
        return closed(transport).into();
    };
    let answered = |statuses: &[&str]| {
        matches!(error, HttpError::UnexpectedServerResponse(text)
            if statuses.iter().any(|status| text.starts_with(&format!("HTTP {status}"))))
    };
    let challenged = matches!(error, HttpError::AuthRequired(_) | HttpError::InsufficientScope(_));
    if challenged || answered(&["401", "403"]) {
        let why = if key.is_some() { "it refused the key" } else { "it needs a key" };
        return format!("{why} (HTTP 401 or 403)");
    }
    if answered(&["3", "404", "405"]) || matches!(error, HttpError::UnexpectedContentType(_)) {
        return "it does not speak streamable HTTP at that `url`; the path is often /mcp".into();
    }
    match error {
        HttpError::Client(error) => {
            // The outermost error quotes the URL, which may hold credentials.
            let cause = successors(error.source(), |error| (*error).source()).last();
            let cause = cause.map_or("the request failed".into(), ToString::to_string);
            let (host, port) = (url.host_str(), url.port_or_known_default());
            let (host, port) = (host.unwrap_or_default(), port.unwrap_or_default());
            format!("it cannot be reached at {host}:{port}: {cause}")
        }
        HttpError::ResponseBodyTooLarge { .. } => too_large(),
        other => redacted(&other.to_string(), transport),
    }
}

fn too_large() -> String {
    format!("its answer is larger than the limit of {} MB", MAX_MESSAGE_BYTES >> 20)
}

/// Shortens a server's text to one line, and hides the secrets that the server was given.
pub fn redacted(text: &str, transport: &Transport) -> String {
    let mut secrets: Vec<&str> = match transport {
        Transport::Stdio { env, .. } => env
            .values()
            .map(String::as_str)
            .filter(|value| value.len() >= MIN_SECRET_BYTES)
            .collect(),
        Transport::Http { url, key, headers } => {
            let others = ghostswarm_net::credentials(url).chain(headers.secrets());
            let others = others.filter(|part| part.len() >= MIN_SECRET_BYTES);
            key.iter().map(|key| key.expose()).chain([url.as_str()]).chain(others).collect()
        }
    };
    // Replace the longest first, because one secret may contain another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text =
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
    excerpt(text.replace(char::is_control, " ").trim(), MAX_QUOTED_CHARS)
}
