//! What differs between the agents that share the loop: above all, when it is over.

use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{Prompt, Reply, RunError};

use crate::tools::Signal;

const INSTRUCTIONS: &str = include_str!("../../../prompts/agent.md");

/// A turn of the loop whose calls have been made.
pub(crate) struct Step<'a> {
    pub path: &'a str,
    /// The calls left in it are of the client's tools.
    pub reply: &'a Reply,
    /// It called our tools, and `prompt` ends with that and the results.
    pub acted: bool,
    /// The calls that ran, and the files that they changed.
    pub deeds: &'a [ToolCallRecord],
    pub changed: &'a [String],
    /// Each with the id of its call.
    pub signals: Vec<(String, Signal)>,
    pub prompt: &'a mut Prompt,
}

pub(crate) trait LoopPolicy {
    /// What the model is told when it has tools.
    fn instructions(&self) -> &'static str {
        INSTRUCTIONS.trim_end()
    }

    /// Tools that it has whatever its brief says.
    fn tools(&self) -> &'static [&'static str] {
        &[]
    }

    /// Sees a reply before its calls are made.
    fn read(&mut self, _turn: u32, _reply: &mut Reply) {}

    async fn is_over(&mut self, step: Step<'_>) -> Result<bool, RunError>;
}

/// Works until the model answers, or calls one of the client's tools.
pub(super) struct UntilAnswered;

impl LoopPolicy for UntilAnswered {
    async fn is_over(&mut self, step: Step<'_>) -> Result<bool, RunError> {
        Ok(!step.acted || !step.reply.tool_calls.is_empty())
    }
}
