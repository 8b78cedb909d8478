//! Reads a reply's body, as events or as one JSON object, within the node's time limits.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use ghostswarm_net as net;
use ghostswarm_net::sse;
use ghostswarm_protocol::{
    ToolCall,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd},
};
use reqwest::{Response, header::HeaderMap};
use tokio::time::{Instant, timeout_at};

use crate::{
    api::{DecodeError, Decoder},
    client::Client,
    error::{ErrorResponse, redact},
};

/// This bounds the memory that one reply can take in fields that no token limit covers.
const LARGEST_BODY: usize = 256 << 20;
const LARGEST_PLAIN_BODY: usize = 32 << 20;
/// Data this short that is not JSON is a keep-alive, such as `ping` or a time.
const LONGEST_PING: usize = 32;
/// How long the usage may lag behind the finish reason.
const USAGE_LAG: Duration = Duration::from_secs(3);
/// How long to wait after `[DONE]` for the body's end, without which the connection is not reused.
const END_LAG: Duration = Duration::from_millis(50);

enum Format {
    Unknown,
    Events(sse::Decoder),
    Plain(Vec<u8>),
}

pub(crate) struct Reader<'a> {
    client: Client<'a>,
    model: String,
    response: Response,
    format: Format,
    decoder: Box<dyn Decoder>,
    chunks: VecDeque<ReplyChunk>,
    bytes: usize,
    /// The deadline for the next token. Keep-alive comments reset the idle time-out, but not this.
    next_token_by: Instant,
    has_token: bool,
    done: bool,
    closed: bool,
    /// An error to report after the output that came before it.
    failure: Option<ModelError>,
}

fn broken(message: impl ToString) -> ModelError {
    ModelError::new(ModelErrorKind::BadReply, message.to_string())
}

impl<'a> Reader<'a> {
    pub fn new(
        client: Client<'a>,
        model: &str,
        response: Response,
        decoder: Box<dyn Decoder>,
        first_token_by: Instant,
    ) -> Self {
        Self {
            client,
            model: model.to_owned(),
            response,
            format: Format::Unknown,
            decoder,
            chunks: VecDeque::new(),
            bytes: 0,
            next_token_by: first_token_by,
            has_token: false,
            done: false,
            closed: false,
            failure: None,
        }
    }

    pub async fn next(&mut self) -> Result<ReplyChunk, ModelError> {
        loop {
            if let Some(reply_chunk) = self.chunks.pop_front() {
                let endpoint = self.client.endpoint;
                self.has_token = true;
                self.next_token_by =
                    Instant::now() + endpoint.first_token_timeout.max(endpoint.timeout);
                return Ok(reply_chunk);
            }
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            if self.closed {
                return match self.decoder.end(self.done) {
                    Ok(mut end) => {
                        // Usage that was reported before the reply began counts no output.
                        end.usage.take_if(|usage| usage.completion == 0 && self.has_token);
                        Ok(ReplyChunk::End(with_usable_calls(end)))
                    }
                    Err(DecodeError::Failed(error)) => Err(self.without_secrets(error)),
                    Err(DecodeError::NotAReply) => Err(broken("sent no reply")),
                };
            }
            self.failure = self.read().await.err();
        }
    }

    async fn read(&mut self) -> Result<(), ModelError> {
        let (finished, silence) = (self.decoder.is_finished(), self.client.endpoint.timeout);
        let time_limit = match (self.done, finished) {
            (true, _) => Some(END_LAG),
            (_, true) => Some(USAGE_LAG.min(silence)),
            _ => self.has_token.then_some(silence),
        };
        let deadline = time_limit.map_or(self.next_token_by, |time_limit| {
            self.next_token_by.min(Instant::now() + time_limit)
        });
        match timeout_at(deadline, self.response.chunk()).await {
            Ok(Ok(Some(bytes))) => self.take(&bytes),
            Ok(Ok(None)) => self.close(),
            _ if finished || self.done => self.close(),
            Ok(Err(error)) => Err(broken(format!("broke off its reply: {}", net::cause(error)))),
            Err(_) if self.has_token => Err(ModelError::new(
                ModelErrorKind::TimedOut,
                format!("fell silent for {silence:?} in mid-reply (`timeout`)"),
            )),
            Err(_) => Err(self.client.no_first_token()),
        }
    }

    fn take(&mut self, bytes: &[u8]) -> Result<(), ModelError> {
        self.bytes += bytes.len();
        if let Format::Unknown = self.format {
            // The first byte decides the format, because content types are too often wrong.
            self.format = match bytes.trim_ascii_start().first() {
                None => return Ok(()),
                Some(b'{' | b'[' | b'<') => Format::Plain(Vec::new()),
                Some(_) => Format::Events(sse::Decoder::default()),
            };
        }
        let mut events = Vec::new();
        match &mut self.format {
            Format::Events(decoder) if self.bytes <= LARGEST_BODY => {
                decoder.push(bytes, &mut events).map_err(broken)?
            }
            Format::Plain(body) if self.bytes <= LARGEST_PLAIN_BODY => {
                body.extend_from_slice(bytes)
            }
            _ => {
                return Err(broken(format!(
                    "sent a reply of more than {} bytes",
                    self.bytes - bytes.len()
                )));
            }
        }
        events.iter().try_for_each(|event| self.add(event))
    }

    fn close(&mut self) -> Result<(), ModelError> {
        self.closed = true;
        let mut events = Vec::new();
        match &mut self.format {
            Format::Events(decoder) => decoder.finish(&mut events),
            Format::Plain(body) => events.push(std::mem::take(body)),
            Format::Unknown => {}
        }
        events.iter().try_for_each(|event| self.add(event))
    }

    fn add(&mut self, event: &[u8]) -> Result<(), ModelError> {
        self.done |= event == b"[DONE]";
        let is_ping = matches!(self.format, Format::Events(_))
            && !event.starts_with(b"{")
            && event.len() <= LONGEST_PING;
        if self.done || is_ping {
            return Ok(());
        }
        let decoded = match self.format {
            Format::Plain(_) => self.decoder.whole(event, &mut self.chunks),
            _ => self.decoder.event(event, &mut self.chunks),
        };
        decoded.map_err(|error| match error {
            DecodeError::Failed(error) => self.without_secrets(error),
            DecodeError::NotAReply => {
                let (status, node) = (self.response.status(), Some(self.client.endpoint));
                ErrorResponse::of(status, &HeaderMap::new(), event, node)
                    .into_error(&self.model, false)
            }
        })
    }

    fn without_secrets(&self, error: ModelError) -> ModelError {
        ModelError { message: redact(error.message, self.client.endpoint), ..error }
    }
}

/// Gives each tool call an id that no other call of the reply has, and arguments if it has none.
pub(crate) fn with_usable_calls(mut end: ReplyEnd) -> ReplyEnd {
    let others = end.details.other_choices.iter_mut().flat_map(|choice| &mut choice.tool_calls);
    let mut ids = HashSet::new();
    for call in end.tool_calls.iter_mut().chain(others) {
        if call.id.is_empty() || !ids.insert(call.id.clone()) {
            call.id = ToolCall::fresh_id();
        }
        if call.function.arguments.trim().is_empty() {
            call.function.arguments = "{}".into();
        }
    }
    end
}
