//! `recall`, `remember`, `forget`, `update_profile`, `scratchpad` and `knowledge_base`.

use chrono::{TimeDelta, Utc};
use ghostswarm_memory::line;
use ghostswarm_protocol::{
    MemoryId, MemoryKind, MemoryMessage, RecalledMemory, Role, RunError, Statement, ToolResult,
    ports::{DocumentText, InputFile},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};
use crate::services::Services;

const ROWS: usize = 10;
const MAX_LISTED: u32 = 200;
const NOTE_MINUTES: u32 = 24 * 60;
const MAX_NOTE_MINUTES: u32 = 30 * NOTE_MINUTES;

pub(super) fn unavailable(services: &Services) -> Option<String> {
    services.memory.check_enabled().err().map(|error| error.message)
}

pub(super) fn listed(lines: impl Iterator<Item = String>, if_none: &str) -> ToolResult {
    let lines: Vec<_> = lines.collect();
    ToolResult::text(if lines.is_empty() { if_none.into() } else { lines.join("\n") })
}

pub(super) fn needed(value: Option<String>, field: &str) -> Result<String, Failure> {
    value.ok_or_else(|| Failure(format!("`{field}` is needed for that")))
}

fn found(rows: Vec<RecalledMemory>) -> ToolResult {
    listed(
        rows.iter().map(|row| format!("{} {}", row.id, line(row))),
        "Nothing is remembered about that.",
    )
    .with("data", rows)
}

/// Search what you remember of this user: past talk, facts and documents.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Recall {
    query: String,
}

impl Typed for Recall {
    const NAME: &str = "recall";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Memory,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, Context { run, services, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        Ok(found(
            services
                .memory
                .search(run.owner(), Some(run), self.query, ROWS, Vec::new())
                .await?
                .rows,
        ))
    }
}

/// Save something to memory for later conversations. What the user says is saved without this.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Remember {
    #[serde(alias = "content")]
    text: String,
}

impl Typed for Remember {
    const NAME: &str = "remember";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Always,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, Context { run, services, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        let note = MemoryMessage {
            id: None,
            role: Role::Assistant,
            name: None,
            content: self.text,
            time: None,
        };
        let stored = services.memory.record(run.owner(), None, vec![note], false).await?;
        let (id, _) = stored.first().ok_or(Failure("`text` may not be empty".into()))?;
        Ok(ToolResult::text(format!("Remembered as {id}.")).with("id", id))
    }
}

/// Forget, or delete, one memory for good. Find its id with recall.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Forget {
    id: String,
}

impl Typed for Forget {
    const NAME: &str = "forget";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Always,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let forgotten = forget_memory(context, self.id.trim().parse()?).await?;
        Ok(if forgotten {
            ToolResult::text("Forgotten.")
        } else {
            ToolResult::failure("there is no such memory")
        })
    }
}

/// Add a fact to the user's profile in memory, or end one.
#[derive(Deserialize, JsonSchema)]
pub(super) struct UpdateProfile {
    /// "user" if left out
    subject: Option<String>,
    /// Such as "lives in"
    #[serde(alias = "key")]
    predicate: String,
    #[serde(alias = "value")]
    object: String,
    /// False if there can be just one, so that it replaces the one before
    many: Option<bool>,
    /// It no longer holds
    ended: Option<bool>,
}

impl Typed for UpdateProfile {
    const NAME: &str = "update_profile";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::Always,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, Context { run, services, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        let (Self { subject, predicate, object, many, .. }, ended) =
            (&self, self.ended.unwrap_or_default());
        let subject = subject.clone().unwrap_or("user".into());
        let statement = Statement {
            subject,
            predicate: predicate.clone(),
            object: object.clone(),
            time: Utc::now(),
            many: *many,
            ended,
        };
        let fact = services
            .memory
            .state(run.owner(), statement)
            .await?
            .ok_or(Failure("no such fact holds; look it up with recall".into()))?;
        Ok(ToolResult::text(format!(
            "{}: {}",
            if ended { "No longer holds" } else { "Now holds" },
            fact.sentence()
        ))
        .with("id", fact.id))
    }
}

/// Short-lived notes in working memory, by key.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Scratchpad {
    action: NoteAction,
    key: Option<String>,
    value: Option<String>,
    /// How long it lasts; a day if left out
    minutes: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NoteAction {
    Set,
    Get,
    List,
    Delete,
}

