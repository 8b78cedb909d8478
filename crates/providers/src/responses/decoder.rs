//! Builds a reply from the events of a response, or from the whole response.

use std::collections::VecDeque;

use ghostswarm_protocol::{
    Delta, Finish, ReplyDetails,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd, TokenCounts},
};
use ghostswarm_wire::responses::{Output, token_counts};
use serde_json::{Value, json};

use crate::api::{DecodeError, Decoder};

/// This bounds the memory of a reply whose items have no deltas, and so count against no other limit.
const MAX_ITEMS: usize = 10_000;

#[derive(Default)]
pub(super) struct ResponseDecoder {
    /// The items that the stream has completed.
    items: Vec<Value>,
    /// The item that is being written, with the arguments that have arrived if it is a call.
    open: Value,
    has_text: bool,
    has_thinking: bool,
    /// Whether the next thinking begins a new part.
    needs_break: bool,
    ending: Option<Ending>,
}

struct Ending {
    finish: Finish,
    output: Output,
    usage: Option<TokenCounts>,
}

impl ResponseDecoder {
    fn delta(&mut self, kind: &str, delta: &str, out: &mut VecDeque<ReplyChunk>) {
        out.push_back(match kind {
            "output_text" => {
                self.has_text = true;
                ReplyChunk::Delta(Delta::Text(delta.into()))
            }
            "reasoning_summary_text" | "reasoning_text" | "reasoning" => {
                let is_new = std::mem::take(&mut self.needs_break) && self.has_thinking;
                self.has_thinking = true;
                let gap = if is_new { "\n\n" } else { "" };
                ReplyChunk::Delta(Delta::Thinking(format!("{gap}{delta}")))
            }
            _ => {
                if let ("function_call_arguments", Some(Value::String(arguments))) =
                    (kind, self.open.get_mut("arguments"))
                {
                    arguments.push_str(delta);
                }
                ReplyChunk::ToolBytes(delta.len())
            }
        });
    }

    fn finish(
        &mut self,
        mut response: Value,
        out: &mut VecDeque<ReplyChunk>,
    ) -> Result<(), DecodeError> {
        let status = response["status"].as_str().unwrap_or_default();
        if !response["error"].is_null() || status == "failed" {
            return Err(DecodeError::NotAReply);
        }
        let finish = match (status, response["incomplete_details"]["reason"].as_str()) {
            ("queued" | "in_progress" | "cancelled", _) => {
                return Err(bad_reply(format!("gave a response that is `{status}`, not complete")));
            }
            (_, Some("content_filter")) => Finish::ContentFilter,
            ("incomplete", _) => Finish::Length,
            _ => Finish::Stop,
        };
        // Some servers list no items in the last event, and others send them only there.
        match response.get_mut("output").map(Value::take) {
            Some(Value::Array(all)) if all.len() > self.items.len() => self.items = all,
            _ if self.open["type"] == "function_call" => self.items.push(self.open.take()),
            _ => {}
        }
        let mut output = Output::read(&self.items);
        let (thinking, text) =
            (std::mem::take(&mut output.thinking), std::mem::take(&mut output.text));
        if !self.has_thinking && !thinking.is_empty() {
            out.push_back(ReplyChunk::Delta(Delta::Thinking(thinking)));
        }
        if !self.has_text && !text.is_empty() {
            out.push_back(ReplyChunk::Delta(Delta::Text(text)));
        }
        self.ending = Some(Ending { finish, output, usage: token_counts(&response["usage"]) });
        Ok(())
    }

    /// The log-probabilities of the text's tokens, in the form of chat completions.
    fn logprobs(&self) -> Option<Value> {
        let parts = self.items.iter().filter_map(|item| item["content"].as_array()).flatten();
        let tokens: Vec<_> =
            parts.filter_map(|part| part["logprobs"].as_array()).flatten().collect();
        (!tokens.is_empty()).then(|| json!({"content": tokens, "refusal": null}))
    }
}

impl Decoder for ResponseDecoder {
    fn event(&mut self, data: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        let mut event: Value = serde_json::from_slice(data)?;
        if self.is_finished() {
            return Ok(());
        }
        let Some(Value::String(kind)) = event.get_mut("type").map(Value::take) else {
            return if event["error"].is_null() { Ok(()) } else { Err(DecodeError::NotAReply) };
        };
        match kind.strip_prefix("response.").unwrap_or(&kind) {
            "error" | "failed" => return Err(DecodeError::NotAReply),
            "completed" | "incomplete" | "done" => self.finish(event["response"].take(), out)?,
            "output_item.added" => {
                (self.open, self.needs_break) = (event["item"].take(), true);
            }
            "output_item.done" if self.items.len() >= MAX_ITEMS => {
                return Err(bad_reply("sent a reply with too many items".into()));
            }
            "output_item.done" => {
                let mut item = event["item"].take();
                let open = self.open.take();
                // Some servers send a call's arguments only as deltas.
                if item["arguments"] == "" && item["call_id"] == open["call_id"] {
                    item["arguments"] = open["arguments"].clone();
                }
                self.items.push(item);
            }
            "reasoning_summary_part.added" => self.needs_break = true,
            other => {
                let delta = event["delta"].as_str().filter(|delta| !delta.is_empty());
                if let Some((kind, delta)) = other.strip_suffix(".delta").zip(delta) {
                    self.delta(kind, delta, out);
                }
            }
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8], out: &mut VecDeque<ReplyChunk>) -> Result<(), DecodeError> {
        let response: Value = serde_json::from_slice(body)?;
        if !response["output"].is_array() {
            return Err(DecodeError::NotAReply);
        }
        self.finish(response, out)
    }

    fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    fn end(&mut self, _saw_done: bool) -> Result<ReplyEnd, DecodeError> {
        let Ending { finish, output, usage } = self
            .ending
            .take()
            .ok_or_else(|| bad_reply("ended its stream before the response was complete".into()))?;
        let Output { tool_calls, provider_data, refusal, .. } = output;
        let has_calls = finish == Finish::Stop && !tool_calls.is_empty();
        Ok(ReplyEnd {
            finish: if has_calls { Finish::ToolCalls } else { finish },
            tool_calls,
            provider_data,
            refusal,
            usage,
            details: ReplyDetails { logprobs: self.logprobs(), ..ReplyDetails::default() },
            ..ReplyEnd::default()
        })
    }
}

fn bad_reply(why: String) -> DecodeError {
    ModelError::new(ModelErrorKind::BadReply, why).into()
}
