//! Assembles a reply from its streamed chunks, or from one JSON body.

use std::collections::VecDeque;

use ghostswarm_protocol::{
    Delta, Extra, Finish, ProviderData, ToolCall,
    ports::{ReplyChunk, ReplyEnd, TokenCounts},
};
use serde::Deserialize;
use serde_json::Value;

/// Token counts are capped at this, so that a nonsensical one cannot overflow a total.
const MAX_TOKENS: u64 = 1 << 32;
const THINKING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
const MAX_TOOL_CALLS: usize = 1000;
/// Servers write -9999 for "very unlikely", and one such token would drown all the others.
const MIN_LOGPROB: f64 = -20.0;

#[derive(Deserialize)]
pub(super) struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Extra>,
    message: Option<Extra>,
    finish_reason: Option<String>,
    logprobs: Option<Value>,
}

impl Chunk {
    pub fn is_error(&self) -> bool {
        self.error.is_some()
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    pub reply_chunks: VecDeque<ReplyChunk>,
    /// The finish reason, once the server has sent one. It is an error if the server gave up.
    finish: Option<Result<Finish, String>>,
    /// The tool calls, each with the `index` that the server gave it.
    calls: Vec<(Option<u64>, ToolCall)>,
    extra: Extra,
    usage: Option<TokenCounts>,
    /// The sum of the log-probabilities so far, and their number.
    logprobs: (f64, f64),
    /// Whether any part of the reply has arrived.
    started: bool,
}

impl Assembler {
    pub fn is_finished(&self) -> bool {
        self.finish.is_some()
    }

    pub fn add(&mut self, chunk: Chunk) {
        self.usage = chunk.usage.as_ref().and_then(counted).or(self.usage);
        let Some(choice) = chunk.choices.into_iter().flatten().next() else {
            return;
        };
        let delta = choice.delta.filter(|delta| !delta.is_empty() || self.started);
        let whole = delta.is_none() && choice.message.is_some();
        let earlier = self.reply_chunks.len();
        self.add_fields(delta.or(choice.message).unwrap_or_default(), whole);
        self.add_logprobs(choice.logprobs.unwrap_or_default(), earlier);
        self.started |= !self.reply_chunks.is_empty();
        let reason = choice.finish_reason.filter(|reason| !reason.is_empty());
        self.finish =
            reason.map(finish).or(self.finish.take()).or(whole.then_some(Ok(Finish::Stop)));
    }

    /// Returns the end of the reply, or the reason why the reply is incomplete.
    pub fn end(&mut self) -> Result<ReplyEnd, String> {
        let finish =
            self.finish.take().ok_or("closed the stream before the reply was finished")??;
        let mut tool_calls: Vec<ToolCall> = Vec::new();
        for (_, mut call) in self.calls.drain(..) {
            if call.id.is_empty() || tool_calls.iter().any(|earlier| earlier.id == call.id) {
                call.id = ToolCall::fresh_id();
            }
            if call.function.arguments.trim().is_empty() {
                call.function.arguments = "{}".into();
            }
            tool_calls.push(call);
        }
        let extra = std::mem::take(&mut self.extra);
        // Ignore usage that was reported before the reply began, since it counts no output.
        let usage = self.usage.filter(|usage| usage.completion > 0 || !self.started);
        let (sum, tokens) = self.logprobs;
        let logprob = (tokens > 0.0).then(|| sum / tokens);
        let provider_data = ProviderData { extra, ..ProviderData::default() };
        Ok(ReplyEnd { finish, tool_calls, provider_data, usage, logprob, ..ReplyEnd::default() })
    }

    /// Adds a chunk's log-probabilities, but only if the chunk held answer text. The chunk's part
    /// of the queue starts at index `first`.
    fn add_logprobs(&mut self, logprobs: Value, first: usize) {
        let Some(tokens) = logprobs["content"].as_array() else {
            return;
        };
        if self
            .reply_chunks
            .range(first..)
            .any(|reply_chunk| matches!(reply_chunk, ReplyChunk::Delta(Delta::Text(_))))
        {
            for logprob in tokens.iter().filter_map(|token| token["logprob"].as_f64()) {
                self.logprobs.0 += logprob.clamp(MIN_LOGPROB, 0.0);
                self.logprobs.1 += 1.0;
            }
        }
    }

    fn add_fields(&mut self, mut fields: Extra, whole: bool) {
        // Some servers send the same thought under both names.
        let thought = THINKING_FIELDS
            .iter()
            .find_map(|name| fields.get(*name)?.as_str().filter(|text| !text.is_empty()));
        self.reply_chunks
            .extend(thought.map(|text| ReplyChunk::Delta(Delta::Thinking(text.to_owned()))));
        let parts = fields.get("content").and_then(Value::as_array).into_iter().flatten();
        self.reply_chunks.extend(
            parts
                .filter_map(|part| part.get("thinking"))
                .map(|thought| ReplyChunk::Delta(Delta::Thinking(text(thought.clone())))),
        );
        for name in ["content", "refusal"] {
            self.reply_chunks.extend(
                fields
                    .remove(name)
                    .map(text)
                    .filter(|text| !text.is_empty())
                    .map(|text| ReplyChunk::Delta(Delta::Text(text))),
            );
        }
        if let Some(Value::Array(calls)) = fields.remove("tool_calls") {
            for call in calls {
                if let Value::Object(call) = call {
                    self.add_call(call, whole);
                }
            }
        }
        fields.remove("role");
        merge(&mut self.extra, fields);
    }

