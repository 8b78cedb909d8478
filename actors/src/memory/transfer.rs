//! An owner's memory as JSON Lines, out and back in. Vectors are left out, and made again.

use chrono::{DateTime, Utc};
use futures_util::{Stream, stream};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{
    Memory,
    episodes::{Episode, LONGEST_MESSAGE, LONGEST_NAME},
    profile, skills,
    tier::{check_text, digest},
    timeline, working,
};
use crate::{
    hex,
    ports::Passage,
    protocol::{
        Knowhow, MemoryId, MemoryKind, Note, Owner, Role, RunError, Skill, SkillStatus, Statement,
    },
    store::memory::{
        self as tables, Space, facts,
        items::{self, Digest, Item},
        threads,
    },
};

const A_PAGE: u32 = 200;

/// One line of an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    Message(Exchange),
    Step(Exchange),
    Fact {
        subject: String,
        predicate: String,
        object: String,
        many: Option<bool>,
        time: DateTime<Utc>,
        #[serde(default)]
        restated: Vec<DateTime<Utc>>,
        /// When it ended with no other in its place.
        ended: Option<DateTime<Utc>>,
        /// The `digest` of the message that it was extracted from.
        source: Option<String>,
        #[serde(default)]
        uses: u32,
    },
    Skill {
        #[serde(flatten)]
        knowhow: Knowhow,
        status: SkillStatus,
        uses: u32,
        successes: u32,
        time: DateTime<Utc>,
    },
    Document {
        name: String,
        time: DateTime<Utc>,
        /// Each one's place and text.
        passages: Vec<(Option<String>, String)>,
    },
    Note(Note),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    conversation: String,
    id: Option<String>,
    role: Option<Role>,
    name: Option<String>,
    content: String,
    time: DateTime<Utc>,
    /// Keeps it from being stored twice.
    digest: Option<String>,
}

impl Entry {
    pub fn check(&self) -> Result<(), RunError> {
        match self {
            Self::Message(said) | Self::Step(said) => {
                check_text("content", &said.content, LONGEST_MESSAGE)?;
                let names = [
                    ("conversation", Some(&said.conversation)),
                    ("id", said.id.as_ref()),
                    ("name", said.name.as_ref()),
                ];
                names.iter().try_for_each(|(field, text)| {
                    text.map_or(Ok(()), |text| check_text(field, text, LONGEST_NAME))
                })
            }
            Self::Fact { restated, .. } if restated.len() > timeline::MOST_RESTATEMENTS => {
                Err(RunError::invalid(
                    "restated",
                    format!("`restated` may hold at most {} times", timeline::MOST_RESTATEMENTS),
                ))
            }
            Self::Fact { .. } => self.statements().iter().try_for_each(profile::check),
            Self::Skill { knowhow, .. } => skills::check(knowhow),
            Self::Document { name, passages, .. } => {
                check_text("name", name, LONGEST_NAME)?;
                passages
                    .iter()
                    .try_for_each(|(_, text)| check_text("passages", text, LONGEST_MESSAGE))
            }
            Self::Note(note) => working::check(note),
        }
    }

    fn statements(&self) -> Vec<Statement> {
        let Self::Fact { subject, predicate, object, many, time, restated, ended, .. } =
            self.clone()
        else {
            return Vec::new();
        };
        let first = Statement { subject, predicate, object, many, time, ended: false };
        let times = [time]
            .into_iter()
            .chain(restated)
            .map(|time| (time, false))
            .chain(ended.map(|time| (time, true)));
        times.map(|(time, ended)| Statement { time, ended, ..first.clone() }).collect()
    }

    fn store(&self, db: &Connection, space: Space) -> rusqlite::Result<()> {
        match self {
            Self::Message(said) => {
                said.episode(MemoryKind::Message).store(db, space, None).map(drop)
            }
            Self::Step(said) => {
                let at_hand = tables::working::steps(db, space, &said.conversation)?;
                if at_hand
                    .iter()
                    .any(|(_, step)| step.time == said.time && step.text == said.content)
                {
                    return Ok(());
                }
                said.episode(MemoryKind::Step).store(db, space, None).map(drop)
            }
            Self::Fact { source, uses, .. } => {
                let source = source
                    .as_deref()
                    .and_then(unhex)
                    .map(|source| items::with_digest(db, space, source))
                    .transpose()?
                    .flatten();
                for statement in self.statements() {
                    if let Some(fact) = timeline::state(
                        db,
                        space,
                        &statement,
                        source.map(|(id, _)| id),
                        Utc::now(),
                    )? {
                        facts::raise_uses(db, space, fact.id, *uses)?;
                    }
                }
                Ok(())
            }
            &Self::Skill { ref knowhow, status, uses, successes, time } => {
                let known = tables::skills::named(db, space, &skills::identity(knowhow), status)?;
                if known.is_some_and(|known| known.time >= time) {
                    return Ok(());
                }
                let skill = Skill::new(space.first(), knowhow.clone(), status, time);
                skills::learn(db, space, Skill { uses, successes, ..skill }).map(drop)
            }
            // One that has expired, or that a full scratchpad has no room for, is left out.
            Self::Note(note) => {
                let known = tables::working::notes(db, space, Utc::now())?
                    .iter()
                    .any(|known| known.key == note.key);
                if known || note.expires <= Utc::now() {
                    Ok(())
                } else {
                    working::jot(db, space, note).map(drop)
                }
            }
            Self::Document { .. } => Ok(()),
        }
    }
}

