//! The JSON Lines format of an owner's memory, and its import. Vectors are not part of the format,
//! and are computed again after an import.

mod export;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    MemoryId, MemoryKind, Note, Owner, Role, RunError, Skill, SkillContent, SkillStatus, Statement,
    ports::Passage,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, memory as tables,
    memory::{
        OwnerIdRange, consolidation_state, decay_periods,
        decay_periods::DecayPeriod,
        facts, items,
        items::{Digest, Item},
        origins, rules,
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    Memory,
    digest::digest,
    dream::summaries,
    episodes::{Episode, MAX_MESSAGE_BYTES, MAX_NAME_BYTES},
    skills, timeline,
    validation::{check_statement, check_text},
    working,
};

const MAX_ORIGINS: usize = 1000;

/// One line of an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    Message(ExportedEpisode),
    Step(ExportedEpisode),
    Fact {
        subject: String,
        predicate: String,
        object: String,
        many: Option<bool>,
        time: DateTime<Utc>,
        #[serde(default)]
        restated: Vec<DateTime<Utc>>,
        /// When the fact ended, if no other fact replaced it.
        ended: Option<DateTime<Utc>>,
        /// The `digest` of the message that the fact was extracted from.
        source: Option<String>,
        #[serde(default)]
        uses: u32,
    },
    Skill {
        #[serde(flatten)]
        skill_content: SkillContent,
        status: SkillStatus,
        uses: u32,
        successes: u32,
        time: DateTime<Utc>,
        /// The skill is a standing correction from the user.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        rule: bool,
        /// The sources from which a sleep derived the skill: the `digest` of an episode, or the id
        /// of a run.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        origins: Vec<String>,
    },
    Summary {
        content: String,
        time: DateTime<Utc>,
        origins: Vec<String>,
    },
    /// A sleep ended one fact because of another that is worded differently.
    #[serde(rename = "settlement")]
    Supersession {
        old: Statement,
        new: Statement,
        until: DateTime<Utc>,
        /// When the two facts were found to contradict each other. It is absent if they are
        /// equivalent.
        noticed: Option<DateTime<Utc>>,
    },
    /// A period whose unused episodes rank lower.
    #[serde(rename = "fading")]
    Decay(DecayPeriod),
    Document {
        name: String,
        time: DateTime<Utc>,
        /// The location and the text of each passage.
        passages: Vec<(Option<String>, String)>,
    },
    Note(Note),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportedEpisode {
    conversation: String,
    id: Option<String>,
    role: Option<Role>,
    name: Option<String>,
    content: String,
    time: DateTime<Utc>,
    /// The digest keeps the episode from being stored twice.
    digest: Option<String>,
    /// A later duplicate is recalled in place of this episode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    merged: bool,
    /// The day on which the episode was last recalled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recalled: Option<DateTime<Utc>>,
}

