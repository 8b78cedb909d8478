//! Exports an owner's memory as a stream of entries.

use chrono::{DateTime, Utc};
use futures_util::{Stream, stream};
use ghostswarm_protocol::{MemoryId, MemoryKind, Owner, RunError, Skill};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, memory as tables,
    memory::{
        OwnerIdRange, consolidation_state, decay_periods, facts, items,
        items::{Item, Stored},
        origins, rules, threads,
    },
};

use super::{Entry, ExportedEpisode};
use crate::{Memory, timeline, working};

const PAGE_SIZE: u32 = 200;

/// Reads one page of one kind of entry, each with its id.
type Pager = fn(&Tx, OwnerIdRange, MemoryId) -> store::Result<Vec<(MemoryId, Entry)>>;

/// The order matters to an import: messages precede the entries that refer to them, and facts
/// precede their supersessions.
const PAGERS: [Pager; 9] = [
    episodes,
    recent_steps,
    all_facts,
    supersessions,
    all_skills,
    all_summaries,
    decays,
    one_document,
    notes,
];

impl Memory {
    /// Streams all of an owner's memory, a page at a time.
    pub fn export(&self, owner: Owner) -> impl Stream<Item = Result<Vec<Entry>, RunError>> + use<> {
        stream::try_unfold(
            (self.clone(), 0, None),
            move |(memory, part, after): (Self, usize, Option<MemoryId>)| {
                let owner = owner.clone();
                async move {
                    let Some(&pager) = PAGERS.get(part) else {
                        return Ok(None);
                    };
                    let page = memory
                        .read_for_owner(&owner, move |db, id_range| {
                            pager(db, id_range, after.unwrap_or(id_range.lower_bound()))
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
}

impl ExportedEpisode {
    /// `usage` says whether the episode is merged, and when it was last said or recalled.
    fn entry(conversation: String, item: Item, usage: Option<(bool, DateTime<Utc>)>) -> Entry {
        let Item { kind, time, role, name, source_id: id, digest, text: content } = item;
        let episode = Self {
            conversation,
            id,
            role,
            name,
            content,
            time,
            digest: digest.map(hex::encode),
            merged: usage.is_some_and(|(merged, _)| merged),
            recalled: usage.map(|(_, touched)| touched).filter(|touched| *touched > time),
        };
        if kind == MemoryKind::Step { Entry::Step(episode) } else { Entry::Message(episode) }
    }
}

/// An id means nothing to another server, so an episode is named by its digest.
fn digest_of(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> store::Result<Option<String>> {
    Ok(items::get(db, id_range, id)?.and_then(|stored| stored.item.digest).map(hex::encode))
}

fn origins_of(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> store::Result<Vec<String>> {
    let exported = |origin: String| match origin.parse() {
        Ok(episode) => digest_of(db, id_range, episode).transpose(),
        Err(_) => Some(Ok(origin)),
    };
    origins::of(db, id)?.into_iter().filter_map(exported).collect()
}

fn episodes(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let entry = |Stored { id, item, thread }| {
        Ok((
            id,
            ExportedEpisode::entry(
                thread.unwrap_or_default(),
                item,
                consolidation_state::of_episode(db, id)?,
            ),
        ))
    };
    items::episodes(db, id_range, after, PAGE_SIZE)?.into_iter().map(entry).collect()
}

fn recent_steps(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let page = tables::working::all_steps(db, id_range, after, PAGE_SIZE)?.into_iter();
    Ok(page
        .map(|(id, step)| {
            (id, ExportedEpisode::entry(step.conversation.clone(), working::as_item(&step), None))
        })
        .collect())
}

fn all_facts(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let entry = |facts::Record { fact, restated, .. }| {
        let source = fact.source.map_or(Ok(None), |id| digest_of(db, id_range, id))?;
        let ghostswarm_protocol::Fact {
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
    facts::list(db, id_range, None, after, PAGE_SIZE)?.into_iter().map(entry).collect()
}

fn all_skills(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let entry = |Skill { id, skill_content, status, uses, successes, time, .. }| {
        let (rule, origins) = (rules::is_rule(db, id)?, origins_of(db, id_range, id)?);
        Ok((id, Entry::Skill { skill_content, status, uses, successes, time, rule, origins }))
    };
    tables::skills::list(db, id_range, after, PAGE_SIZE)?.into_iter().map(entry).collect()
}

fn supersessions(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let mut page = Vec::new();
    for old in facts::superseded_across_timelines(db, id_range, after, PAGE_SIZE)? {
        if let (Some(new), Some(until)) = (timeline::successor(db, id_range, &old)?, old.fact.until)
        {
            let (id, noticed) = (old.fact.id, old.noticed);
            let (old, new) = (old.fact.statement(), new.fact.statement());
            page.push((id, Entry::Supersession { old, new, until, noticed }));
        }
    }
    Ok(page)
}

fn all_summaries(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let entry = |Stored { id, item: Item { text: content, time, .. }, .. }| {
        Ok((id, Entry::Summary { content, time, origins: origins_of(db, id_range, id)? }))
    };
    items::summaries(db, id_range, after, PAGE_SIZE)?.into_iter().map(entry).collect()
}

fn decays(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let all = if after == id_range.lower_bound() {
        decay_periods::list(db, id_range)?
    } else {
        Vec::new()
    };
    Ok(all.into_iter().map(|decay| (id_range.last(), Entry::Decay(decay))).collect())
}

fn one_document(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let Some(document) = threads::documents(db, id_range, after, 1)?.pop() else {
        return Ok(Vec::new());
    };
    let passages = items::of_thread(db, document.id, u32::MAX)?
        .into_iter()
        .map(|stored| (stored.item.name, stored.item.text))
        .collect();
    Ok(vec![(document.id, Entry::Document { name: document.name, time: document.time, passages })])
}

fn notes(
    db: &Tx,
    id_range: OwnerIdRange,
    after: MemoryId,
) -> store::Result<Vec<(MemoryId, Entry)>> {
    let notes = if after == id_range.lower_bound() {
        tables::working::notes(db, id_range, Utc::now())?
    } else {
        Vec::new()
    };
    Ok(notes.into_iter().map(|note| (id_range.last(), Entry::Note(note))).collect())
}
