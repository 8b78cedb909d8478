//! Swarm jobs, their workers' assignments, and the results of both.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    AgentReply, Anonymous, Artifact, ChatOutput, Check, Checked, Files, Finish, MemoryOptions,
    Message, NamedAgent, Prompt, ProviderData, RunId, StrategyName, StrategySpec, ToolCall, Usd,
    Verdict, verdict::rounded,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Stop as soon as the vote is decided.
    #[default]
    Early,
    /// Stop only when every sample has been drawn.
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Starts only workers whose answers may be needed.
    #[default]
    Thrifty,
    /// Starts more workers than may be needed, to finish sooner.
    Fast,
}

/// A job with every default filled in, so that a replay does not depend on the current config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub prompt: Prompt,
    #[serde(flatten)]
    pub strategy: StrategySpec,
    pub samples: u32,
    pub stop: Stop,
    pub node: Option<String>,
    /// The names of the tools that workers may use.
    pub tools: Vec<String>,
    pub files: Option<Files>,
    pub max_steps: u32,
    pub pace: Pace,
    /// The run whose workspace the job starts from, instead of the owner's.
    #[serde(default)]
    pub workspace_of: Option<RunId>,
    /// How the job uses memory. Recall is done once, for all workers.
    #[serde(default)]
    pub memory: Option<MemoryOptions>,
    /// Set if the job answers a chat that names no user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anonymous: Option<Anonymous>,
}

impl Job {
    pub const MAX_SAMPLES: u32 = 1000;
    pub const MAX_AGENTS: usize = 32;
    /// The most rounds of a debate, including the first, in which each debater answers alone.
    pub const DEBATE_ROUNDS: u32 = 4;

    pub fn is_team(&self) -> bool {
        !self.strategy.agents().is_empty()
    }

    /// Returns the node and the tools of one of the job's agents.
    pub fn node_and_tools_of<'a>(
        &'a self,
        agent: &'a NamedAgent,
    ) -> (Option<&'a str>, &'a [String]) {
        (
            agent.node.as_deref().or(self.node.as_deref()),
            agent.tools.as_ref().unwrap_or(&self.tools),
        )
    }

    /// Whether any of the job's workers has a tool.
    pub fn has_tools(&self) -> bool {
        match self.is_team() {
            true => self
                .strategy
                .agents()
                .iter()
                .any(|agent| !self.node_and_tools_of(agent).1.is_empty()),
            false => !self.tools.is_empty(),
        }
    }
}

/// What one worker is asked to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    pub prompt: Arc<Prompt>,
    pub node: Option<String>,
    /// The model that `node` must serve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub tools: Vec<String>,
    pub max_steps: u32,
    /// Workers with consecutive indexes are served by different models, if the pool has several.
    #[serde(rename = "lane")]
    pub model_index: Option<u32>,
    /// Whether the assignment uses the pool `coding`.
    pub coding: bool,
    /// The check to run on the reply.
    pub check: Option<Arc<Check>>,
    /// Whether to make one call with the prompt unchanged. The call fails if the prompt does not
    /// fit.
    pub verbatim: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerOutput {
    /// The worker's whole reply.
    pub text: String,
    /// Whether the reply ran out of output tokens.
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Checked>,
    /// Why the reply does not meet the `response_format`, even after its repair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invalid: Option<String>,
    /// Whether `text` is the model's refusal to answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// The node that wrote the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The mean log-probability of the reply's tokens, if the node reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprob: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Box<ProposedCalls>>,
}

/// The calls of the client's tools in a worker's reply, with what the next turn needs if they win.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProposedCalls {
    pub tool_calls: Vec<ToolCall>,
    #[schema(value_type = Object)]
    pub provider_data: ProviderData,
    /// The worker's earlier calls of the server's tools, and their results.
    #[schema(value_type = Vec<Object>)]
    pub steps: Vec<Message>,
}

/// One of the whole replies from which `best` or `synthesize` started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Draft {
    /// The worker, whose run holds the text.
    pub run_id: RunId,
    pub node: Option<String>,
    pub usd: Usd,
    /// The mean log-probability of the draft's tokens, if the node reported them.
    pub logprob: Option<f64>,
    /// Whether this draft is the job's reply.
    pub chosen: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct VoteCount {
    pub answer: String,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Decided,
    Verified,
    Merged,
    Undecided,
    Samples,
    Budget,
}

