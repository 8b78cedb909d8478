//! The MCP tools for memory. Each forwards to one of the agent's tools, with a description written
//! for the client's model.

use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tool::{CallContext, Effect, McpTool, Outcome};
use crate::http::tools;

async fn forward<T: McpTool + Serialize>(arguments: T, call: &CallContext) -> Outcome {
    let name = T::FORWARDS_TO.unwrap_or(T::NAME);
    let (_, result) =
        tools::run(&call.state, &call.caller, call.owner.clone(), name, json!(arguments)).await?;
    let text = vec![ContentBlock::text(result.output)];
    Ok(if result.ok { CallToolResult::success(text) } else { CallToolResult::error(text) })
}

/// Search the user's long-term memory: past conversations, notes, facts and documents. Gives up to
/// ten lines, best first, each with its id, date and source. What has stopped being true is marked.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchMemory {
    /// A question, or keywords
    query: String,
}

/// Save a note in the user's long-term memory, such as a decision and its reason. Nothing of this
/// conversation is saved otherwise. For something that may change later, use state_fact.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    /// It should make sense on its own
    text: String,
}

/// Record a fact in the user's long-term memory. Where there can be just one, as with "lives in",
/// it supersedes the earlier fact, which is kept as history. Other facts add up until they are ended.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StateFact {
    /// Whom or what it is about; the user if left out
    subject: Option<String>,
    /// Such as "deploys to"
    predicate: String,
    object: String,
    /// True if several objects hold at once, and false if this one replaces the one before
    many: Option<bool>,
    /// The fact has stopped being true
    ended: Option<bool>,
}

/// Delete one memory for good.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    /// As search_memory gave it
    id: String,
}

macro_rules! forwarded_tools {
    ($($arguments:ty: $name:literal, $effect:ident, $forwards_to:literal;)*) => {$(
        impl McpTool for $arguments {
            const NAME: &str = $name;
            const EFFECT: Effect = Effect::$effect;
            const FORWARDS_TO: Option<&str> = Some($forwards_to);

            async fn run(self, call: &CallContext) -> Outcome {
                forward(self, call).await
            }
        }
    )*};
}

forwarded_tools! {
    SearchMemory: "search_memory", Reads, "recall";
    Remember: "remember", Adds, "remember";
    StateFact: "state_fact", Adds, "update_profile";
    Forget: "forget", Removes, "forget";
}
