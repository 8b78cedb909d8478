//! Assembles one choice of a completion from its deltas, or from a whole message.

use ghostswarm_protocol::{Delta, Extra, ToolCall, ports::ReplyChunk};
use ghostswarm_wire::chat::SentMessage;
use serde_json::Value;

const THINKING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];
/// The lists of thinking blocks, which are streamed in pieces and must go back whole.
const BLOCK_LISTS: [&str; 2] = ["reasoning_details", "thinking_blocks"];
/// The fields of a block whose pieces are joined.
const BLOCK_TEXTS: [&str; 3] = ["text", "summary", "thinking"];
const MAX_TOOL_CALLS: usize = 1000;

#[derive(Default)]
pub(super) struct Choice {
    /// The tool calls, each with the `index` that the server gave it.
    calls: Vec<(Option<u64>, ToolCall)>,
    /// The fields that must go back with the tool calls.
    extra: Extra,
    pub refusal: String,
}

impl Choice {
    /// Adds a delta, or a `whole` message. Returns what it says.
    pub fn add(&mut self, mut fields: Extra, whole: bool) -> Vec<ReplyChunk> {
        let mut out = Vec::new();
        let thoughts = thoughts(&fields).into_iter().filter(|text| !text.is_empty());
        out.extend(thoughts.map(|text| ReplyChunk::Delta(Delta::Thinking(text))));
        let mut take = |name| fields.remove(name).map(text).filter(|text| !text.is_empty());
        out.extend(take("content").map(|text| ReplyChunk::Delta(Delta::Text(text))));
        if let Some(refusal) = take("refusal") {
            out.push(ReplyChunk::ToolBytes(refusal.len()));
            self.refusal += &refusal;
        }
        if let Some(Value::Array(calls)) = fields.remove("tool_calls") {
            for call in calls {
                if let Value::Object(call) = call {
                    self.add_call(call, whole, &mut out);
                }
            }
        }
        for (name, value) in fields.into_iter().filter(|(name, value)| is_kept(name, value)) {
            match (self.extra.entry(&name).or_insert(Value::Null), value) {
                (known, Value::Array(pieces)) if !whole && BLOCK_LISTS.contains(&name.as_str()) => {
                    let mut blocks =
                        if let Value::Array(blocks) = known.take() { blocks } else { Vec::new() };
                    pieces.into_iter().for_each(|piece| add_piece(&mut blocks, piece));
                    *known = blocks.into();
                }
                (Value::String(text), Value::String(more)) => text.push_str(&more),
                (known, value) => *known = value,
            }
        }
        out
    }

    /// Returns the tool calls, and the fields that must go back with them.
    pub fn into_calls(mut self) -> (Vec<ToolCall>, Extra) {
        let details = self.extra.get("reasoning_details").and_then(Value::as_array);
        let is_open_model = details.is_some_and(|it| it.iter().all(|it| it["format"] == "unknown"));
        // Beside these, `reasoning` is a copy. Open models' templates read it under the other name.
        if (details.is_some() || self.extra.contains_key("reasoning_content"))
            && let Some(copy) = self.extra.remove("reasoning")
            && is_open_model
        {
            self.extra.entry("reasoning_content").or_insert(copy);
        }
        (self.calls.into_iter().map(|(_, call)| call).collect(), self.extra)
    }

