//! Forgetting one thing, or all of an owner's memory.

use chrono::Utc;
use rusqlite::Connection;

use super::{Evict, Memory, tier::A_COMMIT, timeline};
use crate::{
    protocol::{Fact, MemoryId, MemoryKind, Owner, RunError, Statement},
    store::memory::{Space, facts, items, origins, threads, trials},
};

impl Memory {
    /// Whose memory an id would be in.
    pub async fn owner_of(&self, id: MemoryId) -> Result<Option<Owner>, RunError> {
        Ok(self.means.store.peek(move |db| Space::holding(db, id)).await?.map(|(owner, _)| owner))
    }

    /// Forgets a memory or a document in every tier, and all that was made from it.
    /// False if the owner has no such thing.
    pub async fn forget(&self, owner: &Owner, id: MemoryId) -> Result<bool, RunError> {
        let Some(space) = self.space(owner).await?.filter(|space| space.holds(id)) else {
            return Ok(false);
        };
        let memory = self.clone();
        self.detached(async move {
            let store = &memory.means.store;
            if store.write(move |db| threads::hide(db, space, id)).await? {
                return memory.clear_document(space, id).await.map(|()| true);
            }
            let removed = store.write(move |db| remove(db, space, id)).await?;
            let found = !removed.is_empty();
            memory.tiers.vectors.do_send(Evict { space, only: Some(removed) });
            if found && let Err(error) = store.scrub(false).await {
                tracing::warn!("the log still holds what was forgotten: {error}");
            }
            Ok(found)
        })
        .await
    }

    /// From the first commit on, nothing of the owner's is recalled and no late write lands.
    pub(crate) async fn forget_owner(&self, owner: &Owner) -> Result<(), RunError> {
        if let Some(space) = self.space(owner).await? {
            self.means.store.write(move |db| space.abandon(db)).await?;
            self.tiers.vectors.do_send(Evict { space, only: None });
            self.tiers.graph.do_send(Evict { space, only: None });
        }
        self.purge_abandoned().await
    }

    async fn purge_abandoned(&self) -> Result<(), RunError> {
        for space in self.means.store.peek(Space::abandoned).await? {
            while !self.means.store.write(move |db| space.purge(db, A_COMMIT as u32)).await? {}
            self.means.store.note_erasure();
        }
        Ok(())
    }

    /// Finishes what a crash cut short. `hidden` are the documents that it left half there.
    pub(super) async fn tidy(&self, hidden: Vec<MemoryId>) -> Result<(), RunError> {
        self.purge_abandoned().await?;
        for id in hidden {
            if let Some((_, space)) =
                self.means.store.peek(move |db| Space::holding(db, id)).await?
            {
                self.clear_document(space, id).await?;
            }
        }
        Ok(())
    }
}

fn remove(db: &Connection, space: Space, id: MemoryId) -> rusqlite::Result<Vec<MemoryId>> {
    let said_at = items::get(db, space, id)?
        .filter(|stored| stored.item.kind == MemoryKind::Message)
        .map(|stored| stored.item.time);
    let extracted = facts::from_message(db, space, id)?.into_iter().map(|record| record.fact.id);
    trials::forget_setbacks(db, space, id)?;
    let mut removed = Vec::new();
    for id in extracted.chain(origins::made_from(db, space, id)?).chain([id]) {
        // Read anew, since erasing one fact changes its neighbour.
        let found = match facts::get(db, space, id)? {
            Some(record) => {
                timeline::erase(db, space, &record, Utc::now())?;
                // What later messages said of it still stands.
                let later = record
                    .restated
                    .iter()
                    .filter(|time| said_at.is_some_and(|said_at| **time > said_at));
                let (Fact { until, superseded_by, .. }, statement) =
                    (&record.fact, record.fact.statement());
                for (time, ended) in later
                    .map(|time| (*time, false))
                    .chain(until.filter(|_| superseded_by.is_none()).map(|time| (time, true)))
                {
                    timeline::state(
                        db,
                        space,
                        &Statement { time, ended, ..statement.clone() },
                        None,
                        Utc::now(),
                    )?;
                }
                true
            }
            None => items::remove(db, space, id)?,
        };
        removed.extend(found.then_some(id));
    }
    Ok(removed)
}
