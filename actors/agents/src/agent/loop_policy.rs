//! `LoopPolicy`: what differs between the agents that share the loop, above all when it ends.

use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{Prompt, Reply, RunError};

use crate::tools::Signal;

const INSTRUCTIONS: &str = include_str!("../../../prompts/agent.md");

/// One iteration of the loop, after its tool calls have been executed.
pub(crate) struct Iteration<'a> {
    pub path: &'a str,
    /// The model's reply. Any calls left in it are for the client's tools.
    pub reply: &'a Reply,
    /// Whether the model called the server's tools. If so, `prompt` ends with those calls and their
    /// results.
    pub called_tools: bool,
    /// The calls that ran in this iteration. `changed` lists the files that they changed.
    pub records: &'a [ToolCallRecord],
    pub changed: &'a [String],
    /// The signals that the calls sent, each with the id of its call.
    pub signals: Vec<(String, Signal)>,
    pub prompt: &'a mut Prompt,
}

pub(crate) trait LoopPolicy {
    /// The system instructions that the model gets when it has tools.
    fn instructions(&self) -> &'static str {
        INSTRUCTIONS.trim_end()
    }

    /// The tools that the agent has even if its request does not name them.
    fn tools(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether a reply without calls ends the loop, so that the last step should ask for one.
    fn ends_with_answer(&self) -> bool {
        false
    }

    /// Lets the policy read or change a reply before its calls are executed.
    fn on_reply(&mut self, _iteration: u32, _reply: &mut Reply) {}

    async fn is_over(&mut self, iteration: Iteration<'_>) -> Result<bool, RunError>;
}

/// Ends the loop when the model answers, or calls one of the client's tools.
pub(super) struct UntilAnswered;

impl LoopPolicy for UntilAnswered {
    fn ends_with_answer(&self) -> bool {
        true
    }

    async fn is_over(&mut self, iteration: Iteration<'_>) -> Result<bool, RunError> {
        Ok(!iteration.called_tools || !iteration.reply.tool_calls.is_empty())
    }
}
