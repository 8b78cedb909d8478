//! rmcp's errors, put so that a person can act on them, and without keys or URLs.

use std::{error::Error, iter::successors};

use ghostswarm_protocol::excerpt;
use reqwest::StatusCode;
use rmcp::{
    ServiceError,
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

use super::{Transport, connection::MOST_MESSAGE_BYTES};

const MOST_QUOTED_CHARS: usize = 500;
/// A value in `env` that is shorter is a setting such as `1`, and hiding it would garble the text.
const SHORTEST_SECRET: usize = 8;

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
        ServiceError::McpError(error) => quoted(&error.message, transport),
        ServiceError::TransportClosed => closed(transport).into(),
        ServiceError::TransportSend(error) => of_transport(error, transport),
        ServiceError::ResponseTooLarge { .. } => too_large(),
        other => quoted(&other.to_string(), transport),
    }
}

pub fn of_greeting(error: &ClientInitializeError, transport: &Transport) -> String {
    match error {
        ClientInitializeError::ConnectionClosed(_) => closed(transport).into(),
        ClientInitializeError::TransportError { error, .. } => of_transport(error, transport),
        other => format!("it refused the handshake: {}", quoted(&other.to_string(), transport)),
    }
}

fn of_transport(error: &DynamicTransportError, transport: &Transport) -> String {
    let (Transport::Http { url, key }, Some(error)) = (transport, error.error.downcast_ref())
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
        other => quoted(&other.to_string(), transport),
    }
}

fn too_large() -> String {
    format!("its answer is larger than the limit of {} MB", MOST_MESSAGE_BYTES >> 20)
}

/// A server's own words: one short line, without the secrets that it was given.
pub fn quoted(text: &str, transport: &Transport) -> String {
    let mut secrets: Vec<&str> = match transport {
        Transport::Stdio { env, .. } => env
            .values()
            .map(String::as_str)
            .filter(|value| value.len() >= SHORTEST_SECRET)
            .collect(),
        Transport::Http { url, key } => {
            let in_url =
                ghostswarm_net::credentials(url).filter(|part| part.len() >= SHORTEST_SECRET);
            key.iter().map(|key| key.expose()).chain([url.as_str()]).chain(in_url).collect()
        }
    };
    // One secret may hold another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text =
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
    excerpt(text.replace(char::is_control, " ").trim(), MOST_QUOTED_CHARS)
}
