//! The thread that owns the writing connection, and commits all that waits in one transaction.
//!
//! A write that fails or panics fails alone: the rest of its batch is committed without it.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rusqlite::{Connection, TransactionBehavior};

use super::StoreError;
use crate::lock;

pub(super) struct Writer(Arc<Inbox>);

struct Inbox {
    db: Mutex<Connection>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Bounded by admission: every run waits for a commit before it ends.
    waiting: Vec<Box<dyn Write>>,
    /// When the most urgent of them must be committed.
    due: Option<Instant>,
    committing: bool,
    closed: bool,
}

trait Write: Send {
    fn apply(&mut self, db: &Connection) -> rusqlite::Result<()>;
    fn report(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Pending<W, D, T> {
    write: W,
    done: D,
    value: Option<T>,
}

impl<W, D, T> Write for Pending<W, D, T>
where
    W: Fn(&Connection) -> rusqlite::Result<T> + Send,
    D: FnOnce(Result<T, StoreError>) + Send,
    T: Send,
{
    fn apply(&mut self, db: &Connection) -> rusqlite::Result<()> {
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
            db: Mutex::new(db),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let writer = Self(inbox.clone());
        thread::Builder::new()
            .name("store".into())
            .spawn(move || {
                while let Some(batch) = inbox.next_batch() {
                    commit(&mut lock(&inbox.db), batch);
                }
            })
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(writer)
    }

    pub fn push<T: Send + 'static>(
        &self,
        write: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
        done: impl FnOnce(Result<T, StoreError>) + Send + 'static,
        within: Duration,
    ) {
        let pending = Box::new(Pending { write, done, value: None });
        let mut state = lock(&self.0.state);
        let due = Instant::now() + within;
        let sooner = state.due.is_none_or(|earlier| due < earlier);
        let wake = sooner && !state.committing;
        state.waiting.push(pending);
        if sooner {
            state.due = Some(due);
        }
        drop(state);
        if wake {
            self.0.changed.notify_one();
        }
    }

    /// Blocks, and holds up every write, for work that no transaction can hold.
    pub fn alone<T>(&self, work: impl FnOnce(&Connection) -> T) -> T {
        work(&lock(&self.0.db))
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
    fn next_batch(&self) -> Option<Vec<Box<dyn Write>>> {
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
}

fn commit(db: &mut Connection, mut batch: Vec<Box<dyn Write>>) {
    let committed = transact(db, &mut batch);
    if committed.is_err() && batch.len() > 1 {
        let later = batch.split_off(batch.len() / 2);
        commit(db, batch);
        return commit(db, later);
    }
    if let Err(error) = &committed {
        tracing::error!("a write was lost: {error}");
    }
    for write in batch {
        // The panic hook has logged it, and the writer must outlive it.
        let _ = catch_unwind(AssertUnwindSafe(|| write.report(committed.clone())));
    }
}

fn transact(db: &mut Connection, batch: &mut [Box<dyn Write>]) -> Result<(), StoreError> {
    catch_unwind(AssertUnwindSafe(|| {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        batch.iter_mut().try_for_each(|write| write.apply(&transaction))?;
        Ok(transaction.commit()?)
    }))
    .unwrap_or_else(|_| Err(StoreError::Failed("a write panicked".into())))
}
