//! The events that a run reports while it works.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Approval, ApprovalDecision, RecalledMemory, RunError, RunId, RunView, StrategyName, Verdict,
    VoteCount,
};

/// A fragment of a streamed reply. Deltas are sent live, and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Thinking(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr)]
#[serde(tag = "type", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    /// `attempt` is above 1 when the run resumes after a restart, or on another worker.
    Started {
        attempt: u32,
    },
    /// A model call failed. Another follows, unless the run ends here.
    CallFailed {
        node: String,
        error: RunError,
    },
    Warning {
        message: String,
    },
    /// A job or a goal has run out of budget after a call whose cost is unknown, and waits for a
    /// top-up.
    Paused {
        error: RunError,
    },
    WorkersStarted {
        workers: Vec<RunId>,
        /// The most replies that the job may draw.
        #[serde(default)]
        samples: u32,
    },
    /// `answer` is null for a reply that gives none. `votes` holds the leading answers so far.
    Vote {
        worker: RunId,
        sample: u32,
        answer: Option<String>,
        votes: Vec<VoteCount>,
    },
    WorkerFailed {
        worker: RunId,
        error: RunError,
    },
    /// `auto` has chosen a strategy for the task.
    StrategyPicked {
        strategy: StrategyName,
        reason: String,
    },
    /// A strategy reports progress, such as the start of a round or a finished part.
    Progress {
        message: String,
    },
    /// The job's check has run on a worker's candidate.
    Checked {
        worker: RunId,
        passed: bool,
        output: String,
    },
    /// A tool was called. `arguments` holds the start of its arguments.
    ToolCalled {
        call_id: String,
        tool: String,
        arguments: String,
    },
    /// A tool call has ended. `output` holds the start of its output.
    ToolResult {
        call_id: String,
        tool: String,
        ok: bool,
        output: String,
    },
    /// A tool call waits for approval. A job also reports this event for its workers' calls.
    ApprovalNeeded {
        approval: Box<Approval>,
    },
    ApprovalAnswered {
        approval_id: String,
        #[serde(rename = "consent")]
        decision: ApprovalDecision,
    },
    /// The prompt was shortened to fit the context window: `summarised` messages were replaced by a
    /// summary, and `trimmed` tool outputs were cut.
    Compacted {
        summarised: usize,
        trimmed: usize,
    },
    /// Memories were recalled. `text` is what was added to the user's message: these memories and
    /// the contents of working memory.
    Recalled {
        memories: Vec<RecalledMemory>,
        text: String,
    },
    /// The verifier's judgement of an answer.
    Verified {
        verdict: Verdict,
        reason: String,
    },
    /// The last event of every run.
    Finished {
        run: Box<RunView>,
    },
}

impl Event {
    /// Returns the event's `type`.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Returns a line of progress for a person to read, or `None` if the event needs none.
    pub fn narration(&self) -> Option<String> {
        match self {
            Self::WorkersStarted { workers, .. } => Some(match workers.len() {
                1 => "Asking 1 worker.".to_owned(),
                many => format!("Asking {many} workers."),
            }),
            Self::Vote { sample, answer: Some(answer), votes, .. } => {
                let tally: Vec<_> =
                    votes.iter().map(|vote| format!("{} ×{}", vote.answer, vote.count)).collect();
                Some(format!("Reply {sample}: {answer} (so far: {})", tally.join(", ")))
            }
            Self::Vote { sample, .. } => Some(format!("Reply {sample} gives no answer.")),
            Self::WorkerFailed { error, .. } => Some(format!("A worker failed: {error}")),
            Self::StrategyPicked { strategy, reason } => {
                Some(format!("Using {}: {reason}.", strategy.as_str()))
            }
            Self::Paused { error } => Some(format!("Paused: {error}")),
            Self::Progress { message } => Some(message.clone()),
            Self::Checked { passed: true, .. } => Some("A candidate passed the check.".into()),
            Self::Checked { output, .. } => {
                let mut ending: Vec<_> = output.lines().rev().take(2).collect();
                ending.reverse();
                Some(format!("A candidate failed the check: {}", one_line(&ending.join(" "))))
            }
            Self::ToolCalled { tool, arguments, .. } => {
                Some(format!("Calling {tool} {}", one_line(arguments)))
            }
            Self::ToolResult { tool, ok, output, .. } => Some(format!(
                "{tool} {}: {}",
                if *ok { "gave" } else { "failed" },
                one_line(output)
            )),
            Self::ApprovalNeeded { approval } => Some(format!(
                "Waiting for approval to call {} {}\nAnswer with POST /api/approvals/{} and {{\"approve\": true}} or false.",
                approval.tool,
                one_line(&approval.arguments.to_string()),
                approval.id
            )),
            Self::ApprovalAnswered { decision, .. } => {
                Some(if decision.approve { "Approved." } else { "Refused." }.into())
            }
            Self::Verified { verdict, reason } => {
                Some(format!("Checked, {}: {}", verdict.as_str(), one_line(reason)))
            }
            Self::Compacted { .. }
            | Self::Recalled { .. }
            | Self::Started { .. }
            | Self::CallFailed { .. }
            | Self::Warning { .. }
            | Self::Finished { .. } => None,
        }
    }
}

fn one_line(text: &str) -> String {
    crate::excerpt(text.trim(), 200).replace(['\n', '\r'], " ")
}

/// An event with its sequence number and time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Recorded)]
pub struct RecordedEvent {
    /// The sequence number, which counts from 1 and is also the SSE `id`.
    pub seq: u64,
    pub time: DateTime<Utc>,
    #[serde(flatten)]
    pub event: Event,
}
