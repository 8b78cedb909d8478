//! An owner's memory as JSON Lines, out and back in. Vectors are left out, and made again.

use chrono::{DateTime, Utc};
use futures_util::{Stream, stream};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{
    Memory,
    dream::summaries,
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
        fadings::{self, Fading},
        items::{self, Digest, Item, Stored},
        origins, rules, standings, threads,
    },
};

const A_PAGE: u32 = 200;
const MOST_ORIGINS: usize = 1000;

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
        /// It is the user's own standing correction.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        rule: bool,
        /// The `digest` of each episode that a sleep made it from, or a run's id.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        origins: Vec<String>,
    },
    Summary {
        content: String,
        time: DateTime<Utc>,
        origins: Vec<String>,
    },
    /// A sleep ended one fact by another in other words.
    Settlement {
        old: Statement,
        new: Statement,
        until: DateTime<Utc>,
        /// When they were found to contradict each other. Without it they say the same.
        noticed: Option<DateTime<Utc>>,
    },
    Fading(Fading),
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
    /// A later one that says the same is recalled in its place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    merged: bool,
    /// The day on which it was last recalled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recalled: Option<DateTime<Utc>>,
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
            Self::Skill { origins, .. } | Self::Summary { origins, .. }
                if origins.len() > MOST_ORIGINS
                    || origins.iter().any(|origin| origin.len() > LONGEST_NAME) =>
            {
                Err(RunError::invalid(
                    "origins",
                    format!("`origins` may hold at most {MOST_ORIGINS} digests or ids"),
                ))
            }
            Self::Skill { knowhow: Knowhow::Runnable { .. }, rule: true, .. } => {
                Err(RunError::invalid("rule", "only a lesson can be a `rule`"))
            }
            Self::Skill { knowhow, .. } => skills::check(knowhow),
            Self::Summary { content, .. } => check_text("content", content, LONGEST_MESSAGE),
            Self::Settlement { old, new, .. } => profile::check(old).and(profile::check(new)),
            Self::Fading(_) => Ok(()),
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
            Self::Message(said) => said.store(db, space, MemoryKind::Message),
            Self::Step(said) => {
                let at_hand = tables::working::steps(db, space, &said.conversation)?;
                if at_hand
                    .iter()
                    .any(|(_, step)| step.time == said.time && step.text == said.content)
                {
                    return Ok(());
                }
                said.store(db, space, MemoryKind::Step)
            }
            Self::Fact { source, uses, .. } => {
                let source =
                    source.as_deref().map_or(Ok(None), |source| resolve(db, space, source))?;
                for statement in self.statements() {
                    if let Some(fact) = timeline::state(db, space, &statement, source, Utc::now())?
                    {
                        facts::raise_uses(db, space, fact.id, *uses)?;
                    }
                }
                Ok(())
            }
            &Self::Skill { ref knowhow, status, uses, successes, time, rule, ref origins } => {
                let known = tables::skills::named(db, space, &skills::identity(knowhow), status)?;
                if known.is_some_and(|known| known.time >= time) {
                    return Ok(());
                }
                let skill = Skill::new(space.first(), knowhow.clone(), status, time);
                let Skill { id, .. } =
                    skills::learn(db, space, Skill { uses, successes, ..skill })?;
                if rule {
                    rules::add(db, id, time)?;
                }
                let (episodes, mut sources) = resolve_all(db, space, origins)?;
                sources.extend(episodes.iter().map(ToString::to_string));
                origins::add(db, id, &sources)
            }
            Self::Summary { content, time, origins } => {
                let (sources, _) = resolve_all(db, space, origins)?;
                sources.iter().try_for_each(|id| standings::set_summarised(db, *id))?;
                summaries::store(db, space, content, *time, &sources).map(drop)
            }
            &Self::Settlement { ref old, ref new, until, noticed } => {
                match (timeline::find(db, space, old)?, timeline::find(db, space, new)?) {
                    (Some(mut old), Some(new))
                        if old.fact.until.is_none_or(|end| until < end)
                            && old.fact.time <= until
                            && !old.is_in_line_with(&new) =>
                    {
                        (old.fact.until, old.fact.superseded_by) = (Some(until), Some(new.fact.id));
                        facts::save(db, space, &facts::Record { noticed, ..old })
                    }
                    _ => Ok(()),
                }
            }
            Self::Fading(fading) => fadings::add(db, space, *fading),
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
    /// `standing` is whether it is merged, and when it was last said or recalled.
    fn entry(conversation: String, item: Item, standing: Option<(bool, DateTime<Utc>)>) -> Entry {
        let Item { kind, time, role, name, source_id: id, digest, text: content } = item;
        let said = Self {
            conversation,
            id,
            role,
            name,
            content,
            time,
            digest: digest.map(|digest| hex(&digest)),
            merged: standing.is_some_and(|(merged, _)| merged),
            recalled: standing.map(|(_, touched)| touched).filter(|touched| *touched > time),
        };
        if kind == MemoryKind::Step { Entry::Step(said) } else { Entry::Message(said) }
    }

    fn store(&self, db: &Connection, space: Space, kind: MemoryKind) -> rusqlite::Result<()> {
        let (id, is_new) = self.episode(kind).store(db, space, None)?;
        if is_new && self.merged {
            standings::set_merged(db, id, true)?;
        }
        self.recalled.map_or(Ok(()), |day| standings::touch(db, id, day))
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

fn resolve(db: &Connection, space: Space, digest: &str) -> rusqlite::Result<Option<MemoryId>> {
    let found = unhex(digest).map_or(Ok(None), |digest| items::with_digest(db, space, digest))?;
    Ok(found.map(|(id, _)| id))
}

/// Of exported origins, the episodes that the owner has, and the runs.
fn resolve_all(
    db: &Connection,
    space: Space,
    origins: &[String],
) -> rusqlite::Result<(Vec<MemoryId>, Vec<String>)> {
    let episodes = origins.iter().filter_map(|origin| resolve(db, space, origin).transpose());
    let is_run = |origin: &&String| unhex(origin).is_none() && origin.parse::<MemoryId>().is_err();
    Ok((episodes.collect::<Result<_, _>>()?, origins.iter().filter(is_run).cloned().collect()))
}

/// An id means nothing to another server, so an episode is named by its digest.
fn digest_of(db: &Connection, space: Space, id: MemoryId) -> rusqlite::Result<Option<String>> {
    Ok(items::get(db, space, id)?.and_then(|stored| stored.item.digest).map(|digest| hex(&digest)))
}

fn origins_of(db: &Connection, space: Space, id: MemoryId) -> rusqlite::Result<Vec<String>> {
    let exported = |origin: String| match origin.parse() {
        Ok(episode) => digest_of(db, space, episode).transpose(),
        Err(_) => Some(Ok(origin)),
    };
    origins::of(db, id)?.into_iter().filter_map(exported).collect()
}

/// One page of one kind of entry, each with its id.
type Pager = fn(&Connection, Space, MemoryId) -> rusqlite::Result<Vec<(MemoryId, Entry)>>;

/// Messages come before all that names them, and facts before their settlements.
const PAGERS: [Pager; 9] = [
    episodes,
    recent_steps,
    all_facts,
    settlements,
    all_skills,
    all_summaries,
    all_fadings,
    one_document,
    notes,
];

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
    let entry = |Stored { id, item, thread }| {
        Ok((id, Exchange::entry(thread.unwrap_or_default(), item, standings::of_episode(db, id)?)))
    };
    items::episodes(db, space, after, A_PAGE)?.into_iter().map(entry).collect()
}

