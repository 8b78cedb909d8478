//! The kinds of run, with the input and the result of each.

use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use crate::{
    Advance, AdvanceOutput, Assignment, Batch, BatchOutput, Cascade, ChatOutput, ChatTurn,
    DirectCall, ErrorCode, Fit, Goal, GoalOutput, Job, MediaOutput, RunError, Sleep, SleepOutput,
    StrategyName, StrategySpec, SwarmOutput, ToolResult, WorkerOutput,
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
    /// The fit of a cascade.
    Fit,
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
    /// children. An unfinished run of another version is not replayed: it starts its work again,
    /// or fails as `cannot_resume` if that could repeat a side effect.
    ///
    /// The version of `Swarm` covers only the code that all strategies share. For a change to one
    /// strategy, raise [`StrategyName::logic_version`]. Never lower a version.
    pub fn logic_version(self) -> u32 {
        match self {
            Self::Chat
            | Self::Worker
            | Self::Tool
            | Self::Memory
            | Self::Batch
            | Self::Fit
            | Self::Goal
            | Self::Project
            | Self::Sleep
            | Self::Speech
            | Self::Image
            | Self::Swarm => 1,
        }
    }
}

impl StrategyName {
    /// Raise this as you would [`Kind::logic_version`], for a change to one strategy. The version
    /// of `Auto` covers how it picks a strategy. A vote's samples are interchangeable, so a change to
    /// how many it draws needs no new version.
    pub fn logic_version(self) -> u32 {
        match self {
            Self::Vote
            | Self::Merge
            | Self::Verify
            | Self::Hypothesis
            | Self::Best
            | Self::Synthesize
            | Self::Cascade => 1,
            Self::Auto | Self::Debate | Self::Tree => 2,
        }
    }
}

/// Counts how often the versions of the strategies that a job may run have been raised. Versions
/// only rise, so the count changes whenever one of them does.
fn strategy_revisions(strategy: &StrategySpec, version_of: fn(StrategyName) -> u32) -> u32 {
    let revisions = |name: StrategyName| version_of(name) - 1;
    match strategy {
        StrategySpec::Auto(Some(implied)) => {
            revisions(StrategyName::Auto) + revisions(implied.name())
        }
        // The strategy is picked only when the job runs, so the job depends on all of them.
        StrategySpec::Auto(None) => StrategyName::VARIANTS.iter().copied().map(revisions).sum(),
        named => revisions(named.name()),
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
    /// The run waits for a person to approve a call, or it is a job, goal or batch that is paused,
    /// usually until it is given more budget.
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
    Fit(Fit),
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
            Self::Fit(_) => Kind::Fit,
            Self::Goal(_) => Kind::Goal,
            Self::Project(_) => Kind::Project,
            Self::Sleep(_) => Kind::Sleep,
        }
    }

    /// Returns the version of the logic that executes this work, which is stored with its run.
    pub fn logic_version(&self) -> u32 {
        let revisions = match self {
            Self::Swarm(job) => strategy_revisions(&job.strategy, StrategyName::logic_version),
            _ => 0,
        };
        self.kind().logic_version() + revisions
    }
}

/// A run's result. The run's `kind` says which of these it is.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Output {
    Swarm(SwarmOutput),
    Chat(ChatOutput),
    Worker(WorkerOutput),
    Tool(ToolResult),
    Batch(BatchOutput),
    Fit(Box<Cascade>),
    Goal(GoalOutput),
    Project(AdvanceOutput),
    Media(MediaOutput),
    Sleep(SleepOutput),
}

impl Output {
    /// Reads the output of a run of this kind. The JSON has no tag, and its shape alone is
    /// ambiguous, because a tool's result may have any fields.
    pub fn read<'de, D: Deserializer<'de>>(kind: Kind, json: D) -> Result<Self, D::Error> {
        match kind {
            Kind::Chat => Deserialize::deserialize(json).map(Self::Chat),
            Kind::Swarm => Deserialize::deserialize(json).map(Self::Swarm),
            Kind::Worker => Deserialize::deserialize(json).map(Self::Worker),
            // A memory run has no result of its own, and ends with an empty tool result.
            Kind::Tool | Kind::Memory => Deserialize::deserialize(json).map(Self::Tool),
            Kind::Batch => Deserialize::deserialize(json).map(Self::Batch),
            Kind::Fit => Deserialize::deserialize(json).map(Self::Fit),
            Kind::Goal => Deserialize::deserialize(json).map(Self::Goal),
            Kind::Project => Deserialize::deserialize(json).map(Self::Project),
            Kind::Sleep => Deserialize::deserialize(json).map(Self::Sleep),
            Kind::Speech | Kind::Image => Deserialize::deserialize(json).map(Self::Media),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{RunView, Usage};

    #[test]
    fn a_tool_result_with_the_fields_of_a_chat_is_still_a_tool_result() {
        let json = json!({"ok": true, "output": "", "text": "Hi", "finish_reason": "stop"});
        let output = Output::read(Kind::Tool, &json).unwrap();
        assert!(matches!(output, Output::Tool(_)));
        assert_eq!(json!(output), json);
        assert!(Output::read(Kind::Batch, &json).is_err());
    }

    #[test]
    fn a_client_reads_a_run_with_the_output_of_its_kind_or_with_none() {
        let tool = ToolResult::text("").with("text", "Hi").with("truncated", false);
        for (kind, output) in [
            (Kind::Tool, Some(Output::Tool(tool))),
            (Kind::Memory, Some(Output::Tool(ToolResult::text("")))),
            (Kind::Goal, Some(Output::Goal(GoalOutput::default()))),
            (Kind::Sleep, Some(Output::Sleep(SleepOutput::default()))),
            (Kind::Batch, Some(Output::Batch(BatchOutput::default()))),
            (Kind::Swarm, None),
        ] {
            let run = RunView {
                id: "run_1".into(),
                kind,
                parent: None,
                status: Status::Running,
                key: "admin".into(),
                user: None,
                created_at: Default::default(),
                ended_at: None,
                expires_at: None,
                title: Some("A task".into()),
                schedule_id: None,
                budget: Default::default(),
                usage: Usage::default(),
                error: None,
                warnings: vec!["A warning".into()],
                output,
            };
            assert_eq!(serde_json::from_value::<RunView>(json!(run)).unwrap(), run);
        }
    }

    #[test]
    fn raising_one_strategy_changes_only_the_jobs_that_may_run_it() {
        let revisions = |strategy: StrategySpec| {
            assert_eq!(strategy_revisions(&strategy, |_| 1), 0);
            strategy_revisions(&strategy, |name| if name == StrategyName::Tree { 2 } else { 1 })
        };
        let implying = |strategy| StrategySpec::Auto(Some(Box::new(strategy)));
        assert_eq!(revisions(StrategySpec::Tree(None)), 1);
        assert_eq!(revisions(implying(StrategySpec::Tree(None))), 1);
        assert_eq!(revisions(StrategySpec::Auto(None)), 1);
        assert_eq!(revisions(StrategySpec::default()), 0);
        assert_eq!(revisions(implying(StrategySpec::default())), 0);
    }
}
