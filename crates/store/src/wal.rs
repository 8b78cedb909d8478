//! Empties the write-ahead log, which holds old versions of pages, and runs the background
//! integrity check. Emptying the log interrupts that check.

use std::{
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use ghostswarm_protocol::lock;
use tokio::{sync::oneshot, time::timeout};

use crate::{Store, StoreError, connection, copies, handle::Shared};

const TRY_EVERY: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(25);
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(10);

impl Store {
    /// Checks the database for damage on a separate thread, if it was too large to check when it
    /// was opened.
    pub fn check_in_background(&self) {
        let shared = self.0.clone();
        if !connection::is_small(&shared.path) {
            thread::spawn(move || {
                check_until_done(&shared).map_err(|error| shared.stop_writes_if_damaged(error))
            });
        }
    }

    /// Removes deleted data from the two other places that still hold it: the copy that an upgrade
    /// made, and the log.
    pub async fn clear_old_copies(&self) -> Result<(), StoreError> {
        let path = self.0.path.clone();
        tokio::task::spawn_blocking(move || copies::remove_from_before_migrations(&path))
            .await
            .map_err(|error| StoreError::Failed(error.to_string()))??;
        self.empty_log().await
    }

    /// Empties the log, which has to wait for all reads of an older state. If that takes too long,
    /// this fails, and the log is emptied later.
    pub async fn empty_log(&self) -> Result<(), StoreError> {
        let (shared, (done, emptied)) = (Arc::downgrade(&self.0), oneshot::channel());
        thread::spawn(move || done.send(keep_trying_to_empty_log(&shared)));
        timeout(MAX_WAIT, emptied).await.ok().and_then(Result::ok).unwrap_or_else(|| {
            Err(StoreError::Failed(
                "the data is deleted, but stays in the database's log until a backup or another long read has ended".into(),
            ))
        })
    }
}

fn keep_trying_to_empty_log(shared: &Weak<Shared>) -> Result<(), StoreError> {
    while let Some(shared) = shared.upgrade() {
        if let Some(check) = lock(&shared.damage_check).as_ref() {
            check.interrupt();
        }
        if shared.writer.empty_log()? {
            break;
        }
        drop(shared);
        thread::sleep(TRY_EVERY);
    }
    Ok(())
}

/// The check reads the whole file in one transaction, so a deletion interrupts it, and it starts
/// again.
fn check_until_done(shared: &Shared) -> Result<(), StoreError> {
    let db = connection::open_for_reading(&shared.path)?;
    *lock(&shared.damage_check) = Some(db.get_interrupt_handle());
    loop {
        match connection::check_integrity(&db) {
            Err(StoreError::Interrupted) => thread::sleep(CHECK_AGAIN_AFTER),
            checked => return checked,
        }
    }
}
