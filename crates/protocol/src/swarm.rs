//! Swarm jobs, their workers' assignments, and the results of both.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    Anonymous, Artifact, Check, Checked, Contribution, Files, NamedAgent, Prompt, Remembering,
    RunError, RunId, Verdict, verdict::rounded,
};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StrategyName {
    #[default]
    Vote,
    Merge,
    Debate,
    Verify,
    Tree,
    Hypothesis,
    /// One of the others, picked by the shape of the task.
    Auto,
}

impl StrategyName {
    pub const ALL: [Self; 7] = [
        Self::Vote,
        Self::Merge,
        Self::Debate,
        Self::Verify,
        Self::Tree,
        Self::Hypothesis,
        Self::Auto,
    ];

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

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
    pub strategy: StrategyName,
    pub samples: u32,
    pub stop: Stop,
    pub node: Option<String>,
    /// The names of the tools that workers may use.
    pub tools: Vec<String>,
    pub files: Option<Files>,
    pub max_steps: u32,
    /// `None` in a vote that was stored before this field existed. Such a vote replays with a fixed
    /// margin and no judge.
    #[serde(default)]
    pub pace: Option<Pace>,
    #[serde(default)]
    pub parts: Vec<String>,
    #[serde(default)]
    pub check: Option<Arc<Check>>,
    /// The run whose workspace the job starts from, instead of the owner's.
    #[serde(default)]
    pub workspace_of: Option<RunId>,
    /// How the job uses memory. Recall is done once, for all workers.
    #[serde(default)]
    pub memory: Option<Remembering>,
    /// Set if the job answers a chat that names no user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anonymous: Option<Anonymous>,
    /// The agents of a team, each of which gets the whole task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<NamedAgent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_instructions: Option<String>,
    /// The fields of a structured answer that must agree. If the list is empty, all must.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vote_on: Vec<String>,
}

impl Job {
    pub const MOST_SAMPLES: u32 = 1000;
    pub const MOST_AGENTS: usize = 32;
    /// The most rounds of a debate, including the first, in which each debater answers alone.
    pub const DEBATE_ROUNDS: u32 = 4;
    const MAX_VOTED_FIELDS: usize = 100;

    pub fn is_team(&self) -> bool {
        !self.agents.is_empty()
    }

    /// Returns the node and the tools of one of the job's agents.
    pub fn means_of<'a>(&'a self, agent: &'a NamedAgent) -> (Option<&'a str>, &'a [String]) {
        (
            agent.node.as_deref().or(self.node.as_deref()),
            agent.tools.as_ref().unwrap_or(&self.tools),
        )
    }

    /// Whether any of the job's workers has a tool.
    pub fn has_tools(&self) -> bool {
        match self.is_team() {
            true => self
                .agents
                .iter()
                .any(|agent| !self.means_of(agent).1.is_empty()),
            false => !self.tools.is_empty(),
        }
    }

    /// Fails if the strategy lacks a field that it needs, or would ignore one that is set.
    pub fn validate(&self) -> Result<(), RunError> {
        use StrategyName::{Auto, Debate, Hypothesis, Merge, Tree, Verify, Vote};
        let Self {
            strategy,
            parts,
            check,
            agents,
            vote_on,
            ..
        } = self;
        let has_other_work = check.is_some() || !parts.is_empty();
        let may_vote = !has_other_work && matches!(strategy, Vote | Debate | Auto);
        let rules = [
            (
                "agents",
                self.is_team()
                    && (has_other_work || matches!(strategy, Verify | Tree | Hypothesis)),
                "needs the strategy `merge`, `debate` or `vote`, and neither `parts` nor `check`",
            ),
            (
                "samples",
                (self.samples as usize) < agents.len()
                    && (matches!(strategy, Vote | Debate) || !vote_on.is_empty()),
                "must be at least the number of `agents`",
            ),
            (
                "merge_instructions",
                self.merge_instructions.is_some()
                    && (check.is_some() || !matches!(strategy, Merge | Auto)),
                "needs the strategy `merge`, and no `check`",
            ),
            (
                "vote_on",
                !vote_on.is_empty() && !self.prompt.sampling.structured(),
                "needs a `response_format` that asks for JSON",
            ),
            (
                "vote_on",
                !vote_on.is_empty() && (!may_vote || self.merge_instructions.is_some()),
                "needs the strategy `vote` or `debate`",
            ),
            (
                "vote_on",
                vote_on.len() > Self::MAX_VOTED_FIELDS,
                "may name at most 100 fields",
            ),
            (
                "check",
                *strategy == Verify && check.is_none(),
                r#"is required by `verify`, as in {"command": "python test.py", "answer_file": "solution.py", "files": {"test.py": "…"}}"#,
            ),
            (
                "check",
                check.is_some() && !matches!(strategy, Verify | Tree | Auto),
                "needs the strategy `verify` or `tree`",
            ),
            (
                "parts",
                !parts.is_empty() && (check.is_some() || !matches!(strategy, Merge | Auto)),
                "needs the strategy `merge`, and no `check`",
            ),
            (
                "parts",
                parts.iter().any(|part| part.trim().is_empty()),
                "may not hold an empty part",
            ),
            (
                "parts",
                parts.len() > Self::MOST_SAMPLES as usize,
                "may hold at most 1000 parts",
            ),
            (
                "response_format",
                self.prompt.sampling.structured() && matches!(strategy, Tree | Hypothesis),
                "cannot be kept to by `tree` or `hypothesis`; use another strategy",
            ),
        ];
        match rules.into_iter().find(|(_, is_broken, _)| *is_broken) {
            Some((param, _, why)) => Err(RunError::invalid(param, format!("`{param}` {why}"))),
            None => Ok(()),
        }
    }
}

/// What one worker is asked to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    pub prompt: Arc<Prompt>,
    pub node: Option<String>,
    pub tools: Vec<String>,
    pub max_steps: u32,
    /// Workers with consecutive lane numbers are served by different models, if the pool has
    /// several.
    pub lane: Option<u32>,
    /// Whether the assignment uses the pool `coding`.
    pub coding: bool,
    /// The check to run on the reply.
    pub check: Option<Arc<Check>>,
    /// Whether to make one call with the prompt unchanged. The call fails if the prompt does not
    /// fit.
    pub verbatim: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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
    /// One complete reply that gives this answer.
    pub text: String,
    /// The answers, most votes first. The list is empty if there was no vote.
    pub votes: Vec<VoteCount>,
    /// The winner's share of the votes, or 0 if there were none.
    pub agreement: f64,
    /// The number of replies drawn, including those without an answer.
    pub samples_used: u32,
    pub failed_workers: u32,
    pub stop_reason: StopReason,
    /// The files made by the worker that wrote `text`.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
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
    pub workers: Vec<Contribution>,
}

impl SwarmOutput {
    /// Returns the verdict of the job's check, if the job has one.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verified.map(|passed| {
            if passed {
                Verdict::Confirmed
            } else {
                Verdict::Refuted
            }
        })
    }

    /// Derives confidence from the check, or else from the agreement with one extra vote for and
    /// one against, so that a few votes count for less than many. A single vote gives `None`.
    pub fn confidence(&self) -> Option<f64> {
        if let Some(verdict) = self.verdict() {
            return verdict.confidence(None);
        }
        let votes: f64 = self.votes.iter().map(|vote| f64::from(vote.count)).sum();
        (votes >= 2.0).then(|| rounded((self.agreement * votes + 1.0) / (votes + 2.0)))
    }
}
