//! Plain data that crosses actor, storage and HTTP boundaries. It knows nothing of any of them.

mod chat;
mod error;
mod event;
mod id;
mod memory;
mod run;
mod spend;
mod swarm;
mod tool;
mod verdict;

pub use chat::{
    ChatOutput, ChatTurn, Content, Extra, Finish, FunctionCall, Message, Part, Prompt, Reply, Role,
    Sampling, ToolCall, ToolKind,
};
pub use error::{ErrorCode, RunError};
pub use event::{Delta, Event, Recorded};
pub use id::{Owner, RunId};
pub use memory::{
    Contradiction, Document, Fact, Knowhow, MemoryId, MemoryKind, Note, Recollection, Remembering,
    Said, Skill, SkillStatus, Statement, Tier,
};
pub use run::{Kind, Output, RunView, Status, Work};
pub use spend::{Budget, KeyLimits, Price, Tokens, Usage, Usd};
pub use swarm::{
    Assignment, Check, Checked, Hypothesis, Job, MissingPart, Pace, Stop, StopReason, StrategyName,
    SwarmOutput, VoteCount, WorkerOutput,
};
pub use tool::{Approval, Artifact, Consent, Declaration, DirectCall, Files, ToolResult};
pub use verdict::{Verdict, Verify};
