//! Reads a completion from its streamed chunks, or from one JSON body.

use std::collections::VecDeque;

use ghostswarm_protocol::{
    Delta, Extra, Finish, ProviderData, Reply, ReplyDetails,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd, TokenCounts},
};
use ghostswarm_wire::chat::token_counts;
use serde::Deserialize;
use serde_json::{Value, json};

use super::choice::Choice;
use crate::api::{DecodeError, Decoder};

/// Servers write -9999 for "very unlikely", and one such token would drown all the others.
const MIN_LOGPROB: f64 = -20.0;

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<ChunkChoice>>,
    usage: Option<Value>,
    /// Groq may report a stream's usage only here.
    x_groq: Option<Value>,
    /// Venice reports the cost beside the usage.
    cost: Option<Value>,
    error: Option<Value>,
    /// An error that has no `error` object has this.
    message: Option<Value>,
}

#[derive(Deserialize)]
struct ChunkChoice {
    index: Option<usize>,
    delta: Option<Extra>,
    message: Option<Extra>,
    finish_reason: Option<String>,
    /// The reason that the server behind OpenRouter gave.
    native_finish_reason: Option<String>,
    logprobs: Option<Value>,
    error: Option<Value>,
}

/// What has arrived of one choice.
#[derive(Default)]
struct Progress {
    choice: Choice,
    /// The finish reason, once the server has sent one. It is an error if the server gave up.
    finish: Option<Result<Finish, ModelError>>,
    /// The text of a choice after the first, which is not streamed.
    text: String,
    /// The tokens with their log-probabilities, if the client gets them.
    tokens: Vec<Value>,
    started: bool,
}

pub(crate) struct ChatDecoder {
    /// One entry for each choice that was asked for, and at least one.
    choices: Vec<Progress>,
    /// The index of the first choice that arrived, if only one was asked for.
    first_index: Option<usize>,
    keeps_logprobs: bool,
    usage: Option<TokenCounts>,
    is_usage_final: bool,
    /// The sum of the log-probabilities of the first choice's answer, and their number.
    logprobs: (f64, f64),
}

impl ChatDecoder {
    pub fn new(choices: u32, keeps_logprobs: bool) -> Self {
        let choices = (0..choices.max(1)).map(|_| Progress::default()).collect();
        Self {
            choices,
            first_index: None,
            keeps_logprobs,
            usage: None,
            is_usage_final: false,
            logprobs: (0.0, 0.0),
        }
    }

    fn add(&mut self, index: usize, next: ChunkChoice, out: &mut VecDeque<ReplyChunk>) {
        let Some(progress) = self.choices.get_mut(index) else { return };
        let delta = next.delta.filter(|delta| !delta.is_empty() || progress.started);
        let whole = delta.is_none() && next.message.is_some();
        let chunks = progress.choice.add(delta.or(next.message).unwrap_or_default(), whole);
        progress.started |= !chunks.is_empty();
        let reason = next.finish_reason.filter(|reason| !reason.is_empty());
        let reason =
            reason.map(|reason| finish(&reason, &next.native_finish_reason.unwrap_or_default()));
        progress.finish = reason.or(progress.finish.take()).or(whole.then_some(Ok(Finish::Stop)));

        if let Some(Value::Array(tokens)) =
            next.logprobs.and_then(|mut it| it.get_mut("content").map(Value::take))
        {
            if index == 0 && chunks.iter().any(|it| matches!(it, ReplyChunk::Delta(Delta::Text(_))))
            {
                for logprob in tokens.iter().filter_map(|token| token["logprob"].as_f64()) {
                    self.logprobs.0 += logprob.clamp(MIN_LOGPROB, 0.0);
                    self.logprobs.1 += 1.0;
                }
            }
            if self.keeps_logprobs {
                progress.tokens.extend(tokens);
            }
        }
        out.extend(chunks.into_iter().map(|chunk| match chunk {
            ReplyChunk::Delta(Delta::Text(text)) if index > 0 => {
                progress.text += &text;
                ReplyChunk::ToolBytes(text.len())
            }
            ReplyChunk::Delta(Delta::Thinking(text)) if index > 0 => {
                ReplyChunk::ToolBytes(text.len())
            }
            chunk => chunk,
        }));
    }
}

impl Decoder for ChatDecoder {
    fn event(&mut self, data: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        let Chunk { choices, usage, x_groq, cost, error, message } = serde_json::from_slice(data)?;
        let choices = choices.unwrap_or_default();
        let has_failed = choices.iter().any(|choice| choice.error.is_some());
        if error.is_some() || has_failed || (message.is_some() && choices.is_empty()) {
            return Err(DecodeError::NotAReply);
        }
        let usage = usage.or_else(|| x_groq?.get("usage").cloned());
        let has_usage = usage.is_some();
        if let Some(Value::Object(mut usage)) = usage {
            usage.entry("cost").or_insert(cost.into());
            self.usage = token_counts(&usage.into()).or(self.usage);
        }
        for (position, choice) in choices.into_iter().enumerate() {
            let index = choice.index.unwrap_or(position);
            // A server may give its only choice any index, or send more choices than were asked for.
            let first =
                if self.choices.len() > 1 { 0 } else { *self.first_index.get_or_insert(index) };
            if let Some(index) = index.checked_sub(first) {
                self.add(index, choice, out);
            }
        }
        self.is_usage_final |= has_usage && self.is_finished();
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.choices.iter().all(|progress| progress.finish.is_some())
    }

