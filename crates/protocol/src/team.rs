//! Named agents, and their replies in a team.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::RunId;

/// An agent with a role of its own, from the config or from a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedAgent {
    pub name: String,
    /// Text that is added to the agent's system message.
    pub instructions: String,
    /// The node that serves the agent. The default is the request's node.
    pub node: Option<String>,
    /// The tools that the agent may use. The default is those that the request names.
    pub tools: Option<Vec<String>>,
}

impl NamedAgent {
    const MAX_NAME_CHARS: usize = 64;

    /// The name appears in a model id and in the tags of prompts, so only plain characters are
    /// allowed.
    pub fn validate(&self) -> Result<(), String> {
        let Self { name, instructions, .. } = self;
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c));
        let fits = (1..=Self::MAX_NAME_CHARS).contains(&name.chars().count());
        if !is_plain || !fits || name.trim() != name {
            return Err(format!(
                "an agent's `name` must have 1 to {} letters, digits, `-`, `_`, `.` or inner spaces, unlike {:?}",
                Self::MAX_NAME_CHARS,
                crate::excerpt(name, 80)
            ));
        }
        if instructions.trim().is_empty() {
            return Err(format!("agent `{name}` has empty `instructions`"));
        }
        Ok(())
    }

    /// Returns the agent with this name, or an error message that lists all agents.
    pub fn find<'a>(agents: &'a [Self], name: &str) -> Result<&'a Self, String> {
        agents.iter().find(|agent| agent.name == name).ok_or_else(|| {
            let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
            let known = match names[..] {
                [] => "the config has no [[agents]]".into(),
                _ => format!("the agents are: {}", names.join(", ")),
            };
            format!("there is no agent `{}`; {known}", crate::excerpt(name, 80))
        })
    }
}

/// One agent's reply in a team. If the agent gave several, this is the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Contribution)]
pub struct AgentReply {
    pub agent: String,
    pub run_id: RunId,
    pub text: String,
}
