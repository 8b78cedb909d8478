//! The text of files, with the newest results kept in memory. Clients send their attachments again
//! in every turn, and an agent reads a long file in several calls.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::{
    Owner, lock,
    ports::{DocumentReader, FileText, InputFile, Unreadable, UnreadableKind},
    to_json,
};
use ghostswarm_store::messages::{Hash, hash};
use hashlink::LinkedHashMap;
use tokio::task::spawn_blocking;

const MAX_KEPT_BYTES: usize = 32 << 20;
const MAX_KEPT_FILES: usize = 1000;

type Reading = Result<Arc<FileText>, Unreadable>;

#[derive(Clone)]
pub struct FileTexts {
    reader: Arc<dyn DocumentReader>,
    /// The readings by a hash of the owner and the whole file, so that only someone who holds a file
    /// can find its text.
    kept: Arc<Mutex<LinkedHashMap<Hash, Reading>>>,
}

impl FileTexts {
    pub(crate) fn new(reader: Arc<dyn DocumentReader>) -> Self {
        Self { reader, kept: Arc::default() }
    }

    /// Returns a handle whose readings are dropped with it. A remote worker uses one for each run,
    /// because no deletion could reach them there.
    pub(crate) fn separate(&self) -> Self {
        Self::new(self.reader.clone())
    }

    pub(crate) fn is_formatted(&self, file: &InputFile) -> bool {
        self.reader.is_formatted(file)
    }

    pub async fn read(&self, owner: &Owner, file: InputFile) -> Reading {
        if !self.is_formatted(&file) {
            return self.reader.text(file).await.map(Arc::new);
        }
        let about = to_json(&(&owner.key, &owner.user, &file));
        let hashed = spawn_blocking(move || (hash(&[about.as_bytes(), &file.bytes]), file)).await;
        let (key, file) = hashed.map_err(|error| Unreadable {
            kind: UnreadableKind::Other,
            cause: format!("could not be read: {error}"),
        })?;
        let known = lock(&self.kept).to_back(&key).cloned();
        if let Some(reading) = known {
            return reading;
        }
        let reading = self.reader.text(file).await.map(Arc::new);
        // Any other failure may come from a busy machine, and need not happen again.
        if !reading.as_ref().is_err_and(|why| why.kind == UnreadableKind::Other) {
            self.keep(key, reading.clone());
        }
        reading
    }

    fn keep(&self, key: Hash, reading: Reading) {
        let size = |reading: &Reading| reading.as_ref().map_or(0, |read| read.text.len());
        let mut kept = lock(&self.kept);
        kept.insert(key, reading);
        let mut bytes: usize = kept.values().map(size).sum();
        while bytes > MAX_KEPT_BYTES || kept.len() > MAX_KEPT_FILES {
            bytes -= kept.pop_front().map_or(0, |(_, reading)| size(&reading));
        }
    }

    /// Drops every reading. A deletion calls this, since nothing records whose text a reading holds.
    pub(crate) fn clear(&self) {
        lock(&self.kept).clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::{FutureExt, future::LocalBoxFuture};
    use ghostswarm_protocol::ports::DocumentText;

    use super::*;

    /// Gives the number of its earlier readings as each file's text.
    #[derive(Default)]
    struct Counter(AtomicUsize);

    impl DocumentReader for Counter {
        fn passages(&self, _: InputFile) -> LocalBoxFuture<'_, Result<DocumentText, Unreadable>> {
            unreachable!()
        }

        fn text(&self, _: InputFile) -> LocalBoxFuture<'_, Result<FileText, Unreadable>> {
            let text = self.0.fetch_add(1, Ordering::Relaxed).to_string();
            async { Ok(FileText { text, ..FileText::default() }) }.boxed_local()
        }

        fn is_formatted(&self, _: &InputFile) -> bool {
            true
        }
    }

    #[actix::test]
    async fn a_file_is_parsed_once_for_each_owner_until_a_deletion() {
        let texts = FileTexts::new(Arc::new(Counter::default()));
        let read = async |user: &str, bytes: &str| {
            let file = InputFile { bytes: bytes.into(), ..InputFile::default() };
            texts.read(&Owner::new("key", Some(user)), file).await.unwrap().text.clone()
        };
        assert_eq!([read("ana", "a").await, read("ana", "a").await], ["0", "0"]);
        assert_eq!([read("ana", "b").await, read("bo", "a").await], ["1", "2"]);
        texts.clear();
        assert_eq!(read("ana", "a").await, "3");
    }
}
