//! The knowledge base: documents as passages. One is replaced whole or not at all.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Document, MemoryId, MemoryKind, Owner, RunError,
    ports::{DocumentText, Passage},
};
use ghostswarm_store::{
    Tx,
    memory::{Space, items, items::Item, threads},
};

use crate::{
    Evict, Memory,
    episodes::LONGEST_NAME,
    secrets, terms,
    tier::{A_COMMIT, aside, check_text, digest},
};

/// A passage has many more words than a message.
const PASSAGES_A_COMMIT: usize = A_COMMIT / 4;

impl Memory {
    /// Cuts a file into passages. The error names the file and the cause.
    pub async fn read_document(
        &self,
        name: &str,
        content_type: &str,
        bytes: &[u8],
    ) -> Result<DocumentText, RunError> {
        self.check_enabled()?;
        check_text("name", name, LONGEST_NAME)?;
        self.reader
            .read(name, content_type, bytes)
            .await
            .map_err(|why| RunError::invalid("file", why))
    }

    /// Stores a document in place of the one of its name.
    pub async fn add_document(
        &self,
        owner: &Owner,
        name: &str,
        passages: Vec<Passage>,
    ) -> Result<Document, RunError> {
        self.put_document(self.space_to_write(owner).await?, name.into(), passages, Utc::now())
            .await
    }

    pub(super) async fn put_document(
        &self,
        space: Space,
        name: String,
        mut passages: Vec<Passage>,
        time: DateTime<Utc>,
    ) -> Result<Document, RunError> {
        let mask = move || {
            secrets::mask_consecutive(passages.iter_mut().map(|it| &mut it.text).collect());
            secrets::mask_consecutive(passages.iter_mut().flat_map(|it| &mut it.place).collect());
            passages
        };
        let (passages, memory) = (aside(mask).await?, self.clone());
        // A client that hangs up must not leave it half done.
        self.detached(async move {
            let (store, count) = (&memory.means.store, passages.len() as u32);
            let content =
                digest(passages.iter().flat_map(|passage| {
                    [&passage.text, passage.place.as_deref().unwrap_or_default()]
                }));
            let [sought, drafted, published] = [(); 3].map(|()| name.clone());
            if let Some((same, _)) = store
                .peek(move |db| threads::named(db, space, &sought))
                .await?
                .filter(|(_, known)| *known == content)
            {
                return Ok(same);
            }
            let id =
                store.write(move |db| threads::draft(db, space, &drafted, time, content)).await?;
            for some in passages.chunks(PASSAGES_A_COMMIT).map(<[_]>::to_vec) {
                let indexed = move |Passage { text, place }: Passage, name: &str| {
                    let terms = terms::terms(&format!(
                        "{name} {} {text}",
                        place.as_deref().unwrap_or_default()
                    ));
                    (Item { name: place, ..Item::new(MemoryKind::Passage, time, text) }, terms)
                };
                let name = name.clone();
                let some: Vec<_> = aside(move || {
                    some.into_iter().map(|passage| indexed(passage, &name)).collect()
                })
                .await?;
                store
                    .write(move |db| {
                        some.iter().try_for_each(|(item, terms)| {
                            items::add(db, space, Some(id), item, terms).map(drop)
                        })
                    })
                    .await?;
            }
            let replaced =
                store.write(move |db| threads::publish(db, space, id, &published)).await?;
            memory.means.nudge();
            if let Some(replaced) = replaced {
                memory.clear_document(space, replaced).await?;
            }
            Ok(Document { id, name, passages: count, time })
        })
        .await
    }

    pub async fn documents(
        &self,
        owner: &Owner,
        after: Option<MemoryId>,
        most: u32,
    ) -> Result<Vec<Document>, RunError> {
        self.reading(owner, move |db, space| {
            threads::documents(db, space, after.unwrap_or(space.first()), most)
        })
        .await
    }

    pub async fn document_named(
        &self,
        owner: &Owner,
        name: String,
    ) -> Result<Option<Document>, RunError> {
        self.reading(owner, move |db, space| {
            Ok(threads::named(db, space, &name)?.map(|(document, _)| document))
        })
        .await
    }

    /// Deletes a hidden document.
    pub(super) async fn clear_document(&self, space: Space, id: MemoryId) -> Result<(), RunError> {
        let vectors = self.tiers.vectors.clone();
        let clear_some = move |db: &Tx, _, most: usize| {
            let passages = items::of_thread(db, id, most as u32)?;
            let ids: Vec<_> = passages.iter().map(|stored| stored.id).collect();
            ids.iter().try_for_each(|id| items::remove(db, space, *id).map(drop))?;
            if ids.len() < most {
                threads::remove(db, id)?;
            }
            vectors.do_send(Evict { space, only: Some(ids) });
            Ok(passages.len())
        };
        Ok(self.means.store.delete_in_steps(clear_some).await?)
    }
}
