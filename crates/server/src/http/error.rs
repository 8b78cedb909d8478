//! API errors. Every error response has OpenAI's format, or Anthropic's on the routes of that API.
//! That includes the errors that actix-web produces.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    dev::ServiceResponse,
    http::{StatusCode, header},
    middleware::ErrorHandlerResponse,
};
use ghostswarm_protocol::{ErrorCode, RunError, RunId, excerpt, to_json};
use ghostswarm_store::StoreError;
use ghostswarm_wire::anthropic;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::headers::RUN_HEADER;

#[derive(Debug, Serialize, ToSchema)]
pub struct ErrorBody<'a> {
    error: ErrorFields<'a>,
}

#[derive(Debug, Serialize, ToSchema)]
struct ErrorFields<'a> {
    message: &'a str,
    r#type: &'a str,
    param: Option<&'a str>,
    code: &'a str,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    status: StatusCode,
    code: String,
    message: String,
    param: Option<String>,
    retry_after: Option<Duration>,
    run: Option<RunId>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.into(),
            message: message.into(),
            param: None,
            retry_after: None,
            run: None,
        }
    }

    pub fn invalid(param: &str, message: impl Into<String>) -> Self {
        RunError::invalid(param, message).into()
    }

    /// Fails on the first invalid parameter. Each check is the parameter's name, whether it is
    /// invalid, and the rest of the error sentence.
    pub fn first_invalid<const N: usize>(checks: [(&str, bool, &str); N]) -> Result<(), Self> {
        match checks.into_iter().find(|(_, is_invalid, _)| *is_invalid) {
            Some((param, _, why)) => Err(Self::invalid(param, format!("`{param}` {why}"))),
            None => Ok(()),
        }
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn with_param(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn of_run(self, run: RunId) -> Self {
        Self { run: Some(run), ..self }
    }

    pub fn anthropic_body(&self) -> anthropic::Event {
        // Anthropic's clients recognise an overflow by these words, and then shorten their history.
        let is_overflow = self.code == "context_length_exceeded";
        let opening = if is_overflow { "prompt is too long: " } else { "" };
        let message = format!("{opening}{}", self.message);
        anthropic::Event::error(self.status.as_u16(), &self.code, &message)
    }

    pub fn body(&self) -> ErrorBody<'_> {
        let r#type = match self.status.as_u16() {
            401 => "authentication_error",
            429 if self.retry_after.is_none() => "insufficient_quota",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        ErrorBody {
            error: ErrorFields {
                message: &self.message,
                r#type,
                param: self.param.as_deref(),
                code: &self.code,
            },
        }
    }
}

impl From<RunError> for ApiError {
    fn from(RunError { code, message, param }: RunError) -> Self {
        use ErrorCode::*;
        let (status, retry_after) = match code {
            InvalidRequest | ContextLengthExceeded | NoPrice | UnknownNode => {
                (StatusCode::BAD_REQUEST, None)
            }
            Cancelled | Conflict | IdempotencyConflict => (StatusCode::CONFLICT, None),
            NotFound => (StatusCode::NOT_FOUND, None),
            MaxSteps | Stuck | Unverified => (StatusCode::UNPROCESSABLE_ENTITY, None),
            BudgetExceeded => (StatusCode::TOO_MANY_REQUESTS, None),
            TooManyRuns => (StatusCode::TOO_MANY_REQUESTS, Some(1)),
            UpstreamRateLimited => (StatusCode::TOO_MANY_REQUESTS, Some(10)),
            Internal | CannotResume | Interrupted => (StatusCode::INTERNAL_SERVER_ERROR, None),
            UpstreamError | UpstreamTimeout | NoAnswer => (StatusCode::BAD_GATEWAY, None),
            MemoryOff | NoNode => (StatusCode::SERVICE_UNAVAILABLE, None),
            ShuttingDown | StorageFailed => (StatusCode::SERVICE_UNAVAILABLE, Some(5)),
        };
        let error = Self::new(status, json!(code).as_str().unwrap_or_default(), message);
        Self { param, retry_after: retry_after.map(Duration::from_secs), ..error }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        RunError::from(error).into()
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        match self.retry_after {
            Some(wait) => response
                .insert_header((header::RETRY_AFTER, wait.as_secs_f64().ceil().max(1.0) as u64)),
            // OpenAI's clients would retry the request, which would repeat the server's own
            // retries.
            None => response.insert_header(("x-should-retry", "false")),
        };
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        if let Some(run) = &self.run {
            response.insert_header((RUN_HEADER, run.as_str()));
        }
        response.json(self.body())
    }
}

/// Marks a response whose body another protocol defines, so that an error is not rewritten.
pub struct Verbatim;

/// Whether the request is for a route of Anthropic's API. Both APIs have the list of models.
fn speaks_anthropic(request: &HttpRequest) -> bool {
    request.path().starts_with("/v1/messages")
        || request.headers().contains_key("anthropic-version")
}

/// Middleware that rewrites an error into the format of the client's API, unless it has that already.
pub fn to_api_format<B>(
    response: ServiceResponse<B>,
) -> actix_web::Result<ErrorHandlerResponse<B>> {
    let cause = response.response().error();
    let is_verbatim = response.response().extensions().contains::<Verbatim>();
    let ours = cause.and_then(|cause| cause.as_error::<ApiError>());
    let for_anthropic = speaks_anthropic(response.request());
    if let Some(body) = ours.filter(|_| for_anthropic).map(|ours| to_json(&ours.anthropic_body())) {
        let response = response.map_body(|_, _| body).map_into_boxed_body();
        return Ok(ErrorHandlerResponse::Response(response.map_into_right_body()));
    }
    if is_verbatim || ours.is_some() {
        return Ok(ErrorHandlerResponse::Response(response.map_into_left_body()));
    }
    let (status, method, path) =
        (response.status(), response.request().method(), excerpt(response.request().path(), 200));
    let error = match status {
        StatusCode::NOT_FOUND => ApiError::new(
            status,
            "not_found",
            format!(
                "there is no route {path}; see /docs. An OpenAI client's base URL ends in /v1, and an Anthropic client's does not"
            ),
        ),
        StatusCode::METHOD_NOT_ALLOWED => ApiError::new(
            status,
            "method_not_allowed",
            format!("{path} does not take {method}; see /docs"),
        ),
        _ => ApiError::new(
            status,
            "invalid_request",
            cause.map_or_else(|| status.to_string(), ToString::to_string),
        ),
    };
    let mut rewritten = error.error_response();
    if for_anthropic {
        rewritten = rewritten.set_body(to_json(&error.anthropic_body())).map_into_boxed_body();
    }
    for (name, value) in response.headers().iter().filter(|(name, _)| *name != header::CONTENT_TYPE)
    {
        rewritten.headers_mut().insert(name.clone(), value.clone());
    }
    Ok(ErrorHandlerResponse::Response(response.into_response(rewritten).map_into_right_body()))
}
