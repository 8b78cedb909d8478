//! The `Vectors` actor. It owns a cache of recent owners' vector indexes, and searches by meaning.
//!
//! If it panics, it restarts with an empty cache and fills that from the store.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use actix::{Actor, Context, Handler, Message, Supervised};
use ghostswarm_protocol::{ErrorCode, MemoryId, RunError, lock, ports::Urgency};
use ghostswarm_runs::supervise::Backoff;
use ghostswarm_store::memory::{OwnerIdRange, backlog, backlog::IndexTask, vectors};
use hashlink::LruCache;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    Embedding,
    context::{ChargeTo, MemoryContext},
    fusion::{DEPTH, TierResult},
    index::Index,
    query::Query,
    rerank,
    rerank::Candidate,
    tier::{Evict, Reply, catch_panic, run_blocking, search_store, timed_out},
};

/// Small and large indexes have separate cache limits. A small index is quick to reload, but a
/// large one's graph takes minutes to build, so small indexes never evict a large one.
const SMALL_BYTES: usize = 8 << 20;
const ALL_SMALL_BYTES: usize = 24 << 20;
const ALL_LARGE_BYTES: usize = 2 << 30;
const OWNERS_CACHED: usize = 256;
const LOAD_BATCH_SIZE: u32 = 2000;
/// Once one memory is relevant, the others need only this share of `min_similarity`.
const RELAXED_SHARE: f64 = 2.0 / 3.0;
/// An embedder that has failed this many queries in a row is not called again for `COOLDOWN`.
const FAILURES_BEFORE_COOLDOWN: u32 = 3;
const COOLDOWN: Duration = Duration::from_secs(5);

pub struct Vectors {
    context: Arc<MemoryContext>,
    cache: LruCache<OwnerIdRange, Arc<Cached>>,
    failures: Arc<Mutex<(u32, Instant)>>,
    backoff: Backoff,
}

/// One owner's cache entry, which holds the index for the embedding model that was last used.
#[derive(Default)]
struct Cached {
    index: Mutex<Option<Arc<Loaded>>>,
}

struct Loaded {
    model: String,
    dimensions: usize,
    index: Index,
    revision: tokio::sync::Mutex<i64>,
    /// The index's size at the last search. It is copied here because asking the index could block
    /// on its lock.
    bytes: AtomicUsize,
}

impl Vectors {
    pub fn new(context: Arc<MemoryContext>) -> Self {
        Self {
            context,
            cache: LruCache::new_unbounded(),
            failures: Arc::new(Mutex::new((0, Instant::now()))),
            backoff: Backoff::default(),
        }
    }

    fn cached(&mut self, id_range: OwnerIdRange) -> Arc<Cached> {
        if let Some(cached) = self.cache.get(&id_range) {
            return cached.clone();
        }
        let (mut small, mut large, mut evicted) = (0, 0, Vec::new());
        for (age, (id_range, cached)) in self.cache.iter().rev().enumerate() {
            let bytes = lock(&cached.index)
                .as_ref()
                .map_or(0, |loaded| loaded.bytes.load(Ordering::Relaxed));
            let full = if bytes <= SMALL_BYTES {
                small += bytes;
                small > ALL_SMALL_BYTES || age >= OWNERS_CACHED
            } else {
                large += bytes;
                large > ALL_LARGE_BYTES.max(bytes)
            };
            evicted.extend(full.then_some(*id_range));
        }
        evicted.iter().for_each(|id_range| drop(self.cache.remove(id_range)));
        let cached = Arc::<Cached>::default();
        self.cache.insert(id_range, cached.clone());
        cached
    }
}

impl Actor for Vectors {
    type Context = Context<Self>;
}

impl Supervised for Vectors {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.cache.clear();
        self.backoff.pause(ctx);
    }
}

/// Searches by similarity to the query. The reply is `None` if the owner has no vectors from the
/// current embedding model.
#[derive(Message)]
#[rtype("Result<Option<TierResult>, RunError>")]
pub struct Nearest {
    pub query: Arc<Query>,
    pub charge_to: ChargeTo,
}

impl Handler<Nearest> for Vectors {
    type Result = Reply<Option<TierResult>>;

    fn handle(
        &mut self,
        Nearest { query, charge_to }: Nearest,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        catch_panic(self, ctx, |vectors| {
            let (context, cached, failures, id_range) = (
                vectors.context.clone(),
                vectors.cached(query.id_range),
                vectors.failures.clone(),
                query.id_range,
            );
            Box::pin(async move {
                let (settings, deadline) = (context.settings(), query.deadline);
                if matches!(settings.embedding, Embedding::Off)
                    || !context.store.read_committed(move |db| vectors::any(db, id_range)).await?
                {
                    return Ok(None);
                }
                if let (FAILURES_BEFORE_COOLDOWN.., last) = *lock(&failures)
                    && last.elapsed() < COOLDOWN
                {
                    return Err(RunError::new(
                        ErrorCode::UpstreamError,
                        "the embedder keeps failing",
                    ));
                }
                let model = timeout_at(deadline, context.model(&settings.embedding))
                    .await
                    .map_err(|_| timed_out())??;
                let texts = vec![query.embedding_text.clone()];
                let embedded = context
                    .embed(
                        (&settings.embedding, &model),
                        &charge_to,
                        texts,
                        Urgency::Query,
                        sleep_until(deadline),
                    )
                    .await;
                match &embedded {
                    Ok(_) => lock(&failures).0 = 0,
                    Err(error)
                        if matches!(
                            error.code,
                            ErrorCode::UpstreamError | ErrorCode::UpstreamTimeout
                        ) =>
                    {
                        let mut failures = lock(&failures);
                        *failures = (failures.0.saturating_add(1), Instant::now());
                    }
                    Err(_) => {}
                }
                let vector = embedded?.swap_remove(0);
                let loaded = cached.of(model, vector.len());
                loaded.catch_up(&context, id_range, deadline).await?;
                if loaded.index.is_empty() {
                    return Ok(None);
                }
                let nearest = run_blocking(move || {
                    loaded.bytes.store(loaded.index.bytes(), Ordering::Relaxed);
                    loaded.index.nearest(&vector, DEPTH)
                })
                .await?;
                let candidates = candidates(&nearest, settings.min_similarity);
                search_store(&context.store, query, move |db, query| {
                    rerank::rank(db, query, &candidates, 0.0)
                })
                .await
                .map(Some)
            })
        })
    }
}

