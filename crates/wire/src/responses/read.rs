//! Reads items as neutral messages: those of a client's `input`, and those of a provider's `output`.

use std::collections::{BTreeSet, HashMap};

use ghostswarm_protocol::{
    Api, Content, FunctionCall, Message, Origin, ProviderData, Role, Thinking, ToolCall, excerpt,
};
use serde_json::{Value, json};

use super::{
    client_tools::ClientTools,
    content,
    json::{list, pick, string},
};

/// The key in a thinking block's `extra` for its place in the turn: 0 before the text, and `1 + n`
/// after the text and `n` calls. OpenAI wants each block back before the item that it led to.
pub(super) const PLACE: &str = "ghost_place";
/// The key in a call's `extra` for the id of its item, which is not the id of the call.
pub(super) const ITEM_ID: &str = "item_id";

/// The messages of a client's `input`.
#[derive(Debug, Default)]
pub struct Input {
    pub messages: Vec<Message>,
    /// The types of the items that were left out, because a provider's own tools made them.
    pub left_out: BTreeSet<String>,
}

impl Input {
    /// Reads items. An error holds the index of an item, and the rest of a sentence about it.
    pub fn read(items: Vec<Value>, tools: &ClientTools) -> Result<Self, (usize, String)> {
        let mut input = Self::default();
        for (index, item) in items.into_iter().enumerate() {
            input.add(item, tools).map_err(|why| (index, why))?;
        }
        input
            .messages
            .retain(|message| message.content != Content::None || !message.tool_calls.is_empty());
        for turn in input.messages.iter_mut().filter(|message| message.role == Role::Assistant) {
            if turn.content == Content::None {
                turn.content = Content::Text(String::new());
            }
            // Item ids matter only beside a provider's thinking. Others may be this server's own.
            if turn.provider_data.thinking.is_empty() {
                turn.provider_data.extra.shift_remove("id");
                turn.tool_calls.iter_mut().for_each(|call| call.extra.clear());
            }
            if !turn.provider_data.is_default() {
                turn.provider_data.origin = Origin { api: Api::Responses, model: None };
            }
        }
        Ok(input)
    }

    fn add(&mut self, mut item: Value, tools: &ClientTools) -> Result<(), String> {
        if !item.is_object() {
            return Err("must be an object".into());
        }
        let kind = string(&mut item, "type").unwrap_or_else(|_| "message".into());
        let is_by_client = item["execution"] == "client";
        match kind.as_str() {
            "message" => self.add_message(item)?,
            // Thinking that is not encrypted came from this server, which restores what it needs.
            "reasoning" if item["encrypted_content"].is_string() => {
                add_thinking(self.turn(), &item)
            }
            "reasoning" | "additional_tools" => {}
            "tool_search_call" | "tool_search_output" if !is_by_client => {}
            "function_call" | "custom_tool_call" | "apply_patch_call" | "shell_call"
            | "tool_search_call" => {
                let call = call(&kind, item, tools)?;
                self.turn().tool_calls.push(call);
            }
            "function_call_output"
            | "custom_tool_call_output"
            | "apply_patch_call_output"
            | "shell_call_output"
            | "tool_search_output" => self.messages.push(result(&kind, item)?),
            "web_search_call"
            | "file_search_call"
            | "code_interpreter_call"
            | "image_generation_call"
            | "mcp_list_tools"
            | "mcp_call"
            | "mcp_approval_request"
            | "mcp_approval_response" => {
                self.left_out.insert(kind);
            }
            "compaction" => {
                return Err("is a `compaction`, which only the provider that made it can read; send the earlier messages instead".into());
            }
            _ => {
                return Err(format!("is of type `{}`, which is not supported", excerpt(&kind, 40)));
            }
        }
        Ok(())
    }

    fn add_message(&mut self, mut item: Value) -> Result<(), String> {
        let role = serde_json::from_value(item["role"].take()).ok();
        let role = role
            .filter(|role| *role != Role::Tool)
            .ok_or("needs the `role` user, assistant, system or developer")?;
        let is_marked = |part: &Value| part["prompt_cache_breakpoint"].is_object();
        let is_cached = list(&item["content"]).iter().any(is_marked);
        let content = content::read(&mut item, "content")?;
        if role != Role::User && matches!(content, Content::Parts(_)) {
            return Err("may hold an image or a file only with the `role` user".into());
        }
        if role == Role::Assistant {
            add_text(self.turn(), &content.text(), &item);
        } else {
            let cache_control = is_cached.then(|| json!({"type": "ephemeral"}));
            self.messages.push(Message { content, cache_control, ..Message::new(role, "") });
        }
        Ok(())
    }

    /// Returns the assistant's present turn. One turn is several items, but a single message.
    fn turn(&mut self) -> &mut Message {
        if self.messages.last().is_none_or(|last| last.role != Role::Assistant) {
            self.messages.push(empty_turn());
        }
        let last = self.messages.len() - 1;
        &mut self.messages[last]
    }
}

fn empty_turn() -> Message {
    Message { content: Content::None, ..Message::new(Role::Assistant, "") }
}

fn add_text(turn: &mut Message, text: &str, item: &Value) {
    match &mut turn.content {
        Content::Text(earlier) => earlier.push_str(text),
        content => {
            *content = Content::Text(text.into());
            turn.provider_data.extra = pick(item, &["id", "phase"]);
        }
    }
}