    fn add_call(&mut self, mut fields: Extra, whole: bool) {
        let index = fields.remove("index").and_then(|index| index.as_u64());
        let id = fields.remove("id").map(text).unwrap_or_default();
        let mut function = fields.remove("function").unwrap_or_default();
        let name = function["name"].as_str().unwrap_or_default().to_owned();
        let arguments = match function.get_mut("arguments").map(Value::take).unwrap_or_default() {
            Value::Null => String::new(),
            Value::String(text) => text,
            object => object.to_string(),
        };
        fields.remove("type");
        self.reply_chunks.push_back(ReplyChunk::ToolBytes(name.len() + arguments.len()));

        let same_index = |given: &Option<u64>| index.is_none() || *given == index;
        let open = self.calls.iter().rposition(|(given, call)| {
            same_index(given) && (id.is_empty() || call.id.is_empty() || call.id == id)
        });
        // With neither index nor id to go by, a name after whole arguments starts the next call.
        let continues = |call: &ToolCall| {
            name.is_empty()
                || call.function.name.is_empty()
                || (name == call.function.name && !is_json(&call.function.arguments))
                || (arguments.is_empty() && !id.is_empty() && name == call.function.name)
        };
        let position = match open.filter(|position| !whole && continues(&self.calls[*position].1)) {
            Some(position) => position,
            None if self.calls.len() >= MAX_TOOL_CALLS => return,
            None => {
                self.calls.push((index, ToolCall::default()));
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[position].1;
        for (field, value) in [(&mut call.id, id), (&mut call.function.name, name)] {
            if field.is_empty() {
                *field = value;
            }
        }
        call.function.arguments.push_str(&arguments);
        merge(&mut call.extra, fields);
    }
}

fn is_json(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Returns a string's value, or the joined text of a list of parts.
fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

/// Merges streamed fields: strings and lists are appended, and other values are replaced.
fn merge(into: &mut Extra, fields: Extra) {
    for (name, value) in fields {
        match (into.get_mut(&name), value) {
            (_, Value::Null) => {}
            (Some(Value::String(text)), Value::String(more)) => text.push_str(&more),
            (Some(Value::Array(list)), Value::Array(more)) => list.extend(more),
            (_, value) => drop(into.insert(name, value)),
        }
    }
}

fn finish(reason: String) -> Result<Finish, String> {
    match reason.to_lowercase().as_str() {
        "length" | "max_tokens" | "model_length" => Ok(Finish::Length),
        "tool_calls" | "function_call" => Ok(Finish::ToolCalls),
        "content_filter" => Ok(Finish::ContentFilter),
        "error" | "abort" | "insufficient_system_resource" => {
            Err(format!("gave up on the reply, with finish_reason `{reason}`"))
        }
        _ => Ok(Finish::Stop),
    }
}

/// The places in `usage` where servers report how many prompt tokens were cached.
const CACHE_COUNTS: [&str; 5] = [
    "/prompt_tokens_details/cached_tokens",
    "/cached_tokens",
    "/prompt_cache_hit_tokens",
    "/cache_read_input_tokens",
    "/cache_creation_input_tokens",
];

/// Reads the token counts. Some servers count thinking only in the total, and some send zeros for
/// "unknown".
fn counted(usage: &Value) -> Option<TokenCounts> {
    let count = |name| usage[name].as_u64().map(|count| count.min(MAX_TOKENS));
    let (prompt, total) = (count("prompt_tokens")?, count("total_tokens"));
    let completion =
        count("completion_tokens").max(total.map(|total| total.saturating_sub(prompt)))?;
    let cached = CACHE_COUNTS.iter().filter_map(|place| usage.pointer(place)?.as_u64());
    let cached = cached.map(|count| count.min(MAX_TOKENS)).sum();
    (prompt + completion > 0).then_some(TokenCounts {
        prompt,
        completion,
        cached,
        ..TokenCounts::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the id, name and arguments of each call that the deltas make.
    fn calls(deltas: Value) -> Vec<[String; 3]> {
        let mut assembler = Assembler::default();
        for call in deltas.as_array().unwrap() {
            let chunk =
                json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}]});
            assembler.add(serde_json::from_value(chunk).unwrap());
        }
        assembler
            .end()
            .unwrap()
            .tool_calls
            .into_iter()
            .map(|call| [call.id, call.function.name, call.function.arguments])
            .collect()
    }

    #[test]
    fn two_calls_stay_two_whatever_their_index() {
        for (first, second) in
            [(json!(0), json!(1)), (json!(0), json!(0)), (Value::Null, Value::Null)]
        {
            let deltas = json!([
                {"index": first, "id": "a", "function": {"name": "f", "arguments": "{\"x\""}},
                {"index": first, "function": {"arguments": ":1}"}},
                {"index": second, "id": "b", "function": {"name": "f", "arguments": "{"}},
                {"index": second, "id": "b", "function": {"name": "f", "arguments": "}"}},
            ]);
            assert_eq!(calls(deltas), [["a", "f", "{\"x\":1}"], ["b", "f", "{}"]]);
        }
    }

    #[test]
    fn missing_ids_are_made_and_arguments_may_be_an_object_or_empty() {
        let calls = calls(json!([
            {"id": "", "function": {"name": "f", "arguments": {"x": 1}}},
            {"function": {"name": "f", "arguments": {"x": 2}}},
            {"function": {"name": "g", "arguments": ""}},
        ]));
        assert_eq!(
            calls.iter().map(|call| &*call[2]).collect::<Vec<_>>(),
            ["{\"x\":1}", "{\"x\":2}", "{}"]
        );
        assert!(calls[0][0].starts_with("call_") && calls[0][0] != calls[1][0]);
    }
}
