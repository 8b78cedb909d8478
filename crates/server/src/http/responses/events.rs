//! Builds a response incrementally, and encodes the event that a streaming client gets for each
//! step.

use std::{io::Write, mem};

use actix_web::ResponseError;
use chrono::Utc;
use ghostswarm_protocol::{ChatOutput, Delta, Finish};
use ghostswarm_wire::responses::{Body, ClientTools, Item, Part, Status};
use serde_json::{Value, json};

use super::reply::Response;
use crate::http::{error::ApiError, event_stream};

/// Builds one response. Only the response's last item is ever in progress.
pub struct Writer {
    pub response: Response,
    tools: ClientTools,
    events: Events,
}

struct Events {
    /// The encoded events that have not been sent yet, or `None` if the client does not stream.
    frames: Option<Vec<u8>>,
    sent: u64,
}

impl Events {
    fn send(&mut self, kind: &str, fields: impl FnOnce() -> Value) {
        let Some(frames) = &mut self.frames else { return };
        let mut event = json!({"type": kind, "sequence_number": self.sent});
        if let (Value::Object(event), Value::Object(fields)) = (&mut event, fields()) {
            event.extend(fields);
        }
        let _ = writeln!(frames, "event: {kind}");
        event_stream::data(frames, &event);
        self.sent += 1;
    }

    /// Sends an event about an item's content, with `value` under the name `field`.
    fn send_content(&mut self, (index, id): (usize, &str), kind: &str, field: &str, value: Value) {
        self.send(&format!("response.{kind}"), || {
            let mut event = json!({"item_id": id, "output_index": index, field: value});
            if !kind.starts_with(ARGUMENTS) && !kind.starts_with(INPUT) {
                event["content_index"] = 0.into();
            }
            if kind.starts_with(TEXT) {
                event["logprobs"] = json!([]);
            }
            event
        });
    }
}

// The prefixes of the event names for each kind of item.
const THINKING: &str = "reasoning_text";
const TEXT: &str = "output_text";
const ARGUMENTS: &str = "function_call_arguments";
const INPUT: &str = "custom_tool_call_input";
const REFUSAL: &str = "refusal";

/// Returns the prefix of an item's event names, the name of its text in the last such event, and
/// the text. It returns `None` for an item that is sent whole.
fn contents(body: &mut Body) -> Option<(&'static str, &'static str, &mut String)> {
    match body {
        Body::Reasoning { content, .. } | Body::Message { content, .. } => {
            Some(match content.last_mut()? {
                Part::ReasoningText { text } => (THINKING, "text", text),
                Part::OutputText { text, .. } => (TEXT, "text", text),
                Part::Refusal { refusal } => (REFUSAL, "refusal", refusal),
            })
        }
        Body::FunctionCall { arguments, .. } => Some((ARGUMENTS, "arguments", arguments)),
        Body::CustomToolCall { input, .. } => Some((INPUT, "input", input)),
        Body::ApplyPatchCall { .. } | Body::ShellCall { .. } | Body::ToolSearchCall { .. } => None,
    }
}

fn empty_text() -> Part {
    Part::OutputText { text: String::new(), annotations: Vec::new(), logprobs: Vec::new() }
}

/// Converts the `logprobs` of a chat completion, in which `bytes` may be null.
fn token_logprobs(tokens: &Value) -> Vec<Value> {
    let entry = |token: &Value| {
        let bytes = token["bytes"].as_array().cloned().unwrap_or_default();
        json!({"token": token["token"], "logprob": token["logprob"], "bytes": bytes})
    };
    let with_alternatives = |token: &Value| {
        let mut converted = entry(token);
        converted["top_logprobs"] =
            token["top_logprobs"].as_array().into_iter().flatten().map(entry).collect();
        converted
    };
    tokens.as_array().into_iter().flatten().map(with_alternatives).collect()
}

/// Returns the item that is being written, with its index.
fn open_item(response: &mut Response) -> Option<(usize, &mut Item)> {
    let last = response.output.iter_mut().enumerate().next_back();
    last.filter(|(_, item)| item.status == Status::InProgress)
}

impl Writer {
    pub fn begin(response: Response, tools: ClientTools, streaming: bool) -> Self {
        let events = Events { frames: streaming.then(Vec::new), sent: 0 };
        let mut writer = Self { response, tools, events };
        writer.send_response("response.created");
        writer.send_response("response.in_progress");
        writer
    }