impl Entry {
    pub fn check(&self) -> Result<(), RunError> {
        match self {
            Self::Message(episode) | Self::Step(episode) => {
                check_text("content", &episode.content, MAX_MESSAGE_BYTES)?;
                let names = [
                    ("conversation", Some(&episode.conversation)),
                    ("id", episode.id.as_ref()),
                    ("name", episode.name.as_ref()),
                ];
                names.iter().try_for_each(|(field, text)| {
                    text.map_or(Ok(()), |text| check_text(field, text, MAX_NAME_BYTES))
                })
            }
            Self::Fact { restated, .. } if restated.len() > timeline::MAX_RESTATEMENTS => {
                Err(RunError::invalid(
                    "restated",
                    format!("`restated` may hold at most {} times", timeline::MAX_RESTATEMENTS),
                ))
            }
            Self::Fact { .. } => self.statements().iter().try_for_each(check_statement),
            Self::Skill { origins, .. } | Self::Summary { origins, .. }
                if origins.len() > MAX_ORIGINS
                    || origins.iter().any(|origin| origin.len() > MAX_NAME_BYTES) =>
            {
                Err(RunError::invalid(
                    "origins",
                    format!("`origins` may hold at most {MAX_ORIGINS} digests or ids"),
                ))
            }
            Self::Skill { skill_content: SkillContent::Runnable { .. }, rule: true, .. } => {
                Err(RunError::invalid("rule", "only a lesson can be a `rule`"))
            }
            Self::Skill { skill_content, .. } => skills::check(skill_content),
            Self::Summary { content, .. } => check_text("content", content, MAX_MESSAGE_BYTES),
            Self::Supersession { old, new, .. } => check_statement(old).and(check_statement(new)),
            Self::Decay(_) => Ok(()),
            Self::Document { name, passages, .. } => {
                check_text("name", name, MAX_NAME_BYTES)?;
                passages
                    .iter()
                    .try_for_each(|(_, text)| check_text("passages", text, MAX_MESSAGE_BYTES))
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

    fn store(&self, db: &Tx, id_range: OwnerIdRange) -> store::Result<()> {
        match self {
            Self::Message(episode) => episode.store(db, id_range, MemoryKind::Message),
            Self::Step(episode) => {
                let recent = tables::working::steps(db, id_range, &episode.conversation)?;
                if recent
                    .iter()
                    .any(|(_, step)| step.time == episode.time && step.text == episode.content)
                {
                    return Ok(());
                }
                episode.store(db, id_range, MemoryKind::Step)
            }
            Self::Fact { source, uses, .. } => {
                let source =
                    source.as_deref().map_or(Ok(None), |source| resolve(db, id_range, source))?;
                for statement in self.statements() {
                    if let Some(fact) =
                        timeline::state(db, id_range, &statement, source, Utc::now())?
                    {
                        facts::raise_uses(db, id_range, fact.id, *uses)?;
                    }
                }
                Ok(())
            }
            &Self::Skill {
                ref skill_content,
                status,
                uses,
                successes,
                time,
                rule,
                ref origins,
            } => {
                let known =
                    tables::skills::named(db, id_range, &skills::identity(skill_content), status)?;
                if known.is_some_and(|known| known.time >= time) {
                    return Ok(());
                }
                let skill = Skill::new(id_range.lower_bound(), skill_content.clone(), status, time);
                let Skill { id, .. } =
                    skills::learn(db, id_range, Skill { uses, successes, ..skill })?;
                if rule {
                    rules::add(db, id, time)?;
                }
                let (episodes, mut sources) = resolve_all(db, id_range, origins)?;
                sources.extend(episodes.iter().map(ToString::to_string));
                origins::add(db, id, &sources)
            }
            Self::Summary { content, time, origins } => {
                let (sources, _) = resolve_all(db, id_range, origins)?;
                sources.iter().try_for_each(|id| consolidation_state::set_summarised(db, *id))?;
                summaries::store(db, id_range, content, *time, &sources).map(drop)
            }
            &Self::Supersession { ref old, ref new, until, noticed } => {
                match (timeline::find(db, id_range, old)?, timeline::find(db, id_range, new)?) {
                    (Some(mut old), Some(new))
                        if old.fact.until.is_none_or(|end| until < end)
                            && old.fact.time <= until
                            && !old.shares_timeline_with(&new) =>
                    {
                        (old.fact.until, old.fact.superseded_by) = (Some(until), Some(new.fact.id));
                        facts::save(db, id_range, &facts::Record { noticed, ..old })
                    }
                    _ => Ok(()),
                }
            }
            Self::Decay(decay) => decay_periods::add(db, id_range, *decay),
            // A note is skipped if its key exists, it has expired, or the scratchpad is full.
            Self::Note(note) => {
                let known = tables::working::notes(db, id_range, Utc::now())?
                    .iter()
                    .any(|known| known.key == note.key);
                if known || note.expires <= Utc::now() {
                    Ok(())
                } else {
                    working::store_note(db, id_range, note).map(drop)
                }
            }
            Self::Document { .. } => Ok(()),
        }
    }
}

impl ExportedEpisode {
    fn store(&self, db: &Tx, id_range: OwnerIdRange, kind: MemoryKind) -> store::Result<()> {
        let (id, is_new) = self.episode(kind).store(db, id_range, None)?;
        if is_new && self.merged {
            consolidation_state::set_merged(db, id, true)?;
        }
        self.recalled.map_or(Ok(()), |day| consolidation_state::touch(db, id, day))
    }

    fn episode(&self, kind: MemoryKind) -> Episode {
        let identity = self
            .digest
            .as_deref()
            .and_then(unhex)
            .unwrap_or_else(|| digest([ghostswarm_protocol::to_json(self)]));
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

fn resolve(db: &Tx, id_range: OwnerIdRange, digest: &str) -> store::Result<Option<MemoryId>> {
    let found =
        unhex(digest).map_or(Ok(None), |digest| items::with_digest(db, id_range, digest))?;
    Ok(found.map(|(id, _)| id))
}

/// Resolves exported origins into the ids of episodes that the owner has, and the ids of runs.
fn resolve_all(
    db: &Tx,
    id_range: OwnerIdRange,
    origins: &[String],
) -> store::Result<(Vec<MemoryId>, Vec<String>)> {
    let episodes = origins.iter().filter_map(|origin| resolve(db, id_range, origin).transpose());
    let is_run = |origin: &&String| unhex(origin).is_none() && origin.parse::<MemoryId>().is_err();
    Ok((episodes.collect::<Result<_, _>>()?, origins.iter().filter(is_run).cloned().collect()))
}

impl Memory {
    /// Adds entries that have passed [`Entry::check`] to an owner's memory. Nothing is added twice,
    /// and nothing replaces a newer version.
    pub async fn import(
        &self,
        owner: &Owner,
        mut pages: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, RunError>,
    ) -> Result<(), RunError> {
        let id_range = self.id_range_to_write(owner).await?;
        while let Some(mut entries) = pages().await? {
            for document in entries
                .extract_if(.., |entry| matches!(entry, Entry::Document { .. }))
                .collect::<Vec<_>>()
            {
                let Entry::Document { name, time, passages } = document else {
                    continue;
                };
                if self
                    .document_named(owner, name.clone())
                    .await?
                    .is_some_and(|known| known.time >= time)
                {
                    continue;
                }
                self.put_document(
                    id_range,
                    name,
                    passages
                        .into_iter()
                        .map(|(location, text)| Passage { text, location })
                        .collect(),
                    time,
                )
                .await?;
            }
            self.context
                .store
                .write(move |db| entries.iter().try_for_each(|entry| entry.store(db, id_range)))
                .await?;
            self.context.wake_indexer();
        }
        Ok(())
    }
}
