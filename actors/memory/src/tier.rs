//! The messages and request functions that the tier actors share.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture, dev::ToEnvelope};
use ghostswarm_protocol::{ErrorCode, MemoryId, RunError};
use ghostswarm_runs::supervise;
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, memory::OwnerIdRange};
use tokio::time::timeout_at;

use crate::{fusion::TierResult, query::Query};

/// How many memories one commit adds or removes, so that other writes are not held up for long.
pub const MEMORIES_PER_COMMIT: usize = 200;

pub type Reply<T> = ResponseFuture<Result<T, RunError>>;

#[derive(Message)]
#[rtype("Result<TierResult, RunError>")]
pub struct Search(pub Arc<Query>);

/// Tells a tier to drop an owner's memories from its cache: those in `only`, or all if that is
/// `None`.
#[derive(Message)]
#[rtype("()")]
pub struct Evict {
    pub id_range: OwnerIdRange,
    pub only: Option<Vec<MemoryId>>,
}

pub async fn ask<A, M, T>(actor: &Addr<A>, message: M) -> Result<T, RunError>
where
    A: Handler<M, Context: ToEnvelope<A, M>>,
    M: Message<Result = Result<T, RunError>> + Send + 'static,
    T: Send,
{
    actor.send(message).await.map_err(|_| tier_failed())?
}

/// Runs a handler that changes its actor's state. A panic fails this message and restarts the
/// actor.
pub fn catch_panic<A: Actor<Context = Context<A>>, T: 'static>(
    actor: &mut A,
    ctx: &mut Context<A>,
    handler: impl FnOnce(&mut A) -> Reply<T>,
) -> Reply<T> {
    let mut answer = None;
    supervise::catch_panic(actor, ctx, |actor, _| answer = Some(handler(actor)));
    answer.unwrap_or_else(|| Box::pin(async { Err(tier_failed()) }))
}

pub fn tier_failed() -> RunError {
    RunError::internal("a tier of memory failed")
}

pub fn timed_out() -> RunError {
    RunError::new(ErrorCode::UpstreamTimeout, "it did not answer within `memory.recall_time`")
}

/// Runs a search on a store reader. A search whose deadline passes while it waits for a reader is
/// dropped, so searches do not pile up.
pub fn search_store<T: Send + 'static>(
    store: &Store,
    query: Arc<Query>,
    search: impl FnOnce(&Tx, &Query) -> store::Result<T> + Send + 'static,
) -> Reply<T> {
    let store = store.clone();
    Box::pin(async move {
        timeout_at(query.deadline, store.read_committed(move |db| search(db, &query)))
            .await
            .map_err(|_| timed_out())?
            .map_err(Into::into)
    })
}

pub fn write_store<T: Send + 'static>(
    store: &Store,
    write: impl Fn(&Tx) -> store::Result<T> + Send + 'static,
) -> Reply<T> {
    let store = store.clone();
    Box::pin(async move { Ok(store.write(write).await?) })
}

/// Runs CPU-heavy work on the blocking pool, so that it does not stall the actor's thread.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RunError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| tier_failed())
}