/// Counts the vectors in the cache.
#[derive(Message)]
#[rtype("Result<CacheCounts, RunError>")]
pub struct CountCached;

pub struct CacheCounts {
    pub cached: usize,
    /// How many of the cached vectors are in an HNSW graph.
    pub in_graph: usize,
}

impl Handler<CountCached> for Vectors {
    type Result = Reply<CacheCounts>;

    fn handle(&mut self, _: CountCached, _: &mut Context<Self>) -> Self::Result {
        let all: Vec<_> =
            self.cache.iter().filter_map(|(_, cached)| lock(&cached.index).clone()).collect();
        Box::pin(run_blocking(move || CacheCounts {
            cached: all.iter().map(|loaded| loaded.index.len()).sum(),
            in_graph: all.iter().map(|loaded| loaded.index.indexed()).sum(),
        }))
    }
}

impl Handler<Evict> for Vectors {
    type Result = ();

    fn handle(&mut self, Evict { id_range, only }: Evict, _: &mut Context<Self>) {
        let Some(ids) = only else {
            return drop(self.cache.remove(&id_range));
        };
        if let Some(loaded) =
            self.cache.peek(&id_range).and_then(|cached| lock(&cached.index).clone())
        {
            tokio::task::spawn_blocking(move || {
                ids.iter().for_each(|id| loaded.index.remove(id.0))
            });
        }
    }
}

impl Cached {
    fn of(&self, model: String, dimensions: usize) -> Arc<Loaded> {
        let mut index = lock(&self.index);
        index.take_if(|loaded| loaded.model != model || loaded.dimensions != dimensions);
        index
            .get_or_insert_with(|| {
                Arc::new(Loaded {
                    model,
                    dimensions,
                    index: Index::new(dimensions),
                    revision: 0.into(),
                    bytes: 0.into(),
                })
            })
            .clone()
    }
}

impl Loaded {
    /// Adds the vectors that were stored since the last search. Once started, loading continues
    /// past the deadline.
    async fn catch_up(
        self: &Arc<Self>,
        context: &MemoryContext,
        id_range: OwnerIdRange,
        deadline: Instant,
    ) -> Result<(), RunError> {
        let mut revision =
            timeout_at(deadline, self.revision.lock()).await.map_err(|_| timed_out())?;
        loop {
            let (loaded, after) = (self.clone(), *revision);
            let load = move |db: &ghostswarm_store::Tx| {
                let mut wrong_size = Vec::new();
                let last = vectors::since(
                    db,
                    id_range,
                    &loaded.model,
                    after,
                    LOAD_BATCH_SIZE,
                    |id, vector| {
                        if vector.len() == loaded.dimensions {
                            loaded.index.add(id.0, vector)
                        } else {
                            wrong_size.push(id)
                        }
                    },
                )?;
                Ok((last, wrong_size))
            };
            let (Some(last), wrong_size) = context.store.read_committed(load).await? else {
                return Ok(());
            };
            *revision = last;
            // A different dimension means that the node now serves another model under the same
            // name, so embed these memories again.
            if !wrong_size.is_empty() {
                context
                    .store
                    .write(move |db| {
                        wrong_size.iter().try_for_each(|id| {
                            backlog::add(db, IndexTask::Embed, *id, chrono::Utc::now())
                        })
                    })
                    .await?;
                context.wake_indexer();
            }
        }
    }
}

/// Turns neighbours into candidates, each scored by how far its similarity exceeds that of the last
/// neighbour or the relaxed minimum, whichever is higher.
fn candidates(nearest: &[(i64, f32)], min_similarity: f64) -> Vec<Candidate> {
    let baseline =
        nearest.get(DEPTH - 1).map_or(-1.0, |(_, similarity)| f64::from(*similarity) - 1e-6);
    let floor = baseline.max(min_similarity * RELAXED_SHARE);
    let above = nearest
        .iter()
        .map(|(id, similarity)| (MemoryId(*id), f64::from(*similarity)))
        .take_while(|(_, similarity)| *similarity > floor);
    above
        .enumerate()
        .map(|(rank, (id, similarity))| Candidate {
            id,
            signals: vec![(rank, similarity - floor)],
            confident: similarity >= min_similarity,
        })
        .collect()
}
