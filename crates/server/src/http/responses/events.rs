//! Builds a response incrementally, and encodes the event that a streaming client gets for each
//! step.

use std::{io::Write, mem};

use chrono::Utc;
use ghostswarm_protocol::{Delta, Finish, ToolCall};
use serde_json::{Value, json};

use super::reply::{Body, Item, Part, Response, Status};
use crate::http::{error::ApiError, event_stream};

/// Builds one response. Only the response's last item is ever in progress.
pub struct Writer {
    pub response: Response,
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
            if !kind.starts_with(ARGUMENTS) {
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

/// Returns the prefix of an item's event names, and the text that is being appended to.
fn contents(body: &mut Body) -> (&'static str, Option<&mut String>) {
    match body {
        Body::Reasoning { content, .. } => (THINKING, content.last_mut().map(Part::text)),
        Body::Message { content, .. } => (TEXT, content.last_mut().map(Part::text)),
        Body::FunctionCall { arguments, .. } => (ARGUMENTS, Some(arguments)),
    }
}

/// Returns the item that is being written, with its index.
fn open_item(response: &mut Response) -> Option<(usize, &mut Item)> {
    let last = response.output.iter_mut().enumerate().next_back();
    last.filter(|(_, item)| item.status == Status::InProgress)
}

impl Writer {
    pub fn begin(response: Response, streaming: bool) -> Self {
        let events = Events { frames: streaming.then(Vec::new), sent: 0 };
        let mut writer = Self { response, events };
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
        let (body, text) = match delta {
            Delta::Thinking(text) => (Body::reasoning(), text),
            Delta::Text(text) => (Body::message(), text),
        };
        if text.is_empty() {
            return;
        }
        let open = open_item(&mut self.response).map(|(_, item)| mem::discriminant(&item.body));
        if open != Some(mem::discriminant(&body)) {
            self.open(body);
        }
        self.append(text);
    }

    /// Adds the parts of the run's result that were not streamed, and sets the final status.
    pub fn complete(&mut self, text: String, calls: Vec<ToolCall>, finish: Finish) {
        let is_message = |item: &Item| matches!(item.body, Body::Message { .. });
        if !self.response.output.iter().any(is_message) && (!text.is_empty() || calls.is_empty()) {
            self.open(Body::message());
            self.append(text);
        }
        for call in calls {
            self.open(Body::call(&call));
            self.append(call.function.arguments);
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
        let (code, message) = (error.code(), error.to_string());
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
        let text = String::new();
        let (content, part) = match &mut item.body {
            Body::Reasoning { content, .. } => (content, Part::ReasoningText { text }),
            Body::Message { content, .. } => {
                (content, Part::OutputText { text, annotations: Vec::new(), logprobs: Vec::new() })
            }
            Body::FunctionCall { .. } => return,
        };
        self.events.send_content((index, &item.id), "content_part.added", "part", json!(part));
        content.push(part);
    }

    fn append(&mut self, delta: String) {
        let Some((index, Item { id, body, .. })) = open_item(&mut self.response) else { return };
        if let (kind, Some(text)) = contents(body) {
            text.push_str(&delta);
            self.events.send_content((index, id), &format!("{kind}.delta"), "delta", delta.into());
        }
    }

    fn close(&mut self, status: Status) {
        let Some((index, item)) = open_item(&mut self.response) else { return };
        let (kind, text) = contents(&mut item.body);
        let (place, field) =
            ((index, item.id.as_str()), if kind == ARGUMENTS { "arguments" } else { "text" });
        self.events.send_content(place, &format!("{kind}.done"), field, json!(text));
        if let Body::Reasoning { content, .. } | Body::Message { content, .. } = &item.body {
            self.events.send_content(place, "content_part.done", "part", json!(content.last()));
        }
        item.status = status;
        self.events
            .send("response.output_item.done", || json!({"output_index": index, "item": item}));
    }
}
