//! HTTP requests to one server, with its key, its time limits, and messages for network errors.

use ghostswarm_net as net;
use ghostswarm_protocol::{
    Api,
    ports::{ModelError, ModelErrorKind},
};
use reqwest::{
    Method, RequestBuilder, Response, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use tokio::time::timeout;

use crate::{Endpoint, error::ErrorResponse, registry::model_api};

#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    pub endpoint: &'a Endpoint,
    pub api: Api,
}

impl Client<'_> {
    /// Starts a request that carries the endpoint's key and headers.
    pub fn request(self, method: Method, url: Url) -> Result<RequestBuilder, ModelError> {
        self.request_with(method, url, &[])
    }

    /// Does the same, with further headers that the endpoint's own may replace.
    pub fn request_with(
        self,
        method: Method,
        url: Url,
        more: &[(&'static str, String)],
    ) -> Result<RequestBuilder, ModelError> {
        let client = net::client(&url).map_err(|why| {
            ModelError::new(ModelErrorKind::Misconfigured, format!("cannot be called: {why}"))
        })?;
        let more = more.iter().map(|(name, value)| (*name, value.as_str()));
        let mut headers = HeaderMap::new();
        for (name, value) in model_api(self.api).headers().iter().copied().chain(more) {
            headers
                .extend(value.parse::<HeaderValue>().map(|it| (HeaderName::from_static(name), it)));
        }
        headers.extend(self.key_header());
        Ok(client
            .request(method, url)
            .headers(headers)
            .headers(self.endpoint.headers.map().clone()))
    }

    /// Returns the URL of a route that only OpenAI's API has, such as `/embeddings`.
    pub fn openai_url(self, route: &str) -> Url {
        match self.endpoint.api {
            Api::Gemini => self.endpoint.url.route(Api::Gemini, &format!("/openai{route}")),
            _ => self.endpoint.url.route(Api::Chat, route),
        }
    }

    fn key_header(self) -> Option<(HeaderName, HeaderValue)> {
        let Endpoint { key, key_header, url, .. } = self.endpoint;
        let key = key.as_ref()?.expose();
        let name = match key_header {
            Some(name) => name.clone(),
            // Azure's dated API takes only a token in `authorization`, and its tokens are JWTs.
            None if url.is_azure() && self.api != Api::Anthropic && !key.starts_with("eyJ") => {
                HeaderName::from_static("api-key")
            }
            None => HeaderName::from_static(model_api(self.api).key_header()),
        };
        let text = if name == AUTHORIZATION { format!("Bearer {key}") } else { key.to_owned() };
        let mut value = HeaderValue::try_from(text).ok()?;
        value.set_sensitive(true);
        Some((name, value))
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
