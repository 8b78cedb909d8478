//! The thread that owns the writing connection, and commits all queued writes in one transaction.
//!
//! A write that fails or panics fails alone: the rest of its batch is committed without it.
//!
//! On a full disk the writes of runs wait in order until there is space. All others fail at once,
//! except deletions, which use the [`DiskHeadroom`]. Once the database is found damaged, nothing
//! more is written.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use ghostswarm_protocol::{
    lock,
    observe::{Observation, observe},
};
use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::watch;

use crate::{StoreError, Tx, connection, disk_headroom::DiskHeadroom};

const RETRY_EVERY: Duration = Duration::from_millis(500);
/// The most writes that may wait on a full disk, which is far more than waiting runs can queue.
/// Later writes fail.
const MAX_STALLED_WRITES: usize = 200_000;
/// The free space that a disk must have before it no longer counts as full.
const MIN_FREE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenFull {
    Wait,
    Fail,
    /// The write is a deletion, which may use the headroom.
    UseReserve,
}

pub(super) struct Writer(Arc<Inbox>);

struct Inbox {
    db: Mutex<Tx>,
    /// `None` until the process has started, since starting may need the headroom.
    headroom: Mutex<Option<DiskHeadroom>>,
    state: Mutex<State>,
    changed: Condvar,
    /// Why nothing can be written now.
    outage: watch::Sender<Option<StoreError>>,
}

#[derive(Default)]
struct State {
    /// The queued writes. Run admission bounds their number, because every run waits for a commit
    /// before it ends.
    waiting: Batch,
    /// When the most urgent queued write must be committed.
    due: Option<Instant>,
    committing: bool,
    closed: bool,
}

type Batch = Vec<Box<dyn Write>>;

/// Writes that met a full disk or a damaged file, and whose callers have not been notified.
struct Stalled(StoreError, Batch);