    fn add_call(&mut self, mut fields: Extra, whole: bool, out: &mut Vec<ReplyChunk>) {
        let index = fields.remove("index").and_then(|index| index.as_u64());
        let id = fields.remove("id").map(text).unwrap_or_default();
        let mut function = fields.remove("function").unwrap_or_default();
        let name = function["name"].as_str().unwrap_or_default().to_owned();
        let arguments = match function.get_mut("arguments").map(Value::take).unwrap_or_default() {
            Value::Null => String::new(),
            Value::String(text) => text,
            object => object.to_string(),
        };
        out.push(ReplyChunk::ToolBytes(name.len() + arguments.len()));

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
        // A call's signature is sent whole, by some servers with every piece of the call.
        call.extra.extend(fields.into_iter().filter(|(name, value)| is_kept(name, value)));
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

fn is_kept(name: &str, value: &Value) -> bool {
    SentMessage::sends_back(name)
        && !value.is_null()
        && value.as_array().is_none_or(|list| !list.is_empty())
}

/// Returns the readable thinking in a delta. Some servers send the same under several names.
fn thoughts(fields: &Extra) -> Vec<String> {
    let list = |name: &str| fields.get(name).and_then(Value::as_array).into_iter().flatten();
    let mut named = THINKING_FIELDS.iter().filter_map(|name| fields.get(*name)?.as_str());
    if let Some(thought) = named.find(|text| !text.is_empty()) {
        return vec![thought.to_owned()];
    }
    let parts = list("content").filter_map(|part| part.get("thinking"));
    let details =
        list("reasoning_details").filter_map(|block| block.get("text").or(block.get("summary")));
    parts.chain(details).cloned().map(text).collect()
}

/// Adds a streamed piece of a thinking block to the last block, or starts a new block with it.
fn add_piece(blocks: &mut Vec<Value>, piece: Value) {
    let has = |block: &Value, name: &str| block[name].as_str().is_some_and(|text| !text.is_empty());
    let continues = |last: &&mut Value| {
        let differs = |name: &str| {
            !last[name].is_null() && !piece[name].is_null() && last[name] != piece[name]
        };
        // Encrypted blocks come whole, and a signature ends its block.
        let is_closed = has(last, "data")
            || (has(last, "signature") && BLOCK_TEXTS.iter().any(|name| has(&piece, name)));
        !is_closed && !["type", "index", "id"].into_iter().any(differs)
    };
    let last = blocks.last_mut().filter(continues).and_then(Value::as_object_mut);
    match (last, piece) {
        (Some(last), Value::Object(piece)) => {
            for (name, value) in piece.into_iter().filter(|(_, value)| !value.is_null()) {
                let is_joined = BLOCK_TEXTS.contains(&name.as_str()) || name == "signature";
                match (last.entry(name).or_insert(Value::Null), value) {
                    (Value::String(text), Value::String(more)) if is_joined => text.push_str(&more),
                    (known, value) => *known = value,
                }
            }
        }
        (_, piece) => blocks.push(piece),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assembled(deltas: impl IntoIterator<Item = Value>) -> (Vec<ToolCall>, Extra) {
        let mut choice = Choice::default();
        for delta in deltas {
            choice.add(serde_json::from_value(delta).unwrap(), false);
        }
        choice.into_calls()
    }

    /// Returns the id, name and arguments of each call that the deltas make.
    fn calls(deltas: Value) -> Vec<[String; 3]> {
        let deltas = deltas.as_array().unwrap().iter().map(|call| json!({"tool_calls": [call]}));
        let calls = assembled(deltas).0.into_iter();
        calls.map(|call| [call.id, call.function.name, call.function.arguments]).collect()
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
    fn calls_with_no_id_stay_apart_and_arguments_may_be_an_object() {
        let call = |x| json!({"function": {"name": "f", "arguments": {"x": x}}});
        assert_eq!(
            calls(json!([call(1), call(2)])),
            [["", "f", "{\"x\":1}"], ["", "f", "{\"x\":2}"]]
        );
    }

    #[test]
    fn a_signed_thought_goes_back_whole_and_other_fields_do_not() {
        let pieces = [
            json!({"text": "Let ", "signature": ""}),
            json!({"text": "me"}),
            json!({"signature": "s"}),
            json!({"text": "Next"}),
        ];
        let deltas = pieces.map(
            |piece| json!({"reasoning": "x", "channel": "analysis", "reasoning_details": [piece]}),
        );
        let whole =
            json!({"reasoning_details": [{"text": "Let me", "signature": "s"}, {"text": "Next"}]});
        assert_eq!(Value::Object(assembled(deltas).1), whole);
    }
}