fn recent_steps(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let page = tables::working::all_steps(db, space, after, A_PAGE)?.into_iter();
    Ok(page
        .map(|(id, step)| {
            (id, Exchange::entry(step.conversation.clone(), working::as_item(&step), None))
        })
        .collect())
}

fn all_facts(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let entry = |facts::Record { fact, restated, .. }| {
        let source = fact.source.map_or(Ok(None), |id| digest_of(db, space, id))?;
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
        let ended = until.filter(|_| superseded_by.is_none());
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
        let (rule, origins) = (rules::is_rule(db, id)?, origins_of(db, space, id)?);
        Ok((id, Entry::Skill { knowhow, status, uses, successes, time, rule, origins }))
    };
    tables::skills::list(db, space, after, A_PAGE)?.into_iter().map(entry).collect()
}

fn settlements(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let mut page = Vec::new();
    for old in facts::settled(db, space, after, A_PAGE)? {
        if let (Some(new), Some(until)) = (timeline::successor(db, space, &old)?, old.fact.until) {
            let (id, noticed) = (old.fact.id, old.noticed);
            let (old, new) = (old.fact.statement(), new.fact.statement());
            page.push((id, Entry::Settlement { old, new, until, noticed }));
        }
    }
    Ok(page)
}

fn all_summaries(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let entry = |Stored { id, item: Item { text: content, time, .. }, .. }| {
        Ok((id, Entry::Summary { content, time, origins: origins_of(db, space, id)? }))
    };
    items::summaries(db, space, after, A_PAGE)?.into_iter().map(entry).collect()
}

fn all_fadings(
    db: &Connection,
    space: Space,
    after: MemoryId,
) -> rusqlite::Result<Vec<(MemoryId, Entry)>> {
    let all = if after == space.first() { fadings::list(db, space)? } else { Vec::new() };
    Ok(all.into_iter().map(|fading| (space.last(), Entry::Fading(fading))).collect())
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
