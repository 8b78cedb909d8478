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
use ghostswarm_store::memory::{Space, backlog, backlog::IndexTask, vectors};
use hashlink::LruCache;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    Embedding, Evict,
    fusion::{DEPTH, Finding},
    index::Index,
    means::{MemoryContext, Payer},
    query::Query,
    setting,
    setting::Seed,
    tier::{Answer, aside, guarded, late, searching},
};

/// A small index is quick to load again. A large one's graph takes minutes to build, so small ones
/// never push it out.
const SMALL_BYTES: usize = 8 << 20;
const ALL_SMALL_BYTES: usize = 24 << 20;
const ALL_LARGE_BYTES: usize = 2 << 30;
const OWNERS_CACHED: usize = 256;
const LOADED_AT_ONCE: u32 = 2000;
/// Once something is relevant, so much of `min_similarity` is enough for the rest.
const LENIENCE: f64 = 2.0 / 3.0;
/// An embedder that has failed so many queries in a row is left alone for a while.
const MISSES: u32 = 3;
const REST: Duration = Duration::from_secs(5);

pub struct Vectors {
    means: Arc<MemoryContext>,
    cache: LruCache<Space, Arc<Cached>>,
    misses: Arc<Mutex<(u32, Instant)>>,
    backoff: Backoff,
}

/// One owner's vectors, of the model that was last asked for.
#[derive(Default)]
struct Cached {
    index: Mutex<Option<Arc<Loaded>>>,
}

struct Loaded {
    model: String,
    dimensions: usize,
    index: Index,
    revision: tokio::sync::Mutex<i64>,
    /// As of the last search. To ask the index could mean to wait for its lock.
    bytes: AtomicUsize,
}

impl Vectors {
    pub fn new(means: Arc<MemoryContext>) -> Self {
        Self {
            means,
            cache: LruCache::new_unbounded(),
            misses: Arc::new(Mutex::new((0, Instant::now()))),
            backoff: Backoff::default(),
        }
    }

