//! Learns which parameters a server accepts, from its errors and replies.

use std::sync::Mutex;

use futures_util::{StreamExt, stream};
use ghostswarm_protocol::{
    Delta, Finish, Prompt, Tokens, lock,
    ports::{ReplyChunk, ReplyEnd, ReplyStream},
    structured::Format,
};

use super::{error_response::ErrorResponse, formats::Formats};

/// The ways in which a server departs from OpenAI's API, as learned from its errors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Dialect {
    pub max_completion_tokens: bool,
    pub no_temperature: bool,
    pub no_stream_options: bool,
    no_logprobs: bool,
    /// llama.cpp gives log-probabilities, but not in a streamed call that offers tools.
    no_logprobs_with_tools: bool,
    pub max_output: Option<Tokens>,
    pub formats: Formats,
}

impl Dialect {
    /// Adjusts the dialect to an error, unless the client chose the refused value. Returns whether
    /// anything changed. Each adjustment is made only once, so retries end.
    pub fn adapt(&mut self, rejection: &ErrorResponse, prompt: &Prompt, limit: Tokens) -> bool {
        let before = *self;
        if let Some(most) = rejection.output_cap(limit) {
            self.max_output.get_or_insert(most);
        } else if rejection.rejects_param("max_tokens") && !self.max_completion_tokens {
            self.max_completion_tokens = true;
        } else if rejection.is_about("stream_options") && !self.no_stream_options {
            self.no_stream_options = true;
        } else if rejection.is_about("temperature") && client_temperature(prompt).is_none() {
            self.no_temperature = true;
        } else if self.asks_logprobs(prompt) && rejection.mentions("logprobs") {
            self.no_logprobs_with_tools = true;
            self.no_logprobs = prompt.tools.is_empty() || !rejection.mentions("tools");
        } else {
            self.formats.adapt(rejection, prompt);
        }
        *self != before
    }

    pub fn asks_logprobs(self, prompt: &Prompt) -> bool {
        let refused =
            if prompt.tools.is_empty() { self.no_logprobs } else { self.no_logprobs_with_tools };
        prompt.is_verified() && !refused
    }
}

/// Returns the temperature that the client set. For a vote, 0 counts as not set, because it would
/// make every sample the same.
pub(super) fn client_temperature(prompt: &Prompt) -> Option<f64> {
    prompt.sampling.temperature.filter(|temperature| !prompt.is_vote_sample || *temperature > 0.0)
}

/// Passes a reply's stream through unchanged. If the reply ignores the `response_format` parameter,
/// later calls describe the format in the prompt too.
pub(super) fn watch_format<'a>(
    reply_chunks: ReplyStream<'a>,
    prompt: &'a Prompt,
    dialect: &'a Mutex<Dialect>,
) -> ReplyStream<'a> {
    if !prompt.sampling.structured() || lock(dialect).formats.needs_description(prompt) {
        return reply_chunks;
    }
    let watch = move |(mut reply_chunks, mut text): (ReplyStream<'a>, String)| async move {
        let reply_chunk = reply_chunks.next().await?;
        match &reply_chunk {
            Ok(ReplyChunk::Delta(Delta::Text(more))) => text += more,
            Ok(ReplyChunk::End(ReplyEnd { finish: Finish::Stop, tool_calls, .. }))
                if tool_calls.is_empty() =>
            {
                let answer = text.rsplit("</think>").next().unwrap_or_default();
                if let Ok(Some(format)) = Format::of(&prompt.sampling).await
                    && format.read(answer, false).await.is_err()
                {
                    lock(dialect).formats.wants_description = true;
                }
            }
            _ => {}
        }
        Some((reply_chunk, (reply_chunks, text)))
    };
    stream::unfold((reply_chunks, String::new()), watch).boxed_local()
}