fn add_thinking(turn: &mut Message, item: &Value) {
    let is_first = turn.content == Content::None && turn.tool_calls.is_empty();
    let mut extra = pick(item, &["id", "summary", "format", "signature"]);
    if !is_first {
        extra.insert(PLACE.into(), (1 + turn.tool_calls.len()).into());
    }
    turn.provider_data.thinking.push(Thinking {
        text: texts(&item["content"], "text").collect(),
        signature: item["encrypted_content"].as_str().map(Into::into),
        extra,
    });
}

fn texts<'a>(parts: &'a Value, field: &'a str) -> impl Iterator<Item = &'a str> {
    list(parts).iter().filter_map(move |part| part[field].as_str())
}

fn call(kind: &str, mut item: Value, tools: &ClientTools) -> Result<ToolCall, String> {
    let (name, arguments) = match kind {
        "function_call" => (string(&mut item, "name")?, string(&mut item, "arguments")?),
        "custom_tool_call" => {
            let input = string(&mut item, "input")?;
            (string(&mut item, "name")?, json!({"input": input}).to_string())
        }
        "apply_patch_call" => ("apply_patch".into(), item["operation"].to_string()),
        "shell_call" => ("shell".into(), item["action"].to_string()),
        _ => ("tool_search".into(), item["arguments"].to_string()),
    };
    let name = tools.model_name(item["namespace"].as_str(), &name);
    Ok(ToolCall {
        id: string(&mut item, "call_id")?,
        function: FunctionCall { name, arguments },
        // The other calls reach the node as functions, for which their item ids are not valid.
        extra: item_id(&item).filter(|_| kind == "function_call").into_iter().collect(),
        ..ToolCall::default()
    })
}

fn result(kind: &str, mut item: Value) -> Result<Message, String> {
    let content = match kind {
        "apply_patch_call_output" => {
            Content::Text(json!(pick(&item, &["status", "output"])).to_string())
        }
        "shell_call_output" => Content::Text(item["output"].to_string()),
        "tool_search_output" => {
            let found: Vec<_> = texts(&item["tools"], "name").collect();
            Content::Text(json!({"found": found}).to_string())
        }
        _ => content::read(&mut item, "output")?,
    };
    Ok(Message {
        tool_call_id: Some(string(&mut item, "call_id")?),
        is_error: item["status"] == "failed",
        content,
        ..Message::new(Role::Tool, "")
    })
}

/// Checks that calls and outputs pair up, and moves each output to just after its call's turn,
/// where the other APIs require it.
pub fn pair_calls(messages: Vec<Message>) -> Result<Vec<Message>, String> {
    let (mut open, mut places) = (HashMap::new(), Vec::new());
    for (index, message) in messages.iter().enumerate() {
        open.extend(message.tool_calls.iter().map(|call| (call.id.as_str(), index)));
        places.push(match message.tool_call_id.as_deref() {
            None => index,
            Some(id) => open.remove(id).ok_or_else(|| {
                format!(
                    "no call awaits the output with `call_id` {}; send the call too, or `previous_response_id`",
                    excerpt(id, 100)
                )
            })?,
        });
    }
    if let Some(id) = open.into_keys().min() {
        return Err(format!(
            "the call {} has no output, such as a `function_call_output`",
            excerpt(id, 100)
        ));
    }
    let mut placed: Vec<_> = places.into_iter().zip(messages).collect();
    placed.sort_by_key(|(place, _)| *place);
    Ok(placed.into_iter().map(|(_, message)| message).collect())
}

/// What a provider's `output` holds.
#[derive(Debug, Default, PartialEq)]
pub struct Output {
    pub text: String,
    /// The readable thinking, or its summary.
    pub thinking: String,
    pub refusal: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    /// Its `origin` is left for the caller to set.
    pub provider_data: ProviderData,
}

impl Output {
    /// Reads items. It skips those of the provider's own tools, and those that it does not know.
    pub fn read(items: &[Value]) -> Self {
        let (mut turn, mut thinking, mut refusal) = (empty_turn(), Vec::new(), String::new());
        for item in items {
            match item["type"].as_str().unwrap_or_default() {
                "message" => {
                    let parts = &item["content"];
                    let text: String = texts(parts, "text").chain(parts.as_str()).collect();
                    add_text(&mut turn, &text, item);
                    refusal.extend(texts(parts, "refusal"));
                }
                "reasoning" => {
                    thinking.extend(texts(&item["summary"], "text"));
                    thinking.extend(texts(&item["content"], "text"));
                    add_thinking(&mut turn, item);
                }
                "function_call" => turn.tool_calls.push(provider_call(item)),
                _ => {}
            }
        }
        Self {
            text: turn.content.text().into_owned(),
            thinking: thinking.join("\n\n"),
            refusal: Some(refusal).filter(|refusal| !refusal.is_empty()),
            tool_calls: turn.tool_calls,
            provider_data: turn.provider_data,
        }
    }
}

fn provider_call(item: &Value) -> ToolCall {
    let arguments = match &item["arguments"] {
        Value::String(text) if !text.trim().is_empty() => text.clone(),
        object @ Value::Object(_) => object.to_string(),
        _ => "{}".into(),
    };
    let id = item["call_id"].as_str().filter(|id| !id.is_empty());
    let mut extra = pick(item, &["namespace"]);
    extra.extend(item_id(item));
    ToolCall {
        id: id.map_or_else(ToolCall::fresh_id, Into::into),
        function: FunctionCall {
            name: item["name"].as_str().unwrap_or_default().into(),
            arguments,
        },
        extra,
        ..ToolCall::default()
    }
}

fn item_id(item: &Value) -> Option<(String, Value)> {
    item["id"].as_str().map(|id| (ITEM_ID.into(), id.into()))
}
