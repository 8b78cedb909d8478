//! Finds the `cache_control` marks that a client or a node's config has set.

use ghostswarm_protocol::{Api, CacheMarks, Prompt, ToolDeclaration};
use serde_json::Value;

use crate::Endpoint;

/// The node refused cache marks.
pub(crate) const NO_CACHE_MARKS: &str = "no_cache_marks";

/// Returns the longest-lasting of the marks on the prompt's messages and tools.
pub(crate) fn in_prompt(prompt: &Prompt) -> CacheMarks {
    let of_tool = |tool: &ToolDeclaration| {
        let json = Some(tool.json.get()).filter(|json| json.contains("\"cache_control\""))?;
        Some(CacheMarks::of(&serde_json::from_str::<Value>(json).ok()?["cache_control"]))
    };
    let on_messages = prompt.messages.iter().filter_map(|message| message.cache_control.as_ref());
    let on_tools = prompt.tools.iter().filter_map(of_tool);
    on_messages.map(CacheMarks::of).chain(on_tools).max().unwrap_or_default()
}

/// Returns the client's top-level mark, which the provider puts on the last block.
pub(crate) fn passed(prompt: &Prompt) -> Option<&Value> {
    prompt.sampling.passthrough.as_ref()?.fields.get("cache_control")
}

/// Returns the top-level mark of the request, which is the client's or else the node's.
pub(crate) fn automatic<'a>(prompt: &'a Prompt, endpoint: &'a Endpoint) -> Option<&'a Value> {
    passed(prompt).or(endpoint.extra_body.get("cache_control"))
}

/// Returns the longest-lasting marks that a call may carry, including those that ghostswarm adds.
/// Only Claude is known to bill marks, but a gateway may serve it under any name.
pub(crate) fn longest(prompt: &Prompt, endpoint: &Endpoint, model: &str) -> CacheMarks {
    let may_add = !prompt.is_plain && (endpoint.api == Api::Anthropic || model.contains("claude"));
    let ours = if may_add { CacheMarks::Short } else { CacheMarks::None };
    let top_level = [passed(prompt), endpoint.extra_body.get("cache_control")];
    top_level.into_iter().flatten().map(CacheMarks::of).fold(ours.max(in_prompt(prompt)), Ord::max)
}
