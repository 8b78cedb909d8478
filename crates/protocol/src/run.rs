//! The kinds of run: what each is given, what it gives back, and how it is shown.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, Ref, RefOr, Schema, schema::AnyOfBuilder},
};

use crate::{
    Advance, AdvanceOutput, Assignment, Batch, BatchOutput, Budget, ChatOutput, ChatTurn,
    DirectCall, ErrorCode, Goal, GoalOutput, Job, MediaOutput, RunError, RunId, Sleep, SleepOutput,
    SwarmOutput, ToolResult, Usage, WorkerOutput,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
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
    /// A client's call to draw.
    Image,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Swarm => "swarm",
            Self::Worker => "worker",
            Self::Tool => "tool",
            Self::Memory => "memory",
            Self::Batch => "batch",
            Self::Goal => "goal",
            Self::Project => "project",
            Self::Sleep => "sleep",
            Self::Speech => "speech",
            Self::Image => "image",
        }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    /// For a person to approve a call, or to give a batch more budget.
    Waiting,
    Done,
    Failed,
    Cancelled,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn after(error: Option<&RunError>) -> Self {
        match error {
            None => Self::Done,
            Some(error) if error.code == ErrorCode::Cancelled => Self::Cancelled,
            Some(_) => Self::Failed,
        }
    }
}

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

/// A run as clients see it. Once it is `done`, it has the fields of its kind's result too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Run)]
pub struct RunView {
    pub id: RunId,
    pub kind: Kind,
    pub parent: Option<RunId>,
    pub status: Status,
    /// The name of the key that owns it.
    pub key: String,
    pub user: Option<String>,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    /// From when `server.keep_runs` deletes it. Without that, it stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<DateTime<Utc>>,
    /// The start of a job's task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The schedule that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    pub budget: Budget,
    pub usage: Usage,
    pub error: Option<RunError>,
    #[serde(flatten)]
    #[schema(value_type = OutputIfDone)]
    pub output: Option<Output>,
}

/// For OpenAPI. The derived schema of a flattened `Option` has `null`, which no run can match.
struct OutputIfDone;

impl PartialSchema for OutputIfDone {
    fn schema() -> RefOr<Schema> {
        let output = Ref::from_schema_name(Output::name());
        Schema::from(AnyOfBuilder::new().item(output).item(ObjectBuilder::new()).build()).into()
    }
}

impl ToSchema for OutputIfDone {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((Output::name().into(), Output::schema()));
        Output::schemas(schemas);
    }
}