trait Write: Send {
    fn when_full(&self) -> WhenFull;
    fn apply(&mut self, db: &Tx) -> rusqlite::Result<()>;
    fn report(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Pending<W, D, T> {
    write: W,
    done: D,
    value: Option<T>,
    when_full: WhenFull,
}

impl<W, D, T> Write for Pending<W, D, T>
where
    W: Fn(&Tx) -> rusqlite::Result<T> + Send,
    D: FnOnce(Result<T, StoreError>) + Send,
    T: Send,
{
    fn when_full(&self) -> WhenFull {
        self.when_full
    }

    fn apply(&mut self, db: &Tx) -> rusqlite::Result<()> {
        self.value = Some((self.write)(db)?);
        Ok(())
    }

    fn report(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { done, value, .. } = *self;
        done(committed.map(|()| value.expect("a committed write has been applied")));
    }
}

impl Writer {
    pub fn start(db: Connection) -> Result<Self, StoreError> {
        let inbox = Arc::new(Inbox {
            db: Mutex::new(Tx(db)),
            headroom: Mutex::default(),
            state: Mutex::default(),
            changed: Condvar::new(),
            outage: watch::Sender::new(None),
        });
        let writer = Self(inbox.clone());
        thread::Builder::new()
            .name("store".into())
            .spawn(move || {
                while let Some(batch) = inbox.next_batch() {
                    inbox.write(batch);
                }
                if inbox.damage().is_some() {
                    let _ = connection::skip_checkpoint_on_close(&lock(&inbox.db).0, true);
                }
            })
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(writer)
    }

    pub fn push<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> rusqlite::Result<T> + Send + 'static,
        done: impl FnOnce(Result<T, StoreError>) + Send + 'static,
        within: Duration,
        when_full: WhenFull,
    ) {
        let pending = Box::new(Pending { write, done, value: None, when_full });
        let mut state = lock(&self.0.state);
        if when_full == WhenFull::Fail
            && let Some(outage) = self.outage()
        {
            drop(state);
            return pending.report(Err(outage));
        }
        let due = Instant::now() + within;
        let sooner = state.due.is_none_or(|earlier| due < earlier);
        let wake = (sooner && !state.committing) || when_full == WhenFull::UseReserve;
        state.waiting.push(pending);
        if sooner {
            state.due = Some(due);
        }
        drop(state);
        if wake {
            self.0.changed.notify_one();
        }
    }

    /// Empties the log, blocking the caller and all writes meanwhile. Returns false if a long read
    /// prevents it.
    pub fn empty_log(&self) -> Result<bool, StoreError> {
        let (db, mut headroom) = (lock(&self.0.db), lock(&self.0.headroom));
        match (connection::empty_log(&db.0), headroom.as_mut()) {
            (Err(StoreError::Full(_)), Some(headroom)) => {
                headroom.release();
                let emptied = connection::empty_log(&db.0);
                let _ = headroom.fill(&db.0);
                emptied
            }
            (emptied, _) => emptied,
        }
    }

    pub fn set_headroom(&self, headroom: DiskHeadroom) {
        *lock(&self.0.headroom) = Some(headroom);
    }

    pub fn outage(&self) -> Option<StoreError> {
        self.0.outage.borrow().clone()
    }

    pub async fn until_outage(&self) -> StoreError {
        let mut outage = self.0.outage.subscribe();
        let found = outage.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.expect("the sender is ours, and outlives this")
    }

    pub fn report_outage(&self, outage: &StoreError) {
        self.0.set_outage(Some(outage));
    }

    pub fn is_idle(&self) -> bool {
        let state = lock(&self.0.state);
        state.waiting.is_empty() && !state.committing
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        lock(&self.0.state).closed = true;
        self.0.changed.notify_one();
    }
}

impl Inbox {
    fn next_batch(&self) -> Option<Batch> {
        let mut state = lock(&self.state);
        state.committing = false;
        while !state.closed {
            state = match state.due.map(|due| due.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => break,
                Some(left) => {
                    self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        state.due = None;
        state.committing = true;
        Some(mem::take(&mut state.waiting)).filter(|batch| !batch.is_empty())
    }

    /// Returns once each write is committed or has failed.
    fn write(&self, batch: Batch) {
        let Err(Stalled(error, batch)) = self.attempt(batch, false) else {
            return;
        };
        // Perhaps only one large write did not fit, so the disk is not reported as full yet.
        let mut held = self.handle_stalled(batch, &error);
        while let Err(Stalled(error, mut batch)) = self.attempt(held, true) {
            self.set_outage(Some(&error));
            let mut state = lock(&self.state);
            batch.append(&mut state.waiting);
            state.due = None;
            let closed = state.closed;
            drop(state);
            held = self.handle_stalled(batch, &error);
            if closed || matches!(error, StoreError::Damaged(_)) {
                return report(held, &Err(error));
            }
            let no_deletion =
                |state: &mut State| !state.waiting.iter().any(|write| deletes(&**write));
            drop(self.changed.wait_timeout_while(lock(&self.state), RETRY_EVERY, no_deletion));
        }
        self.set_outage(None);
    }

    fn attempt(&self, batch: Batch, was_full: bool) -> Result<(), Stalled> {
        let (db, mut headroom) = (lock(&self.db), lock(&self.headroom));
        let outage =
            self.damage().or_else(|| was_full.then(|| probe(&db, headroom.as_mut()).err())?);
        match outage.filter(StoreError::stops_writes) {
            Some(outage) => Err(Stalled(outage, batch)),
            None => commit(&db, headroom.as_mut(), batch),
        }
    }

    /// Handles stalled writes: commits the deletions, fails the writes that cannot wait, and
    /// returns the rest.
    fn handle_stalled(&self, batch: Batch, error: &StoreError) -> Batch {
        let (mut rest, failed): (Batch, Batch) =
            batch.into_iter().partition(|write| write.when_full() != WhenFull::Fail);
        report(failed, &Err(error.clone()));
        if matches!(error, StoreError::Full(_)) && rest.iter().any(|write| deletes(&**write)) {
            rest = self.commit_from_reserve(rest);
        }
        let (mut held, mut failed): (Batch, Batch) =
            rest.into_iter().partition(|write| write.when_full() == WhenFull::Wait);
        failed.extend(held.drain(held.len().min(MAX_STALLED_WRITES)..));
        report(failed, &Err(error.clone()));
        held
    }

    /// Commits in the headroom, and returns the writes that did not fit. The writes before a
    /// deletion go first if they can, since it may be meant to delete what they add.
    fn commit_from_reserve(&self, batch: Batch) -> Batch {
        let (db, mut headroom) = (lock(&self.db), lock(&self.headroom));
        headroom.iter_mut().for_each(DiskHeadroom::release);
        let _ = connection::empty_log(&db.0);
        let mut left = Vec::new();
        if let Err(Stalled(_, batch)) = commit(&db, None, batch) {
            let deletions;
            (deletions, left) = batch.into_iter().partition(|write| deletes(&**write));
            left.extend(commit(&db, None, deletions).err().into_iter().flat_map(|all| all.1));
        }
        let _ = connection::empty_log(&db.0);
        if let Some(headroom) = headroom.as_mut() {
            let _ = headroom.fill(&db.0);
        }
        left
    }

    fn damage(&self) -> Option<StoreError> {
        self.outage.borrow().clone().filter(|outage| matches!(outage, StoreError::Damaged(_)))
    }

    /// Records why writes fail, or that they work again. Damage is permanent, and is never cleared.
    fn set_outage(&self, new: Option<&StoreError>) {
        let changed = self.outage.send_if_modified(|old| {
            let changes = !matches!(old, Some(StoreError::Damaged(_)))
                && old.as_ref().map(mem::discriminant) != new.map(mem::discriminant);
            if changes {
                *old = new.cloned();
            }
            changes
        });
        match new {
            Some(outage) if changed => tracing::error!("{outage}"),
            None if changed => tracing::warn!("the disk has room again, and runs go on"),
            _ => {}
        }
    }
}

fn deletes(write: &dyn Write) -> bool {
    write.when_full() == WhenFull::UseReserve
}

/// Tests for free space by writing to the log and rolling back. The disk's free space would
/// mislead, since the log may have taken all of it for a write that failed.
fn probe(db: &Tx, headroom: Option<&mut DiskHeadroom>) -> Result<(), StoreError> {
    headroom.map_or(Ok(()), |headroom| headroom.fill(&db.0))?;
    let transaction = Transaction::new_unchecked(&db.0, TransactionBehavior::Immediate)?;
    transaction
        .execute_batch(&format!("CREATE TABLE probe AS SELECT randomblob({MIN_FREE_BYTES})"))?;
    Ok(transaction.cache_flush()?)
}

fn commit(
    db: &Tx,
    mut headroom: Option<&mut DiskHeadroom>,
    mut batch: Batch,
) -> Result<(), Stalled> {
    let began = Instant::now();
    let committed = transact(db, headroom.as_deref_mut(), &mut batch);
    match &committed {
        Ok(()) => observe(Observation::Committed { took: began.elapsed() }),
        Err(error) if error.stops_writes() => return Err(Stalled(error.clone(), batch)),
        Err(_) if batch.len() > 1 => {
            let later = batch.split_off(batch.len() / 2);
            return match commit(db, headroom.as_deref_mut(), batch) {
                Ok(()) => commit(db, headroom, later),
                Err(Stalled(error, earlier)) => {
                    Err(Stalled(error, earlier.into_iter().chain(later).collect()))
                }
            };
        }
        Err(error) => tracing::error!("a write was lost: {error}"),
    }
    report(batch, &committed);
    Ok(())
}

fn report(batch: Batch, committed: &Result<(), StoreError>) {
    for write in batch {
        // The writer must survive a panic in a callback. The panic hook has already logged it.
        let _ = catch_unwind(AssertUnwindSafe(|| write.report(committed.clone())));
    }
}

fn transact(
    db: &Tx,
    headroom: Option<&mut DiskHeadroom>,
    batch: &mut [Box<dyn Write>],
) -> Result<(), StoreError> {
    catch_unwind(AssertUnwindSafe(|| {
        let transaction = Transaction::new_unchecked(&db.0, TransactionBehavior::Immediate)?;
        batch.iter_mut().try_for_each(|write| write.apply(db))?;
        match headroom {
            Some(headroom) => headroom.commit(transaction),
            None => Ok(transaction.commit()?),
        }
    }))
    .unwrap_or_else(|_| Err(StoreError::Failed("a write panicked".into())))
}

#[cfg(test)]
mod tests {
    use crate::Store;

    #[tokio::test]
    async fn a_write_that_fails_or_panics_takes_no_other_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        store.queue(|db| db.execute_batch("CREATE TABLE t (n UNIQUE)"));
        for sql in [
            "INSERT INTO t VALUES (1)",
            "INSERT INTO t VALUES (5); INSERT INTO t VALUES (1)",
            "panic",
            "INSERT INTO t VALUES (2)",
        ] {
            store.queue(
                move |db| {
                    if sql == "panic" { panic!("scripted") } else { db.execute_batch(sql) }
                },
            );
        }
        let rows: String = store
            .read(|db| db.query_row("SELECT group_concat(n) FROM t", [], |row| row.get(0)))
            .await
            .unwrap();
        assert_eq!(rows, "1,2");
    }
}
