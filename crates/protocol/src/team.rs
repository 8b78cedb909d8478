//! Named agents, and what each of a team said.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::RunId;

/// An agent with a role of its own, from the config or from a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedAgent {
    pub name: String,
    /// Added to its system message.
    pub instructions: String,
    /// The node that serves it. By default, the request's.
    pub node: Option<String>,
    /// The tools that it may use. By default, those that the request names.
    pub tools: Option<Vec<String>>,
}

impl NamedAgent {
    const LONGEST_NAME: usize = 64;

    /// A name stands in a model's id and in the tags of prompts, so it is kept plain.
    pub fn validate(&self) -> Result<(), String> {
        let Self {
            name, instructions, ..
        } = self;
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_. ".contains(c));
        let fits = (1..=Self::LONGEST_NAME).contains(&name.chars().count());
        if !is_plain || !fits || name.trim() != name {
            return Err(format!(
                "an agent's `name` must have 1 to {} letters, digits, `-`, `_`, `.` or inner spaces, unlike {:?}",
                Self::LONGEST_NAME,
                crate::excerpt(name, 80)
            ));
        }
        if instructions.trim().is_empty() {
            return Err(format!("agent `{name}` has empty `instructions`"));
        }
        Ok(())
    }

    /// The one of that name, or a message that lists them all.
    pub fn find<'a>(agents: &'a [Self], name: &str) -> Result<&'a Self, String> {
        agents
            .iter()
            .find(|agent| agent.name == name)
            .ok_or_else(|| {
                let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
                let known = match names[..] {
                    [] => "the config has no [[agents]]".into(),
                    _ => format!("the agents are: {}", names.join(", ")),
                };
                format!("there is no agent `{}`; {known}", crate::excerpt(name, 80))
            })
    }
}

/// An agent's own reply: its last, where it gave several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Contribution {
    pub agent: String,
    pub run_id: RunId,
    pub text: String,
}