/// A part of a task that no worker could finish, or an agent that gave no usable reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MissingPart {
    pub part: String,
    pub reason: String,
}

/// A possible cause, and what its test showed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Hypothesis {
    pub cause: String,
    pub verdict: Verdict,
    /// The report of the worker that tested the cause. It is empty if that worker failed.
    pub evidence: String,
    pub run_id: RunId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SwarmOutput {
    /// The strategy that ran, which is never `auto`.
    pub strategy: StrategyName,
    /// The short answer, in the spelling that most of its voters used.
    pub answer: String,
    /// The reply for the user to read.
    pub text: String,
    /// The answers, most votes first. The list is empty if there was no vote.
    pub votes: Vec<VoteCount>,
    /// The winner's share of the votes. It is 0 if there were none, or if the winning answer is
    /// that the workers cannot tell.
    pub agreement: f64,
    /// The number of replies drawn, including those without an answer.
    pub samples_used: u32,
    pub failed_workers: u32,
    pub stop_reason: StopReason,
    /// The files made by the worker that wrote `text`.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// With a cascade: the estimated chance that `answer` is right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// With a cascade: whether `answer` is too doubtful to be used without a person's check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abstained: Option<bool>,
    /// With a cascade: the nodes that replied, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asked: Vec<String>,
    /// With only one sample: the mean log-probability of its tokens, if the node reported them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprob: Option<f64>,
    /// Why `auto` picked the strategy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picked_because: Option<String>,
    /// Whether a judge grouped the answers or chose among them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judged: bool,
    /// With a check: whether the answer passed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissingPart>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hypotheses: Vec<Hypothesis>,
    /// With a `response_format`: `text`, parsed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// For each field of `output`, the share of the votes that have the same value in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field_agreement: Option<BTreeMap<String, f64>>,
    /// With a team: each agent's own reply, in the order of `agents`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<AgentReply>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drafts: Vec<Draft>,
    /// The calls of the client's tools that won the vote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Whether `text` ran out of output tokens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Whether `text` is a model's refusal to answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
}

impl SwarmOutput {
    /// Returns the result as a chat's reply.
    pub fn reply(&self) -> ChatOutput {
        let finish_reason = match self.tool_calls[..] {
            [] if self.truncated => Finish::Length,
            [] => Finish::Stop,
            _ => Finish::ToolCalls,
        };
        let (text, refusal) = match self.refused {
            true => (String::new(), Some(self.text.clone())),
            false => (self.text.clone(), None),
        };
        let tool_calls = self.tool_calls.clone();
        ChatOutput { text, refusal, finish_reason, tool_calls, ..ChatOutput::default() }
    }

    /// Returns the verdict of the job's check, if the job has one.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verified.map(|passed| if passed { Verdict::Confirmed } else { Verdict::Refuted })
    }

    /// Returns the confidence of a cascade.
    ///
    /// Any other job derives it from its check, or else from the agreement with one extra vote for and
    /// one against, so that a few votes count for less than many. A single vote gives `None`,
    /// and so does agreement that nobody can tell.
    pub fn confidence(&self) -> Option<f64> {
        if self.confidence.is_some() {
            return self.confidence;
        }
        if let Some(verdict) = self.verdict() {
            return verdict.confidence(None);
        }
        let votes: f64 = self.votes.iter().map(|vote| f64::from(vote.count)).sum();
        (votes >= 2.0 && self.agreement > 0.0)
            .then(|| rounded((self.agreement * votes + 1.0) / (votes + 2.0)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_job_has_its_strategy_settings_beside_its_other_fields() {
        let stored = json!({
            "prompt": Prompt::default(), "strategy": "merge", "samples": 4, "stop": "early",
            "node": null, "tools": [], "files": null, "max_steps": 9, "pace": "thrifty",
            "parts": ["Cats"], "check": null, "workspace_of": null, "memory": null,
            "merge_instructions": "Be brief.",
        });
        let job: Job = serde_json::from_str(&stored.to_string()).unwrap();
        assert_eq!(job.strategy.parts(), ["Cats"]);
        assert_eq!(serde_json::to_value(job).unwrap(), stored);
    }
}