    /// Takes the events that are not sent yet.
    pub fn frames(&mut self) -> Vec<u8> {
        self.events.frames.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Appends a delta. A change between thinking and text starts a new item.
    pub fn write(&mut self, delta: Delta) {
        let (kind, part, text) = match delta {
            Delta::Thinking(text) => (THINKING, Part::ReasoningText { text: String::new() }, text),
            Delta::Text(text) => (TEXT, empty_text(), text),
        };
        if text.is_empty() {
            return;
        }
        let open = open_item(&mut self.response).and_then(|(_, item)| contents(&mut item.body));
        if open.is_none_or(|(open, ..)| open != kind) {
            self.open_part(part);
        }
        self.append(text);
    }

    /// Adds the parts of the run's result that were not streamed, and sets the final status.
    pub fn complete(&mut self, reply: ChatOutput) {
        let ChatOutput {
            text, thinking, tool_calls, refusal, details, finish_reason: finish, ..
        } = reply;
        if self.response.output.is_empty() {
            self.write(Delta::Thinking(thinking));
        }
        let is_message = |item: &Item| matches!(item.body, Body::Message { .. });
        let needs_text = !text.is_empty() || (tool_calls.is_empty() && refusal.is_none());
        if needs_text && !self.response.output.iter().any(is_message) {
            self.open_part(empty_text());
            self.append(text);
        }
        if let Some(tokens) = &details.logprobs
            && let Some((_, Item { body: Body::Message { content, .. }, .. })) =
                open_item(&mut self.response)
            && let Some(Part::OutputText { logprobs, .. }) = content.last_mut()
        {
            *logprobs = token_logprobs(&tokens["content"]);
        }
        if let Some(refusal) = refusal {
            self.open_part(Part::Refusal { refusal: String::new() });
            self.append(refusal);
        }
        for call in tool_calls {
            let mut body = self.tools.item(call);
            let text = contents(&mut body).map(|(.., text)| mem::take(text));
            self.open(body);
            self.append(text.unwrap_or_default());
        }
        let reason = match finish {
            Finish::Length => Some("max_output_tokens"),
            Finish::ContentFilter => Some("content_filter"),
            Finish::Stop | Finish::ToolCalls => None,
        };
        let status = if reason.is_some() { Status::Incomplete } else { Status::Completed };
        self.close(status);
        self.response.status = status;
        self.response.incomplete_details = reason.map(|reason| json!({"reason": reason}));
        self.response.completed_at = reason.is_none().then(|| Utc::now().timestamp());
    }

    /// Sends the last event. Call this after `complete`.
    pub fn end(&mut self) {
        let is_whole = self.response.status == Status::Completed;
        self.send_response(if is_whole { "response.completed" } else { "response.incomplete" });
    }

    /// Sends the failure events. No item is closed, so that clients cannot take a partial answer
    /// for a complete one.
    pub fn fail(&mut self, error: &ApiError) {
        if let Some((_, item)) = open_item(&mut self.response) {
            item.status = Status::Incomplete;
        }
        // A response may have only a few codes. The `error` event has the exact one.
        let code = match error.status_code().as_u16() {
            429 => "rate_limit_exceeded",
            400..500 => "invalid_prompt",
            _ => "server_error",
        };
        let message = error.to_string();
        self.events.send("error", || {
            // The event is documented with the fields flat, but the SDKs raise only on `error`.
            let mut event = json!(error.body());
            for field in ["code", "message", "param"] {
                event[field] = event["error"][field].clone();
            }
            event
        });
        self.response.status = Status::Failed;
        self.response.completed_at = None;
        self.response.error = Some(json!({"code": code, "message": message}));
        self.send_response("response.failed");
    }

    fn send_response(&mut self, kind: &str) {
        self.events.send(kind, || json!({"response": self.response}));
    }

    fn open(&mut self, body: Body) {
        self.close(Status::Completed);
        self.response.push(body);
        let Some((index, item)) = open_item(&mut self.response) else { return };
        self.events
            .send("response.output_item.added", || json!({"output_index": index, "item": item}));
    }

    /// Opens an item with this one part.
    fn open_part(&mut self, part: Part) {
        self.open(match part {
            Part::ReasoningText { .. } => {
                Body::Reasoning { summary: Vec::new(), content: Vec::new() }
            }
            Part::OutputText { .. } | Part::Refusal { .. } => {
                Body::Message { role: "assistant", content: Vec::new() }
            }
        });
        let Some((index, item)) = open_item(&mut self.response) else { return };
        let (Body::Reasoning { content, .. } | Body::Message { content, .. }) = &mut item.body
        else {
            return;
        };
        self.events.send_content((index, &item.id), "content_part.added", "part", json!(part));
        content.push(part);
    }

    fn append(&mut self, delta: String) {
        let Some((index, Item { id, body, .. })) = open_item(&mut self.response) else { return };
        if let Some((kind, _, text)) = contents(body) {
            text.push_str(&delta);
            self.events.send_content((index, id), &format!("{kind}.delta"), "delta", delta.into());
        }
    }

    fn close(&mut self, status: Status) {
        let Some((index, item)) = open_item(&mut self.response) else { return };
        let place = (index, item.id.as_str());
        if let Some((kind, field, text)) = contents(&mut item.body) {
            self.events.send_content(place, &format!("{kind}.done"), field, json!(text));
        }
        if let Body::Reasoning { content, .. } | Body::Message { content, .. } = &item.body {
            self.events.send_content(place, "content_part.done", "part", json!(content.last()));
        }
        item.status = status;
        self.events
            .send("response.output_item.done", || json!({"output_index": index, "item": item}));
    }
}
