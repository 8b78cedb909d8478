//! What the tiers' actors have in common.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture, dev::ToEnvelope};
use ghostswarm_protocol::{ErrorCode, RunError};
use ghostswarm_runs::supervise::survives;
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, memory::items::Digest};
use sha2::{Digest as _, Sha256};
use tokio::time::timeout_at;

use crate::{fusion::Finding, query::Query};

/// How many memories one commit adds or removes, so that other writes are not held up for long.
pub const A_COMMIT: usize = 200;

pub type Answer<T> = ResponseFuture<Result<T, RunError>>;

#[derive(Message)]
#[rtype("Result<Finding, RunError>")]
pub struct Search(pub Arc<Query>);

pub async fn ask<A, M, T>(actor: &Addr<A>, message: M) -> Result<T, RunError>
where
    A: Handler<M, Context: ToEnvelope<A, M>>,
    M: Message<Result = Result<T, RunError>> + Send + 'static,
    T: Send,
{
    actor.send(message).await.map_err(|_| died())?
}

/// For a handler that touches its actor's state. A panic fails this message, and restarts the actor.
pub fn guarded<A: Actor<Context = Context<A>>, T: 'static>(
    actor: &mut A,
    ctx: &mut Context<A>,
    handler: impl FnOnce(&mut A) -> Answer<T>,
) -> Answer<T> {
    let mut answer = None;
    survives(actor, ctx, |actor, _| answer = Some(handler(actor)));
    answer.unwrap_or_else(|| Box::pin(async { Err(died()) }))
}

pub fn died() -> RunError {
    RunError::internal("a tier of memory failed")
}

pub fn late() -> RunError {
    RunError::new(ErrorCode::UpstreamTimeout, "it did not answer within `memory.recall_time`")
}

/// A search whose deadline passes while it waits for a reader is not made, so none pile up.
pub fn searching<T: Send + 'static>(
    store: &Store,
    query: Arc<Query>,
    search: impl FnOnce(&Tx, &Query) -> store::Result<T> + Send + 'static,
) -> Answer<T> {
    let store = store.clone();
    Box::pin(async move {
        timeout_at(query.deadline, store.peek(move |db| search(db, &query)))
            .await
            .map_err(|_| late())?
            .map_err(Into::into)
    })
}

pub fn writing<T: Send + 'static>(
    store: &Store,
    write: impl Fn(&Tx) -> store::Result<T> + Send + 'static,
) -> Answer<T> {
    let store = store.clone();
    Box::pin(async move { Ok(store.write(write).await?) })
}

/// Runs work that would hold up an arbiter.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RunError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| died())
}

pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Digest {
    let hash = parts.into_iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.as_ref().len() as u64).to_le_bytes()).chain_update(part)
    });
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}

/// Refuses a field that is blank or too long.
pub fn check_text(field: &str, text: &str, most_bytes: usize) -> Result<(), RunError> {
    if text.trim().is_empty() {
        return Err(RunError::invalid(field, format!("`{field}` may not be empty")));
    }
    if text.len() > most_bytes {
        return Err(RunError::invalid(
            field,
            format!("`{field}` may have at most {most_bytes} bytes"),
        ));
    }
    Ok(())
}
