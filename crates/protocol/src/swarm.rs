//! Swarm jobs, their workers' assignments, and what both give back.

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
    /// As soon as the vote is decided.
    #[default]
    Early,
    /// Only when every sample is drawn.
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Starts only workers whose answers may be needed.
    #[default]
    Thrifty,
    /// Starts more, to finish sooner.
    Fast,
}

/// A job with every default filled in, so that a replay does not depend on the config of the day.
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
    /// `None` in a vote that was stored before there were paces. It replays by the rule of its
    /// day: a fixed margin, and no judge.
    #[serde(default)]
    pub pace: Option<Pace>,
    #[serde(default)]
    pub parts: Vec<String>,
    #[serde(default)]
    pub check: Option<Arc<Check>>,
    /// The run whose workspace it starts from, in place of the owner's.
    #[serde(default)]
    pub workspace_of: Option<RunId>,
    /// Recall is done once, for all workers.
    #[serde(default)]
    pub memory: Option<Remembering>,
    /// It answers a chat that names no user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anonymous: Option<Anonymous>,
    /// A team: each gets the whole task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<NamedAgent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_instructions: Option<String>,
    /// The fields of a structured answer that must agree. Empty is all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vote_on: Vec<String>,
}

impl Job {
    pub const MOST_SAMPLES: u32 = 1000;
    pub const MOST_AGENTS: usize = 32;
    /// The first, in which debaters answer alone, included.
    pub const DEBATE_ROUNDS: u32 = 4;
    const MOST_VOTED_FIELDS: usize = 100;

    pub fn is_team(&self) -> bool {
        !self.agents.is_empty()
    }

    /// The node and the tools of one of its agents.
    pub fn means_of<'a>(&'a self, agent: &'a NamedAgent) -> (Option<&'a str>, &'a [String]) {
        (
            agent.node.as_deref().or(self.node.as_deref()),
            agent.tools.as_ref().unwrap_or(&self.tools),
        )
    }

    /// Whether any of its workers has one.
    pub fn has_tools(&self) -> bool {
        match self.is_team() {
            true => self
                .agents
                .iter()
                .any(|agent| !self.means_of(agent).1.is_empty()),
            false => !self.tools.is_empty(),
        }
    }

    /// Refuses fields that its strategy lacks, or would ignore.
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
        let faults = [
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
                vote_on.len() > Self::MOST_VOTED_FIELDS,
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
        match faults.into_iter().find(|(_, at_fault, _)| *at_fault) {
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
    /// Workers in neighbouring lanes are served by different models, where the pool has several.
    pub lane: Option<u32>,
    /// It is for the pool `coding`.
    pub coding: bool,
    /// To run on the reply.
    pub check: Option<Arc<Check>>,
    /// One call with the prompt as it is, which fails if that does not fit.
    pub verbatim: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WorkerOutput {
    /// The worker's whole reply.
    pub text: String,
    /// It ran out of output tokens.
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

/// A part of a task that no worker could do or finish, or an agent that gave no reply that counts.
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
    /// The report of the worker that tested it. Empty if that failed.
    pub evidence: String,
    pub run_id: RunId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SwarmOutput {
    /// The one that ran, so never `auto`.
    pub strategy: StrategyName,
    /// The short answer, in the spelling that most of its voters used.
    pub answer: String,
    /// One full reply that gives it.
    pub text: String,
    /// Most votes first. Empty where nothing was put to a vote.
    pub votes: Vec<VoteCount>,
    /// The winner's share of the votes, and 0 without any.
    pub agreement: f64,
    /// Replies drawn, those without an answer included.
    pub samples_used: u32,
    pub failed_workers: u32,
    pub stop_reason: StopReason,
    /// The files that the worker behind `text` made.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// Why `auto` picked the strategy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picked_because: Option<String>,
    /// A judging call grouped the answers, or chose among them.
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
    /// What the job's check made of the answer, if it has one.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verified.map(|passed| {
            if passed {
                Verdict::Confirmed
            } else {
                Verdict::Refuted
            }
        })
    }

    /// By the check, or else the agreement as if one more vote had gone each way, so that a few
    /// votes count for less than many. A lone vote agrees with nothing.
    pub fn confidence(&self) -> Option<f64> {
        if let Some(verdict) = self.verdict() {
            return verdict.confidence(None);
        }
        let votes: f64 = self.votes.iter().map(|vote| f64::from(vote.count)).sum();
        (votes >= 2.0).then(|| rounded((self.agreement * votes + 1.0) / (votes + 2.0)))
    }
}
