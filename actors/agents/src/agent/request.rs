//! What an agent is asked to do, and what it returns.

use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{Message, Prompt, Reply};
use ghostswarm_runs::{llm::Route, sandbox::Workspace};

pub(crate) struct AgentRequest<'a> {
    pub prompt: Prompt,
    pub route: Route<'a>,
    /// The tools that the agent may use. `None` allows all of them.
    pub tools: Option<&'a [String]>,
    /// Whether the agent may use the memory tools.
    pub memory: bool,
    pub workspace: &'a Workspace,
    pub max_steps: u32,
}

pub(crate) struct AgentResult {
    /// The model's last reply. Any calls left in it are for the client's tools.
    pub reply: Reply,
    /// The messages before that reply: the calls of the server's tools, and their results.
    pub steps: Vec<Message>,
    /// The files that those calls changed.
    pub changed: Vec<String>,
    /// A short record of each call that ran, for memory.
    pub records: Vec<ToolCallRecord>,
}
