//! Removes memories. The `deletion` module of the agents crate decides which ones, and cleans up
//! their copies outside memory.

use std::{collections::BTreeSet, sync::Arc};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Fact, MemoryId, MemoryKind, Note, Owner, Role, RunError, Statement};
use ghostswarm_store::{
    Result, Tx, memory as tables,
    memory::{
        OwnerIdRange, facts, items, items::Stored, origins, threads, trials, words, words::Corpus,
    },
};

use crate::{Memory, terms, tier::Evict, timeline, working};

/// A message with fewer words counts as repeated only by an identical message, because a longer one
/// may contain the same few words by chance.
const MIN_QUOTED_WORDS: usize = 5;
/// A search for repeats examines only this many of the newest matching memories.
const MAX_MATCHES: usize = 200;

/// The times of the user's messages that are being forgotten.
pub(crate) type SaidTimes = Arc<BTreeSet<DateTime<Utc>>>;

impl Memory {
    /// Returns the owner whose range of ids contains `id`. The memory itself need not exist.
    pub async fn owner_of(&self, id: MemoryId) -> Result<Option<Owner>, RunError> {
        Ok(self
            .context
            .store
            .read_committed(move |db| OwnerIdRange::holding(db, id))
            .await?
            .map(|(owner, _)| owner))
    }

    /// Whether the owner has a memory or a document with this id.
    pub async fn has(&self, owner: &Owner, id: MemoryId) -> Result<bool, RunError> {
        self.read_for_owner(owner, move |db, id_range| {
            Ok(items::get(db, id_range, id)?.is_some() || threads::is_document(db, id_range, id)?)
        })
        .await
    }

    /// Removes memories from every tier, with the facts, summaries and rules that were made from
    /// them.
    pub async fn remove(
        &self,
        owner: &Owner,
        ids: Vec<MemoryId>,
        said_times: SaidTimes,
    ) -> Result<(), RunError> {
        let Some(id_range) = self.id_range(owner).await? else {
            return Ok(());
        };
        let vectors = self.tiers.vectors.clone();
        let remove = move |db: &Tx, id: &MemoryId| {
            // If the deletion fails after this eviction, the vector is missing only until the cache
            // reloads.
            vectors
                .do_send(Evict { id_range, only: Some(remove(db, id_range, *id, &said_times)?) });
            Ok(())
        };
        Ok(self.context.store.delete_each(ids, remove).await?)
    }

    /// Replaces the text of messages.
    pub async fn rewrite(
        &self,
        owner: &Owner,
        texts: Vec<(MemoryId, String)>,
    ) -> Result<(), RunError> {
        let Some(id_range) = self.id_range(owner).await?.filter(|_| !texts.is_empty()) else {
            return Ok(());
        };
        let rewrite = move |db: &Tx, (id, text): &(MemoryId, String)| {
            items::rewrite(db, id_range, *id, text, &terms::terms(text))
        };
        self.context.store.delete_each(texts, rewrite).await?;
        self.tiers.vectors.do_send(Evict { id_range, only: None });
        self.context.wake_indexer();
        Ok(())
    }

    /// Removes a document. Does nothing if `id` is not one of the owner's documents.
    pub async fn remove_document(&self, owner: &Owner, id: MemoryId) -> Result<(), RunError> {
        if let Some(id_range) = self.id_range(owner).await?
            && self.context.store.delete(move |db| threads::hide(db, id_range, id)).await?
        {
            self.clear_document(id_range, id).await?;
        }
        Ok(())
    }

    /// Redacts the scratchpad. `redact` returns a replacement for a text that must go. A note whose
    /// key must go is removed, and a note whose value must go gets the replacement.
    pub async fn redact_notes(
        &self,
        owner: &Owner,
        redact: impl Fn(&str) -> Option<String>,
    ) -> Result<(), RunError> {
        let Some(id_range) = self.id_range(owner).await? else {
            return Ok(());
        };
        let (removed, mut notes): (Vec<_>, Vec<_>) =
            self.notes(owner).await?.into_iter().partition(|note| redact(&note.key).is_some());
        let remove = move |db: &Tx, note: &Note| {
            tables::working::remove_note(db, id_range, &note.key).map(drop)
        };
        self.context.store.delete_each(removed, remove).await?;
        notes.retain_mut(|note| redact(&note.value).map(|value| note.value = value).is_some());
        let set = move |db: &Tx, note: &_| tables::working::set_note(db, id_range, note);
        Ok(self.context.store.delete_each(notes, set).await?)
    }

    /// Removes all of an owner's memory. After the first commit, none of it is recalled and writes
    /// still in flight are discarded.
    pub async fn forget_owner(&self, owner: &Owner) -> Result<(), RunError> {
        if let Some(id_range) = self.id_range(owner).await? {
            self.context.store.delete(move |db| id_range.detach(db)).await?;
            self.tiers.vectors.do_send(Evict { id_range, only: None });
            self.tiers.graph.do_send(Evict { id_range, only: None });
        }
        self.purge_abandoned().await
    }

    async fn purge_abandoned(&self) -> Result<(), RunError> {
        for id_range in self.context.store.read_committed(OwnerIdRange::detached).await? {
            self.context
                .store
                .delete_in_steps(move |db, _, limit| id_range.purge(db, limit))
                .await?;
        }
        Ok(())
    }

