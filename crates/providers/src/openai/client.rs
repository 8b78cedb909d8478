//! HTTP requests to one server, with its key, its time limits, and messages for network errors.

use ghostswarm_net as net;
use ghostswarm_protocol::ports::{ModelError, ModelErrorKind};
use reqwest::{Method, RequestBuilder, Response, Url, header::CONTENT_TYPE};
use tokio::time::timeout;

use super::error_response::ErrorResponse;
use crate::Endpoint;

#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub endpoint: &'a Endpoint,
}

impl Client<'_> {
    /// Starts a request that carries the endpoint's key.
    pub fn request(self, method: Method, url: Url) -> Result<RequestBuilder, ModelError> {
        let client = net::client(&url).map_err(|why| {
            ModelError::new(ModelErrorKind::Misconfigured, format!("cannot be called: {why}"))
        })?;
        let request = client.request(method, url);
        Ok(match &self.endpoint.key {
            Some(key) => request.bearer_auth(key.expose()),
            None => request,
        })
    }

    /// Sends a request whose reply is not streamed. Such a reply may begin only when all the work
    /// is done, so `first_token_timeout` applies.
    pub async fn send(self, request: RequestBuilder) -> Result<Response, ModelError> {
        let time_limit = self.endpoint.first_token_timeout;
        let response = timeout(time_limit, request.send()).await.map_err(|_| {
            let why = format!("sent no reply for {time_limit:?} (`first_token_timeout`)");
            ModelError::new(ModelErrorKind::TimedOut, why)
        })?;
        response.map_err(|error| self.network_error(error))
    }

    /// Reads a whole response of at most `limit` bytes, and returns its content type and body.
    pub async fn read_body(
        self,
        mut response: Response,
        limit: usize,
    ) -> Result<(String, Vec<u8>), ModelError> {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let (content_type, mut body) = (content_type.unwrap_or_default().to_owned(), Vec::new());
        let time_limit = self.endpoint.timeout;
        let silent = |_| {
            ModelError::new(
                ModelErrorKind::TimedOut,
                format!("fell silent for {time_limit:?} (`timeout`)"),
            )
        };
        while let Some(chunk) =
            timeout(time_limit, response.chunk()).await.map_err(silent)?.transpose()
        {
            body.extend_from_slice(&chunk.map_err(|error| self.network_error(error))?);
            if body.len() > limit {
                return Err(ModelError::new(
                    ModelErrorKind::BadReply,
                    format!("gave a reply of over {limit} bytes"),
                ));
            }
        }
        Ok((content_type, body))
    }

    pub async fn read_error(self, response: Response) -> ErrorResponse {
        const LARGEST_ERROR: usize = 64 << 10;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = timeout(self.endpoint.timeout, net::read_at_most(response, LARGEST_ERROR)).await;
        let (body, _) = body.ok().and_then(Result::ok).unwrap_or_default();
        ErrorResponse::of(status, &headers, &body, Some(self.endpoint))
    }

    pub fn network_error(self, error: reqwest::Error) -> ModelError {
        let (address, connecting) = (self.endpoint.url.address(), error.is_connect());
        let cause = net::cause(error);
        let message = if connecting {
            format!("cannot be reached at {address}: {cause}. Is the model server running?")
        } else {
            format!("dropped the connection at {address}: {cause}")
        };
        // Once the connection was made, the server may have read the prompt and may bill it.
        ModelError::new(
            if connecting { ModelErrorKind::Unreachable } else { ModelErrorKind::BadReply },
            message,
        )
    }

    pub fn no_first_token(self) -> ModelError {
        ModelError::new(
            ModelErrorKind::TimedOut,
            format!(
                "sent no token for {:?} (`first_token_timeout`)",
                self.endpoint.first_token_timeout
            ),
        )
    }
}
