//! The kinds of memory that are stored and recalled.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Role, RunError, Tokens};

/// The id of a message, a step, a passage, a document, a fact, a skill or a summary.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String)]
pub struct MemoryId(pub i64);

impl fmt::Display for MemoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mem_{}_{}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for MemoryId {
    type Err = RunError;

    fn from_str(text: &str) -> Result<Self, RunError> {
        let parse = || {
            let (owner, count) = text.strip_prefix("mem_")?.split_once('_')?;
            Some(
                i64::from(owner.parse::<i32>().ok()?) << 32 | i64::from(count.parse::<u32>().ok()?),
            )
        };
        parse()
            .map(Self)
            .ok_or_else(|| RunError::invalid("id", "a memory's id looks like mem_1_23"))
    }
}

impl From<MemoryId> for String {
    fn from(id: MemoryId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for MemoryId {
    type Error = RunError;

    fn try_from(text: String) -> Result<Self, RunError> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Working,
    Episodes,
    Vectors,
    Graph,
    Profile,
    Skills,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MemoryKind {
    Message,
    /// A call of a tool, with its outcome.
    Step,
    Passage,
    Fact,
    Skill,
    /// A summary of old messages, written during a sleep.
    Summary,
}

impl MemoryKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One memory that recall has found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Recollection)]
pub struct RecalledMemory {
    pub id: MemoryId,
    /// The tier that ranked this memory highest.
    pub tier: Tier,
    pub kind: MemoryKind,
    pub text: String,
    /// The speaker, or the document and the location in it.
    pub source: Option<String>,
    /// An imported message's own id, or a document's name.
    pub source_id: Option<String>,
    pub time: DateTime<Utc>,
    pub score: f64,
    /// Whether the memory has stopped being true. If so, `text` ends with a note that says this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    /// The ids of the episodes or runs from which a sleep derived this memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
}

/// How a run uses its owner's memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryOptions {
    /// The client's name for the conversation.
    pub conversation: Option<String>,
    /// Whether the turn is stored in memory. If not, it only uses recall.
    pub keep: bool,
    /// A lower limit than the configured one on the tokens that recall may add.
    pub tokens: Option<Tokens>,
}

/// A message to be stored in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryMessage {
    pub id: Option<String>,
    pub role: Role,
    pub name: Option<String>,
    pub content: String,
    pub time: Option<DateTime<Utc>>,
}

/// A statement that a fact became true, or stopped being true, at a given time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub subject: String,
    pub predicate: String,
    pub object: String,
    pub time: DateTime<Utc>,
    /// Whether the subject can have several such objects at once. With `None`, the predicate
    /// decides.
    pub many: Option<bool>,
    pub ended: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fact {
    pub id: MemoryId,
    pub subject: String,
    pub predicate: String,
    pub object: String,
    pub many: bool,
    /// When the fact became true.
    pub time: DateTime<Utc>,
    /// When the fact stopped being true.
    pub until: Option<DateTime<Utc>>,
    pub superseded_by: Option<MemoryId>,
    /// The message that the fact was extracted from.
    pub source: Option<MemoryId>,
    /// How many answers have used the fact.
    pub uses: u32,
}

impl Fact {
    pub fn sentence(&self) -> String {
        format!("{} {} {}", self.subject, self.predicate.replace('_', " "), self.object)
    }

    /// Returns the statement that this fact became true.
    pub fn statement(&self) -> Statement {
        let Self { subject, predicate, object, many, time, .. } = self.clone();
        Statement { subject, predicate, object, time, many: Some(many), ended: false }
    }

    pub fn holds_at(&self, time: DateTime<Utc>) -> bool {
        self.time <= time && self.until.is_none_or(|until| time < until)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Contradiction {
    pub old: Fact,
    pub new: Fact,
    pub noticed_at: DateTime<Utc>,
}

/// The content of a skill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = Knowhow)]
pub enum SkillContent {
    Lesson { task: String, mistake: String, fix: String },
    Runnable { name: String, description: String, language: String, code: String },
    Tool(Script),
}

/// A Python tool that belongs to one owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Script {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub parameters: serde_json::Value,
    /// Python code, which finds its arguments in the dict `ARGS`.
    pub code: String,
    /// A Python test, in which `run(**arguments)` returns what `code` printed.
    pub test: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkillStatus {
    /// The skill is neither recalled nor run until a person accepts it.
    Candidate,
    Active,
    /// The skill did not help, or has stopped working. A person can still accept it.
    Retired,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Skill {
    pub id: MemoryId,
    #[serde(flatten)]
    pub skill_content: SkillContent,
    pub status: SkillStatus,
    pub uses: u32,
    pub successes: u32,
    pub time: DateTime<Utc>,
    /// The ids of the episodes or runs from which a sleep derived this skill.
    pub sources: Vec<String>,
}

impl Skill {
    pub fn new(
        id: MemoryId,
        skill_content: SkillContent,
        status: SkillStatus,
        time: DateTime<Utc>,
    ) -> Self {
        Self { id, skill_content, status, uses: 0, successes: 0, time, sources: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Document {
    pub id: MemoryId,
    pub name: String,
    pub passages: u32,
    pub time: DateTime<Utc>,
}

/// An entry of the scratchpad.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub key: String,
    pub value: String,
    pub expires: DateTime<Utc>,
}