    fn end(&mut self, saw_done: bool) -> Result<ReplyEnd, DecodeError> {
        let asked = self.choices.len();
        // Usage that came before the finish reason need not be the whole call's.
        let usage = self.usage.filter(|_| self.is_usage_final).map(Box::new);
        let sent = self.choices.drain(..).enumerate();
        let sent = sent.filter(|(index, it)| *index == 0 || it.started || it.finish.is_some());
        let mut other_choices: Vec<_> = sent
            .map(|(_, it)| it.into_reply(saw_done))
            .collect::<Result<_, _>>()
            .map_err(|error| ModelError { usage, ..error })?;
        if other_choices.is_empty() {
            return Err(DecodeError::NotAReply);
        }
        let written = other_choices.len();
        let warning = (written < asked).then(|| {
            format!("`n` asked for {asked} choices, and the model's server wrote {written}")
        });
        let Reply { finish, tool_calls, provider_data, refusal, details, .. } =
            other_choices.remove(0);
        let (sum, tokens) = self.logprobs;
        Ok(ReplyEnd {
            finish,
            tool_calls,
            provider_data,
            refusal,
            warnings: warning.into_iter().collect(),
            usage: self.usage,
            logprob: (tokens > 0.0).then(|| sum / tokens),
            details: ReplyDetails { other_choices, ..details },
            ..ReplyEnd::default()
        })
    }
}

impl Progress {
    fn into_reply(mut self, saw_done: bool) -> Result<Reply, ModelError> {
        let finish = match self.finish {
            Some(finish) => finish?,
            None if saw_done && self.started => Finish::Stop,
            None => {
                let why = "closed the stream before the reply was finished";
                return Err(ModelError::new(ModelErrorKind::BadReply, why));
            }
        };
        let refusal = Some(std::mem::take(&mut self.choice.refusal)).filter(|it| !it.is_empty());
        let (tool_calls, extra) = self.choice.into_calls();
        let logprobs =
            (!self.tokens.is_empty()).then(|| json!({"content": self.tokens, "refusal": null}));
        Ok(Reply {
            text: self.text,
            finish: if finish == Finish::Stop && !tool_calls.is_empty() {
                Finish::ToolCalls
            } else {
                finish
            },
            tool_calls,
            provider_data: ProviderData { extra, ..ProviderData::default() },
            refusal,
            details: ReplyDetails { logprobs, other_choices: Vec::new() },
            ..Reply::default()
        })
    }
}

fn finish(reason: &str, native_reason: &str) -> Result<Finish, ModelError> {
    let both = format!("{reason} {native_reason}").to_lowercase();
    if both.contains("malformed") || both.contains("unexpected_tool_call") {
        let why = "reported that the model wrote a malformed tool call";
        return Err(ModelError::new(ModelErrorKind::MalformedCall, why));
    }
    // Gemini follows some reasons with a colon and its own name for them.
    match both.split([' ', ':']).next().unwrap_or_default() {
        "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
            Ok(Finish::Length)
        }
        "tool_calls" | "function_call" => Ok(Finish::ToolCalls),
        "content_filter" | "safety" | "recitation" | "sensitive" | "refusal" => {
            Ok(Finish::ContentFilter)
        }
        word @ ("error" | "abort" | "insufficient_system_resource" | "network_error") => {
            let why = format!("gave up on the reply, with finish_reason `{word}`");
            Err(ModelError::new(ModelErrorKind::BadReply, why))
        }
        _ => Ok(Finish::Stop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_choices_stay_apart_whether_or_not_they_were_asked_for() {
        for (asked, others) in [(1, vec![]), (2, vec!["bd"])] {
            let (mut decoder, mut out) = (ChatDecoder::new(asked, false), VecDeque::new());
            for (at, text) in ["a", "b", "c", "d"].into_iter().enumerate() {
                let chunk = json!({"choices": [{"index": at % 2, "delta": {"content": text}}]});
                decoder.event(chunk.to_string().as_bytes(), &mut out).unwrap();
            }
            out.retain(|chunk| matches!(chunk, ReplyChunk::Delta(_)));
            assert_eq!(out, ["a", "c"].map(|text| ReplyChunk::Delta(Delta::Text(text.into()))));
            let choices = decoder.end(true).unwrap().details.other_choices;
            assert_eq!(choices.iter().map(|it| it.text.as_str()).collect::<Vec<_>>(), others);
        }
    }
}
