//! Builds a reply from Gemini's responses. A stream's events have the form of a whole response.

use std::{collections::VecDeque, mem};

use ghostswarm_protocol::{
    Delta, Extra, Finish, FunctionCall, Thinking, Tokens, ToolCall, excerpt,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd, TokenCounts},
};
use serde::Deserialize;
use serde_json::Value;

use super::contents::{SIGNATURE, THOUGHT};
use crate::api::{DecodeError, Decoder};

/// This bounds the memory of a reply whose parts are empty, and so count against no other limit.
const MAX_PARTS: usize = 10_000;

/// The finish reasons of a model that failed to write a tool call.
const MALFORMED: [&str; 4] = [
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "TOO_MANY_TOOL_CALLS",
];
/// The finish reasons of a reply that a filter stopped, each also with the prefix `IMAGE_`.
const FILTERED: [&str; 7] =
    ["SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<Feedback>,
    usage_metadata: Option<Usage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    index: Option<u32>,
    content: Option<Content>,
    finish_reason: Option<String>,
    finish_message: Option<String>,
}

#[derive(Deserialize)]
struct Content {
    parts: Option<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    text: Option<String>,
    thought: Option<bool>,
    thought_signature: Option<String>,
    function_call: Option<Call>,
    #[serde(flatten)]
    other: Extra,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    name: String,
    args: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
    block_reason_message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    prompt_token_count: Option<u32>,
    tool_use_prompt_token_count: Option<u32>,
    cached_content_token_count: Option<u32>,
    candidates_token_count: Option<u32>,
    thoughts_token_count: Option<u32>,
}

impl Usage {
    /// Gemini counts thoughts apart from the reply, and bills both as output.
    fn counts(self) -> Option<TokenCounts> {
        let count = |tokens: Option<u32>| Tokens::from(tokens.unwrap_or_default());
        Some(TokenCounts {
            prompt: Tokens::from(self.prompt_token_count?)
                + count(self.tool_use_prompt_token_count),
            completion: count(self.candidates_token_count) + count(self.thoughts_token_count),
            cached: count(self.cached_content_token_count),
            reasoning: count(self.thoughts_token_count),
            ..TokenCounts::default()
        })
    }
}

#[derive(Default)]
pub(super) struct ResponseDecoder {
    end: ReplyEnd,
    has_text: bool,
    finish_reason: Option<String>,
    finish_message: Option<String>,
}

fn failure(kind: ModelErrorKind, why: impl Into<String>) -> DecodeError {
    ModelError::new(kind, why).into()
}

impl ResponseDecoder {
    fn add(
        &mut self,
        response: Response,
        out: &mut VecDeque<ReplyChunk>,
    ) -> Result<(), DecodeError> {
        let Response { candidates, prompt_feedback, usage_metadata, error: None } = response else {
            return Err(DecodeError::NotAReply);
        };
        self.end.usage = usage_metadata.and_then(Usage::counts).or(self.end.usage);
        if let Some(Feedback { block_reason: Some(reason), block_reason_message }) = prompt_feedback
        {
            let plain = || format!("The provider blocked the prompt: {reason}.");
            self.end.refusal = Some(block_reason_message.unwrap_or_else(plain));
        }
        let first = candidates.into_iter().flatten().find(|it| it.index.unwrap_or_default() == 0);
        let Some(Candidate { content, finish_reason, finish_message, .. }) = first else {
            return Ok(());
        };
        if finish_reason
            .as_deref()
            .is_some_and(|it| !matches!(it, "" | "FINISH_REASON_UNSPECIFIED"))
        {
            (self.finish_reason, self.finish_message) = (finish_reason, finish_message);
        }
        for part in content.and_then(|content| content.parts).into_iter().flatten() {
            if self.end.tool_calls.len() + self.end.provider_data.thinking.len() >= MAX_PARTS {
                return Err(failure(ModelErrorKind::BadReply, "sent a reply with too many parts"));
            }
            self.add_part(part, out);
        }
        Ok(())
    }

    fn add_part(&mut self, part: Part, out: &mut VecDeque<ReplyChunk>) {
        let Part { text, thought, thought_signature: signature, function_call, mut other } = part;
        let kept = &mut self.end.provider_data.thinking;
        if let Some(Call { id, name, args }) = function_call {
            let arguments = args.map_or_else(|| "{}".into(), |args| args.to_string());
            out.push_back(ReplyChunk::ToolBytes(name.len() + arguments.len()));
            self.end.tool_calls.push(ToolCall {
                id: id.unwrap_or_else(ToolCall::fresh_id),
                function: FunctionCall { name, arguments },
                extra: signature.map(|it| (SIGNATURE.to_owned(), it.into())).into_iter().collect(),
                ..ToolCall::default()
            });
        } else if thought == Some(true) {
            let text = text.unwrap_or_default();
            match kept.last_mut() {
                Some(last) if last.signature.is_none() && last.extra.contains_key(THOUGHT) => {
                    last.text += &text;
                    last.signature = signature;
                }
                _ => {
                    let extra = Extra::from_iter([(THOUGHT.to_owned(), true.into())]);
                    kept.push(Thinking { text: text.clone(), signature, extra });
                }
            }
            out.extend((!text.is_empty()).then_some(ReplyChunk::Delta(Delta::Thinking(text))));
        } else if let Some(text) = text {
            kept.extend(
                signature.map(|it| Thinking { signature: Some(it), ..Thinking::default() }),
            );
            self.has_text |= !text.is_empty();
            out.extend((!text.is_empty()).then_some(ReplyChunk::Delta(Delta::Text(text))));
        } else if other.shift_remove("inlineData").is_some() {
            self.end.warnings =
                vec!["an image or a sound in the model's reply was left out".into()];
        } else if signature.is_some() || !other.is_empty() {
            kept.push(Thinking { text: String::new(), signature, extra: other });
        }
    }
}