    /// Finishes the deletions that a crash interrupted. `hidden` lists the documents that were
    /// partly written or partly removed.
    pub(super) async fn finish_deletions(&self, hidden: Vec<MemoryId>) -> Result<(), RunError> {
        self.purge_abandoned().await?;
        for id in hidden {
            if let Some((_, id_range)) =
                self.context.store.read_committed(move |db| OwnerIdRange::holding(db, id)).await?
            {
                self.clear_document(id_range, id).await?;
            }
        }
        Ok(())
    }
}

/// Loads a memory, or a step that is still in working memory.
pub fn memory_or_step(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Option<Stored>> {
    if let Some(stored) = items::get(db, id_range, id)? {
        return Ok(Some(stored));
    }
    Ok(tables::working::get_step(db, id_range, id)?.map(|step| as_stored(id, step)))
}

/// Lists the memories that follow a message in its conversation, in order, and then that
/// conversation's recent steps.
pub fn later_in_conversation(
    db: &Tx,
    id_range: OwnerIdRange,
    message: &Stored,
) -> Result<Vec<Stored>> {
    let Some(conversation) = message.thread.as_ref().filter(|_| message.item.role.is_some()) else {
        return Ok(Vec::new());
    };
    let mut later = items::later_in_thread(db, message.id)?;
    let steps = tables::working::steps(db, id_range, conversation)?;
    later.extend(steps.into_iter().map(|(id, step)| as_stored(id, step)));
    Ok(later)
}

fn as_stored(id: MemoryId, step: tables::working::Step) -> Stored {
    Stored { id, item: working::as_item(&step), thread: Some(step.conversation) }
}

/// Returns the text that is specific to a memory. For a fact that is the object, because other
/// facts share its subject and predicate.
pub fn content(db: &Tx, id_range: OwnerIdRange, stored: &Stored) -> Result<String> {
    let fact = facts::get(db, id_range, stored.id)?;
    Ok(fact.map_or_else(|| stored.item.text.clone(), |record| record.fact.object))
}

/// Lists the facts, summaries and rules that were derived from a memory, and are removed with it.
pub fn made_from(db: &Tx, id_range: OwnerIdRange, id: MemoryId) -> Result<Vec<MemoryId>> {
    let extracted = facts::from_message(db, id_range, id)?.into_iter().map(|record| record.fact.id);
    Ok(extracted.chain(origins::made_from(db, id_range, id)?).collect())
}

/// Lists the user's other messages that repeat this one word for word.
pub fn repeats(db: &Tx, id_range: OwnerIdRange, message: &Stored) -> Result<Vec<Stored>> {
    let (said, mut terms) = (terms::words(&message.item.text), terms::terms(&message.item.text));
    terms.truncate(MIN_QUOTED_WORDS * 2);
    let mut found =
        if terms.len() < 2 { Vec::new() } else { user_messages_with(db, id_range, &terms)? };
    found.retain(|other| {
        let words = terms::words(&other.item.text);
        other.id != message.id
            && (words == said || (said.len() >= MIN_QUOTED_WORDS && terms::mentions(&words, &said)))
    });
    Ok(found)
}

/// Whether a term is in one of the user's messages that is not among `forgotten`.
pub fn user_also_said(
    db: &Tx,
    id_range: OwnerIdRange,
    term: &str,
    forgotten: &BTreeSet<MemoryId>,
) -> Result<bool> {
    let hash = words::hash(id_range, Corpus::Episodes, term);
    for id in words::postings(db, id_range, &[&hash], MAX_MATCHES)? {
        if !forgotten.contains(&id) && items::is_users_message(db, id)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn user_messages_with(db: &Tx, id_range: OwnerIdRange, terms: &[String]) -> Result<Vec<Stored>> {
    let hashes: Vec<_> =
        terms.iter().map(|term| words::hash(id_range, Corpus::Episodes, term)).collect();
    let ids = words::postings(
        db,
        id_range,
        &Vec::from_iter(hashes.iter().map(String::as_str)),
        MAX_MATCHES,
    )?;
    let found = ids.into_iter().filter_map(|id| items::get(db, id_range, id).transpose());
    let mut found = found.collect::<Result<Vec<_>>>()?;
    found.retain(|stored| stored.item.role == Some(Role::User));
    Ok(found)
}

fn remove(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    forgotten: &SaidTimes,
) -> Result<Vec<MemoryId>> {
    let said_at = items::get(db, id_range, id)?
        .filter(|stored| stored.item.kind == MemoryKind::Message)
        .map(|stored| stored.item.time);
    trials::forget_failure_cases(db, id_range, id)?;
    tables::working::remove_step(db, id)?;
    let mut removed = Vec::new();
    for id in made_from(db, id_range, id)?.into_iter().chain([id]) {
        // Load each fact just before erasing it, because erasing a fact changes its neighbour in
        // the timeline.
        let found = match facts::get(db, id_range, id)? {
            Some(record) => {
                timeline::erase(db, id_range, &record, Utc::now())?;
                // Later statements of this fact remain valid, unless their messages are being
                // forgotten too.
                let later = record.restated.iter().filter(|time| {
                    said_at.is_some_and(|said_at| **time > said_at) && !forgotten.contains(time)
                });
                let (Fact { until, superseded_by, .. }, statement) =
                    (&record.fact, record.fact.statement());
                for (time, ended) in later
                    .map(|time| (*time, false))
                    .chain(until.filter(|_| superseded_by.is_none()).map(|time| (time, true)))
                {
                    timeline::state(
                        db,
                        id_range,
                        &Statement { time, ended, ..statement.clone() },
                        None,
                        Utc::now(),
                    )?;
                }
                true
            }
            None => items::remove(db, id_range, id)?,
        };
        removed.extend(found.then_some(id));
    }
    Ok(removed)
}