    fn cached(&mut self, space: Space) -> Arc<Cached> {
        if let Some(cached) = self.cache.get(&space) {
            return cached.clone();
        }
        let (mut small, mut large, mut evicted) = (0, 0, Vec::new());
        for (age, (space, cached)) in self.cache.iter().rev().enumerate() {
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
            evicted.extend(full.then_some(*space));
        }
        evicted.iter().for_each(|space| drop(self.cache.remove(space)));
        let cached = Arc::<Cached>::default();
        self.cache.insert(space, cached.clone());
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

/// Gives `None` if the owner has no vectors to search.
#[derive(Message)]
#[rtype("Result<Option<Finding>, RunError>")]
pub struct Nearest {
    pub query: Arc<Query>,
    pub payer: Payer,
}

impl Handler<Nearest> for Vectors {
    type Result = Answer<Option<Finding>>;

    fn handle(
        &mut self,
        Nearest { query, payer }: Nearest,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        guarded(self, ctx, |vectors| {
            let (means, cached, misses, space) = (
                vectors.means.clone(),
                vectors.cached(query.space),
                vectors.misses.clone(),
                query.space,
            );
            Box::pin(async move {
                let (settings, deadline) = (means.settings(), query.deadline);
                if matches!(settings.embedding, Embedding::Off)
                    || !means.store.peek(move |db| vectors::any(db, space)).await?
                {
                    return Ok(None);
                }
                if let (MISSES.., last) = *lock(&misses)
                    && last.elapsed() < REST
                {
                    return Err(RunError::new(
                        ErrorCode::UpstreamError,
                        "the embedder keeps failing",
                    ));
                }
                let model = timeout_at(deadline, means.model(&settings.embedding))
                    .await
                    .map_err(|_| late())??;
                let texts = vec![query.addressed.clone()];
                let embedded = means
                    .embed(
                        (&settings.embedding, &model),
                        &payer,
                        texts,
                        Urgency::Query,
                        sleep_until(deadline),
                    )
                    .await;
                match &embedded {
                    Ok(_) => lock(&misses).0 = 0,
                    Err(error)
                        if matches!(
                            error.code,
                            ErrorCode::UpstreamError | ErrorCode::UpstreamTimeout
                        ) =>
                    {
                        let mut misses = lock(&misses);
                        *misses = (misses.0.saturating_add(1), Instant::now());
                    }
                    Err(_) => {}
                }
                let vector = embedded?.swap_remove(0);
                let loaded = cached.of(model, vector.len());
                loaded.catch_up(&means, space, deadline).await?;
                if loaded.index.is_empty() {
                    return Ok(None);
                }
                let nearest = aside(move || {
                    loaded.bytes.store(loaded.index.bytes(), Ordering::Relaxed);
                    loaded.index.nearest(&vector, DEPTH)
                })
                .await?;
                let seeds = seeds(&nearest, settings.min_similarity);
                searching(&means.store, query, move |db, query| {
                    setting::rank(db, query, &seeds, 0.0)
                })
                .await
                .map(Some)
            })
        })
    }
}

/// Gives how many vectors are in the cache, and how many of those are in a graph.
#[derive(Message)]
#[rtype("Result<(usize, usize), RunError>")]
pub struct Count;

impl Handler<Count> for Vectors {
    type Result = Answer<(usize, usize)>;

    fn handle(&mut self, _: Count, _: &mut Context<Self>) -> Self::Result {
        let all: Vec<_> =
            self.cache.iter().filter_map(|(_, cached)| lock(&cached.index).clone()).collect();
        Box::pin(aside(move || {
            (
                all.iter().map(|loaded| loaded.index.len()).sum(),
                all.iter().map(|loaded| loaded.index.indexed()).sum(),
            )
        }))
    }
}

impl Handler<Evict> for Vectors {
    type Result = ();

    fn handle(&mut self, Evict { space, only }: Evict, _: &mut Context<Self>) {
        let Some(ids) = only else { return drop(self.cache.remove(&space)) };
        if let Some(loaded) = self.cache.peek(&space).and_then(|cached| lock(&cached.index).clone())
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
    /// Adds what has been stored since the last search. Once begun, that goes on past the deadline.
    async fn catch_up(
        self: &Arc<Self>,
        means: &MemoryContext,
        space: Space,
        deadline: Instant,
    ) -> Result<(), RunError> {
        let mut revision = timeout_at(deadline, self.revision.lock()).await.map_err(|_| late())?;
        loop {
            let (loaded, after) = (self.clone(), *revision);
            let load = move |db: &ghostswarm_store::Tx| {
                let mut misfits = Vec::new();
                let last = vectors::since(
                    db,
                    space,
                    &loaded.model,
                    after,
                    LOADED_AT_ONCE,
                    |id, vector| {
                        if vector.len() == loaded.dimensions {
                            loaded.index.add(id.0, vector)
                        } else {
                            misfits.push(id)
                        }
                    },
                )?;
                Ok((last, misfits))
            };
            let (Some(last), misfits) = means.store.peek(load).await? else { return Ok(()) };
            *revision = last;
            // The node serves another model under the same name.
            if !misfits.is_empty() {
                means
                    .store
                    .write(move |db| {
                        misfits.iter().try_for_each(|id| {
                            backlog::add(db, IndexTask::Embed, *id, chrono::Utc::now())
                        })
                    })
                    .await?;
                means.nudge();
            }
        }
    }
}

/// Each neighbour, scored by how far it stands out from the crowd.
fn seeds(nearest: &[(i64, f32)], min_similarity: f64) -> Vec<Seed> {
    let crowd =
        nearest.get(DEPTH - 1).map_or(-1.0, |(_, similarity)| f64::from(*similarity) - 1e-6);
    let floor = crowd.max(min_similarity * LENIENCE);
    let above = nearest
        .iter()
        .map(|(id, similarity)| (MemoryId(*id), f64::from(*similarity)))
        .take_while(|(_, similarity)| *similarity > floor);
    above
        .enumerate()
        .map(|(rank, (id, similarity))| Seed {
            id,
            reasons: vec![(rank, similarity - floor)],
            sure: similarity >= min_similarity,
        })
        .collect()
}
