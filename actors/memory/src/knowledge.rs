//! The knowledge base, which stores documents as passages. A document is replaced atomically.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Document, MemoryId, MemoryKind, Owner, RunError,
    ports::{DocumentText, InputFile, Passage},
};
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, items, items::Item, threads},
};

use crate::{
    Memory,
    digest::digest,
    episodes::MAX_NAME_BYTES,
    secrets, terms,
    tier::{Evict, MEMORIES_PER_COMMIT, run_blocking},
    validation::check_text,
};

/// Commits hold fewer passages than messages, because a passage has many more words.
const PASSAGES_PER_COMMIT: usize = MEMORIES_PER_COMMIT / 4;

impl Memory {
    /// Splits a file into passages. An error names the file and the cause.
    pub async fn read_document(&self, file: InputFile) -> Result<DocumentText, RunError> {
        self.check_enabled()?;
        check_text("name", &file.name, MAX_NAME_BYTES)?;
        let name = file.name.clone();
        let read = self.reader.passages(file).await;
        read.map_err(|why| RunError::invalid("file", why.explain(&name, "`encoding`")))
    }

    /// Stores a document, replacing any with the same name.
    pub async fn add_document(
        &self,
        owner: &Owner,
        name: &str,
        passages: Vec<Passage>,
    ) -> Result<Document, RunError> {
        self.put_document(self.id_range_to_write(owner).await?, name.into(), passages, Utc::now())
            .await
    }

    pub(super) async fn put_document(
        &self,
        id_range: OwnerIdRange,
        name: String,
        mut passages: Vec<Passage>,
        time: DateTime<Utc>,
    ) -> Result<Document, RunError> {
        let mask = move || {
            secrets::mask_consecutive(passages.iter_mut().map(|it| &mut it.text).collect());
            secrets::mask_consecutive(
                passages.iter_mut().flat_map(|it| &mut it.location).collect(),
            );
            passages
        };
        let (passages, memory) = (run_blocking(mask).await?, self.clone());
        // The work is detached, so that a client that disconnects does not leave a partial
        // document.
        self.detached(async move {
            let (store, count) = (&memory.context.store, passages.len() as u32);
            let content = digest(passages.iter().flat_map(|passage| {
                [&passage.text, passage.location.as_deref().unwrap_or_default()]
            }));
            let [sought, drafted, published] = [(); 3].map(|()| name.clone());
            if let Some((same, _)) = store
                .read_committed(move |db| threads::named(db, id_range, &sought))
                .await?
                .filter(|(_, known)| *known == content)
            {
                return Ok(same);
            }
            let id = store
                .write(move |db| threads::draft(db, id_range, &drafted, time, content))
                .await?;
            for batch in passages.chunks(PASSAGES_PER_COMMIT).map(<[_]>::to_vec) {
                let indexed = move |Passage { text, location }: Passage, name: &str| {
                    let terms = terms::terms(&format!(
                        "{name} {} {text}",
                        location.as_deref().unwrap_or_default()
                    ));
                    (Item { name: location, ..Item::new(MemoryKind::Passage, time, text) }, terms)
                };
                let name = name.clone();
                let batch: Vec<_> = run_blocking(move || {
                    batch.into_iter().map(|passage| indexed(passage, &name)).collect()
                })
                .await?;
                store
                    .write(move |db| {
                        batch.iter().try_for_each(|(item, terms)| {
                            items::add(db, id_range, Some(id), item, terms).map(drop)
                        })
                    })
                    .await?;
            }
            let replaced =
                store.write(move |db| threads::publish(db, id_range, id, &published)).await?;
            memory.context.wake_indexer();
            if let Some(replaced) = replaced {
                memory.clear_document(id_range, replaced).await?;
            }
            Ok(Document { id, name, passages: count, time })
        })
        .await
    }

    pub async fn documents(
        &self,
        owner: &Owner,
        after: Option<MemoryId>,
        limit: u32,
    ) -> Result<Vec<Document>, RunError> {
        self.read_for_owner(owner, move |db, id_range| {
            threads::documents(db, id_range, after.unwrap_or(id_range.lower_bound()), limit)
        })
        .await
    }

    pub async fn document_named(
        &self,
        owner: &Owner,
        name: String,
    ) -> Result<Option<Document>, RunError> {
        self.read_for_owner(owner, move |db, id_range| {
            Ok(threads::named(db, id_range, &name)?.map(|(document, _)| document))
        })
        .await
    }

    /// Deletes a hidden document.
    pub(super) async fn clear_document(
        &self,
        id_range: OwnerIdRange,
        id: MemoryId,
    ) -> Result<(), RunError> {
        let vectors = self.tiers.vectors.clone();
        let clear_batch = move |db: &Tx, _, limit: usize| {
            let passages = items::of_thread(db, id, limit as u32)?;
            let ids: Vec<_> = passages.iter().map(|stored| stored.id).collect();
            ids.iter().try_for_each(|id| items::remove(db, id_range, *id).map(drop))?;
            if ids.len() < limit {
                threads::remove(db, id)?;
            }
            vectors.do_send(Evict { id_range, only: Some(ids) });
            Ok(passages.len())
        };
        Ok(self.context.store.delete_in_steps(clear_batch).await?)
    }
}