impl Decoder for ResponseDecoder {
    fn event(&mut self, data: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        self.add(serde_json::from_slice(data)?, out)
    }

    /// A server that ignores `alt=sse` sends a stream's events as one list.
    fn whole(&mut self, body: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        if body.trim_ascii_start().starts_with(b"[") {
            let responses: Vec<Response> = serde_json::from_slice(body)?;
            return responses.into_iter().try_for_each(|response| self.add(response, out));
        }
        self.event(body, out)?;
        if !self.is_finished() && !self.has_text && self.end.tool_calls.is_empty() {
            return Err(DecodeError::NotAReply);
        }
        self.finish_reason.get_or_insert_with(|| "STOP".into());
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.finish_reason.is_some() || self.end.refusal.is_some()
    }

    fn end(&mut self, saw_done: bool) -> Result<ReplyEnd, DecodeError> {
        if !self.is_finished() && !saw_done {
            return Err(failure(
                ModelErrorKind::BadReply,
                "ended its reply before it was complete",
            ));
        }
        let (mut end, message) = (mem::take(&mut self.end), self.finish_message.take());
        let reason = self.finish_reason.as_deref().unwrap_or("STOP");
        let has_calls = !end.tool_calls.is_empty();
        let usage = end.usage;
        let stopped = |kind| {
            let details = format!("{reason} {}", message.as_deref().unwrap_or_default());
            let why = format!("ended its reply with {}", excerpt(details.trim_end(), 300));
            DecodeError::from(ModelError {
                usage: usage.map(Box::new),
                ..ModelError::new(kind, why)
            })
        };
        end.finish = match reason {
            _ if end.refusal.is_some() => Finish::ContentFilter,
            "MAX_TOKENS" => Finish::Length,
            _ if FILTERED.contains(&reason.trim_start_matches("IMAGE_")) => {
                let plain = || format!("The provider blocked the reply: {reason}.");
                end.refusal = Some(message.clone().unwrap_or_else(plain));
                end.tool_calls.clear();
                Finish::ContentFilter
            }
            // A whole call of a tool that was not offered is for the caller to answer.
            "UNEXPECTED_TOOL_CALL" if has_calls => Finish::ToolCalls,
            _ if MALFORMED.contains(&reason) => return Err(stopped(ModelErrorKind::MalformedCall)),
            _ if has_calls => Finish::ToolCalls,
            "STOP" => Finish::Stop,
            _ if self.has_text => {
                end.warnings
                    .push(format!("the model ended its reply with {}", excerpt(reason, 60)));
                Finish::Stop
            }
            _ => return Err(stopped(ModelErrorKind::BadReply)),
        };
        if end.tool_calls.is_empty() {
            end.provider_data.thinking.clear();
        }
        Ok(end)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decode(response: Value) -> Result<ReplyEnd, ModelErrorKind> {
        let mut decoder = ResponseDecoder::default();
        decoder.event(response.to_string().as_bytes(), &mut VecDeque::new()).unwrap();
        decoder.end(false).map_err(|error| match error {
            DecodeError::Failed(error) => error.kind,
            DecodeError::NotAReply => panic!("the response was read"),
        })
    }

    #[test]
    fn each_way_of_ending_is_an_answer_a_refusal_or_a_failure() {
        let ending = |reason: Value, parts: Value| {
            let candidate = json!({"content": {"parts": parts}, "finishReason": reason});
            decode(json!({"candidates": [candidate]}))
                .map(|end| (end.finish, end.refusal.is_some()))
        };
        let (text, call) = (json!([{"text": "Hi"}]), json!([{"functionCall": {"name": "now"}}]));
        assert_eq!(ending("STOP".into(), call), Ok((Finish::ToolCalls, false)));
        assert_eq!(ending("MAX_TOKENS".into(), Value::Null), Ok((Finish::Length, false)));
        assert_eq!(ending("IMAGE_SAFETY".into(), Value::Null), Ok((Finish::ContentFilter, true)));
        let malformed = ending("MALFORMED_FUNCTION_CALL".into(), text.clone());
        assert_eq!(malformed, Err(ModelErrorKind::MalformedCall));
        assert_eq!(ending("OTHER".into(), Value::Null), Err(ModelErrorKind::BadReply));
        assert_eq!(ending(Value::Null, text), Err(ModelErrorKind::BadReply));
        let blocked = decode(json!({"promptFeedback": {"blockReason": "BLOCKLIST"}})).unwrap();
        assert_eq!(blocked.refusal.unwrap(), "The provider blocked the prompt: BLOCKLIST.");
    }
}
