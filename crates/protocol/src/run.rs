//! The kinds of run, with the input and the result of each.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Advance, AdvanceOutput, Assignment, Batch, BatchOutput, ChatOutput, ChatTurn, DirectCall,
    ErrorCode, Goal, GoalOutput, Job, MediaOutput, RunError, Sleep, SleepOutput, SwarmOutput,
    ToolResult, WorkerOutput,
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Chat,
    Swarm,
    Worker,
    Tool,
    /// Embedding on a node, or extracting facts.
    Memory,
    Batch,
    /// A goal, or a task of a plan or a project.
    Goal,
    /// An advance of a project.
    Project,
    Sleep,
    /// A client's call to transcribe or to speak.
    Speech,
    /// A client's call to generate images.
    Image,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Raise this when the same recorded steps would lead the kind's code to other steps or
    /// children. An unfinished run of another version then fails as `cannot_resume`.
    pub fn logic_version(self) -> u32 {
        match self {
            Self::Chat
            | Self::Swarm
            | Self::Worker
            | Self::Tool
            | Self::Memory
            | Self::Batch
            | Self::Goal
            | Self::Project
            | Self::Sleep
            | Self::Speech
            | Self::Image => 1,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    /// The run waits for a person to approve a call, or to give a batch more budget.
    Waiting,
    Done,
    Failed,
    Cancelled,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Returns the final status of a run that ended with this error, or with none.
    pub fn after(error: Option<&RunError>) -> Self {
        match error {
            None => Self::Done,
            Some(error) if error.code == ErrorCode::Cancelled => Self::Cancelled,
            Some(_) => Self::Failed,
        }
    }
}

/// A run's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Chat(ChatTurn),
    Swarm(Job),
    Worker(Assignment),
    Tool(DirectCall),
    Batch(Batch),
    Goal(Goal),
    Project(Advance),
    Sleep(Sleep),
}

impl Work {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Chat(_) => Kind::Chat,
            Self::Swarm(_) => Kind::Swarm,
            Self::Worker(_) => Kind::Worker,
            Self::Tool(_) => Kind::Tool,
            Self::Batch(_) => Kind::Batch,
            Self::Goal(_) => Kind::Goal,
            Self::Project(_) => Kind::Project,
            Self::Sleep(_) => Kind::Sleep,
        }
    }
}

/// A run's result. The variants are told apart by their required fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Output {
    Swarm(SwarmOutput),
    Chat(ChatOutput),
    Worker(WorkerOutput),
    Tool(ToolResult),
    Batch(BatchOutput),
    Goal(GoalOutput),
    Project(AdvanceOutput),
    Media(MediaOutput),
    Sleep(SleepOutput),
}
