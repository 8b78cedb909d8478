//! Swarm jobs, their workers' assignments, and what both give back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Artifact, Files, Prompt};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StrategyName {
    #[default]
    Vote,
}

impl StrategyName {
    pub const ALL: [Self; 1] = [Self::Vote];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Vote => "vote",
        }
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

/// A job with every default filled in, so that a replay does not depend on the config of the day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

impl Job {
    pub const MOST_SAMPLES: u32 = 1000;
}

/// What one worker is asked to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub prompt: Arc<Prompt>,
    pub node: Option<String>,
    pub tools: Vec<String>,
    pub max_steps: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WorkerOutput {
    /// The worker's whole reply.
    pub text: String,
    /// It ran out of output tokens.
    pub truncated: bool,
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
    Undecided,
    Samples,
    Budget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SwarmOutput {
    pub strategy: StrategyName,
    /// The short answer, in the spelling that most of its voters used.
    pub answer: String,
    /// One full reply that gives it.
    pub text: String,
    /// Most votes first.
    pub votes: Vec<VoteCount>,
    /// The winner's share of the votes.
    pub agreement: f64,
    /// Replies drawn, those without an answer included.
    pub samples_used: u32,
    pub failed_workers: u32,
    pub stop_reason: StopReason,
    /// The files that the worker behind `text` made.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
}