impl Typed for Scratchpad {
    const NAME: &str = "scratchpad";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Internal,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::UnlessActionReads,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(self, Context { run, services, .. }: &Context<'_>) -> Result<ToolResult, Failure> {
        let (memory, owner, key) = (&services.memory, run.owner(), needed(self.key, "key"));
        let missing = || ToolResult::failure("there is no such key, or it has expired");
        Ok(match self.action {
            NoteAction::Set => {
                let minutes = self.minutes.unwrap_or(NOTE_MINUTES.into());
                if minutes <= 0.0 || minutes > MAX_NOTE_MINUTES.into() {
                    return Err(Failure(format!(
                        "`minutes` must be above 0, and at most {MAX_NOTE_MINUTES}"
                    )));
                }
                let expires = Utc::now() + TimeDelta::milliseconds((minutes * 60_000.0) as i64);
                memory.set_note(owner, key?, needed(self.value, "value")?, expires).await?;
                ToolResult::text("Noted.")
            }
            NoteAction::Get => {
                let key = key?;
                memory
                    .notes(owner)
                    .await?
                    .into_iter()
                    .find(|note| note.key == key)
                    .map_or_else(missing, |note| ToolResult::text(note.value))
            }
            NoteAction::List => {
                let notes = memory.notes(owner).await?;
                listed(
                    notes.iter().map(|note| {
                        format!("{}: {}", note.key, ghostswarm_protocol::excerpt(&note.value, 200))
                    }),
                    "The scratchpad is empty.",
                )
            }
            NoteAction::Delete if memory.remove_note(owner, key?).await? => {
                ToolResult::text("Deleted.")
            }
            NoteAction::Delete => missing(),
        })
    }
}

/// The user's documents in memory: search or list them, add a file of the workspace, or remove one.
#[derive(Deserialize, JsonSchema)]
pub(super) struct KnowledgeBase {
    /// search if left out
    action: Option<DocumentAction>,
    query: Option<String>,
    /// The file to add, or the document to remove
    #[serde(alias = "name")]
    path: Option<String>,
    /// If the file is not UTF-8
    encoding: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DocumentAction {
    #[default]
    Search,
    List,
    Add,
    Remove,
}

impl Typed for KnowledgeBase {
    const NAME: &str = "knowledge_base";
    const ACCESS: Access = Access::AtMostOnce;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::Memory,
        opens: OpensUrls::Never,
        user_data: UserData::Memory,
        lasting_change: LastingChange::UnlessActionReadsOrIsAbsent,
    };

    fn unavailable(services: &Services) -> Option<String> {
        unavailable(services)
    }

    async fn run(
        self,
        context @ Context { run, services, workspace, .. }: &Context<'_>,
    ) -> Result<ToolResult, Failure> {
        let (memory, owner, path) = (&services.memory, run.owner(), needed(self.path, "path"));
        Ok(match self.action.unwrap_or_default() {
            DocumentAction::Search => {
                let rows = memory
                    .search(owner, Some(run), needed(self.query, "query")?, usize::MAX, Vec::new())
                    .await?
                    .rows;
                found(
                    rows.into_iter()
                        .filter(|row| row.kind == MemoryKind::Passage)
                        .take(ROWS)
                        .collect(),
                )
            }
            DocumentAction::List => {
                let documents = memory.documents(owner, None, MAX_LISTED).await?;
                listed(
                    documents.iter().map(|document| {
                        format!("{} ({} passages)", document.name, document.passages)
                    }),
                    "There are no documents.",
                )
            }
            DocumentAction::Add => {
                let path = ghostswarm_runs::sandbox::Workspace::normal_path(&path?)?;
                let file = InputFile {
                    name: path.clone(),
                    content_type: String::new(),
                    encoding: self.encoding.filter(|name| !name.trim().is_empty()),
                    bytes: workspace.read(&path).await?,
                };
                let DocumentText { passages, warning } = memory.read_document(file).await?;
                let warning = warning.map(|warning| format!(" {warning}.")).unwrap_or_default();
                let document = memory.add_document(owner, &path, passages).await?;
                ToolResult::text(format!(
                    "Added {path}, in {} passages.{warning}",
                    document.passages
                ))
                .with("id", document.id)
            }
            DocumentAction::Remove => {
                let document = memory
                    .document_named(owner, path?)
                    .await?
                    .ok_or(Failure("there is no document of that name".into()))?;
                forget_memory(context, document.id).await?;
                ToolResult::text("Removed.")
            }
        })
    }
}

/// Deletes a memory or a document. Returns false if the owner has none with that id.
async fn forget_memory(context: &Context<'_>, id: MemoryId) -> Result<bool, RunError> {
    let found = context.services.memory_deleter()?.forget(context.run.owner(), id).await?;
    if found {
        // The request to forget something, and the answer to it, tend to repeat it.
        context.run.stop_storing();
    }
    Ok(found)
}