impl Exchange {
    fn entry(conversation: String, item: Item) -> Entry {
        let Item { kind, time, role, name, source_id: id, digest, text: content } = item;
        let said = Self {
            conversation,
            id,
            role,
            name,
            content,
            time,
            digest: digest.map(|digest| hex(&digest)),
        };
        if kind == MemoryKind::Step { Entry::Step(said) } else { Entry::Message(said) }
    }

    fn episode(&self, kind: MemoryKind) -> Episode {
        let identity = self
            .digest
            .as_deref()
            .and_then(unhex)
            .unwrap_or_else(|| digest([crate::to_json(self)]));
        let Self { conversation, id, role, name, content, time, .. } = self.clone();
        Episode::new(
            conversation.into(),
            Item { kind, time, role, name, source_id: id, digest: Some(identity), text: content },
        )
    }
}

fn unhex(text: &str) -> Option<Digest> {
    u128::from_str_radix(text, 16).ok().map(u128::to_be_bytes)
}

/// One page of one kind of entry, each with its id.
type Pager = fn(&Connection, Space, MemoryId) -> rusqlite::Result<Vec<(MemoryId, Entry)>>;

/// Messages come before the facts that name them.
const PAGERS: [Pager; 6] = [episodes, recent_steps, all_facts, all_skills, one_document, notes];

impl Memory {
    /// All of an owner's memory, a page at a time.
    pub fn export(&self, owner: Owner) -> impl Stream<Item = Result<Vec<Entry>, RunError>> + use<> {
        stream::try_unfold(
            (self.clone(), 0, None),
            move |(memory, part, after): (Self, usize, Option<MemoryId>)| {
                let owner = owner.clone();
                async move {
                    let Some(&pager) = PAGERS.get(part) else { return Ok(None) };
                    let page = memory
                        .reading(&owner, move |db, space| {
                            pager(db, space, after.unwrap_or(space.first()))
                        })
                        .await?;
                    let after = page.last().map(|(id, _)| *id);
                    Ok(Some((
                        page.into_iter().map(|(_, entry)| entry).collect(),
                        (memory, part + usize::from(after.is_none()), after),
                    )))
                }
            },
        )
    }

    /// Adds checked entries to an owner's memory. Nothing is added twice, or replaces what is newer.
    pub async fn import(
        &self,
        owner: &Owner,
        mut pages: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, RunError>,
    ) -> Result<(), RunError> {
        let space = self.space_to_write(owner).await?;
        while let Some(mut entries) = pages().await? {
            for document in entries
                .extract_if(.., |entry| matches!(entry, Entry::Document { .. }))
                .collect::<Vec<_>>()
            {
                let Entry::Document { name, time, passages } = document else { continue };
                if self
                    .document_named(owner, name.clone())
                    .await?
                    .is_some_and(|known| known.time >= time)
                {
                    continue;
                }
                self.put_document(
                    space,
                    name,
                    passages.into_iter().map(|(place, text)| Passage { text, place }).collect(),
                    time,
                )
                .await?;
            }
            self.means
                .store
                .write(move |db| entries.iter().try_for_each(|entry| entry.store(db, space)))
                .await?;
            self.means.nudge();
        }
        Ok(())
    }
}

fn episodes(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let page = items::episodes(db, space, after, A_PAGE)?.into_iter();
    Ok(page
        .map(|stored| (stored.id, Exchange::entry(stored.thread.unwrap_or_default(), stored.item)))
        .collect())
}

fn recent_steps(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let page = tables::working::all_steps(db, space, after, A_PAGE)?.into_iter();
    Ok(page
        .map(|(id, step)| (id, Exchange::entry(step.conversation.clone(), working::as_item(&step))))
        .collect())
}

fn all_facts(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let entry = |facts::Record { fact, restated, .. }| {
        let source = fact
            .source
            .map(|id| items::get(db, space, id))
            .transpose()?
            .flatten()
            .and_then(|stored| stored.item.digest);
        let crate::protocol::Fact {
            id,
            subject,
            predicate,
            object,
            many,
            time,
            until,
            superseded_by,
            uses,
            ..
        } = fact;
        let (ended, source) =
            (until.filter(|_| superseded_by.is_none()), source.map(|digest| hex(&digest)));
        Ok((
            id,
            Entry::Fact {
                subject,
                predicate,
                object,
                many: Some(many),
                time,
                restated,
                ended,
                source,
                uses,
            },
        ))
    };
    facts::list(db, space, None, after, A_PAGE)?.into_iter().map(entry).collect()
}

fn all_skills(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let entry = |Skill { id, knowhow, status, uses, successes, time, .. }| {
        (id, Entry::Skill { knowhow, status, uses, successes, time })
    };
    Ok(tables::skills::list(db, space, after, A_PAGE)?.into_iter().map(entry).collect())
}

fn one_document(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let Some(document) = threads::documents(db, space, after, 1)?.pop() else {
        return Ok(Vec::new());
    };
    let passages = items::of_thread(db, document.id, u32::MAX)?
        .into_iter()
        .map(|stored| (stored.item.name, stored.item.text))
        .collect();
    Ok(vec![(document.id, Entry::Document { name: document.name, time: document.time, passages })])
}

fn notes(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let notes = if after == space.first() {
        tables::working::notes(db, space, Utc::now())?
    } else {
        Vec::new()
    };
    Ok(notes.into_iter().map(|note| (space.last(), Entry::Note(note))).collect())
}
