//! Writes neutral messages as the items of a request's `input`.

use std::borrow::Cow;

use ghostswarm_protocol::{Message, Role, Thinking};
use serde_json::{Value, json};

use super::{
    content,
    json::{LONGEST_NAME, hashed_name},
    read::{ITEM_ID, PLACE},
};

/// Writes messages. `with_items` includes the thinking and the item ids of earlier turns, which must
/// be the node's own. With `marks_cache`, the client's cache marks become breakpoints.
pub fn input_items(messages: &[Message], with_items: bool, marks_cache: bool) -> Vec<Value> {
    let mut items = Vec::new();
    for message in messages {
        match message.role {
            Role::Assistant => write_turn(message, with_items, &mut items),
            Role::Tool => items.push(json!({
                "type": "function_call_output",
                "call_id": call_id(message.tool_call_id.as_deref().unwrap_or_default()),
                "output": content::write(&message.content),
            })),
            Role::System | Role::User => {
                let mut content = content::write(&message.content);
                if marks_cache && message.cache_control.is_some() {
                    if content.is_string() {
                        content = json!([{"type": "input_text", "text": content}]);
                    }
                    if let Some(last) = content.as_array_mut().and_then(|parts| parts.last_mut()) {
                        last["prompt_cache_breakpoint"] = json!({"mode": "explicit"});
                    }
                }
                items.push(json!({"type": "message", "role": message.role, "content": content}));
            }
        }
    }
    items
}

fn write_turn(turn: &Message, with_items: bool, items: &mut Vec<Value>) {
    let data = &turn.provider_data;
    let mut thinking = data.thinking.iter().filter(|_| with_items).peekable();
    // OpenAI refuses thinking that no item follows, so thinking after the last item is dropped.
    let mut write_thinking_up_to = |place: usize, items: &mut Vec<Value>| {
        let is_due = |block: &&Thinking| {
            block.extra.get(PLACE).and_then(Value::as_u64).unwrap_or_default() <= place as u64
        };
        while let Some(block) = thinking.next_if(is_due) {
            items.push(reasoning_item(block));
        }
    };
    let text = turn.content.text();
    if !text.is_empty() || turn.tool_calls.is_empty() {
        write_thinking_up_to(0, items);
        let mut item = json!({"type": "message", "role": "assistant", "content": text});
        if let Some(id) = data.extra.get("id").filter(|_| with_items) {
            item["id"] = id.clone();
            item["status"] = "completed".into();
            item["content"] = json!([{"type": "output_text", "text": text, "annotations": []}]);
        }
        if let Some(phase) = data.extra.get("phase").filter(|_| with_items) {
            item["phase"] = phase.clone();
        }
        items.push(item);
    }
    for (index, call) in turn.tool_calls.iter().enumerate() {
        write_thinking_up_to(1 + index, items);
        let mut item = json!({
            "type": "function_call",
            "call_id": call_id(&call.id),
            "name": call.function.name,
            "arguments": call.function.arguments,
        });
        for (key, field) in [(ITEM_ID, "id"), ("namespace", "namespace")] {
            if let Some(value) = call.extra.get(key).filter(|_| with_items) {
                item[field] = value.clone();
            }
        }
        items.push(item);
    }
}

fn reasoning_item(block: &Thinking) -> Value {
    let mut item = json!({"type": "reasoning", "summary": []});
    for (name, value) in block.extra.iter().filter(|(name, _)| *name != PLACE) {
        item[name] = value.clone();
    }
    if let Some(encrypted) = &block.signature {
        item["encrypted_content"] = json!(encrypted);
    }
    if !block.text.is_empty() {
        item["content"] = json!([{"type": "reasoning_text", "text": block.text}]);
    }
    item
}

fn call_id(id: &str) -> Cow<'_, str> {
    if id.len() > LONGEST_NAME { hashed_name("call", id).into() } else { id.into() }
}
