//! The `Journal` actor. It works off what awaits embedding and fact extraction, one batch of one
//! owner at a time, with owners taking turns.
//!
//! A chore leaves the store only in the commit that holds its result, so a crash loses none. A
//! panic fails one batch.

use std::{future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{Actor, Addr, AsyncContext, Context, fut::wrap_future};
use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use rusqlite::Connection;
use tokio::{sync::watch, time::timeout};

use super::{
    Embedding, extraction,
    means::{Means, Payer},
    profile::{Absorb, Profile},
    tier::{ask, died},
};
use crate::{
    llm::{PoolName, Route},
    ports::Urgency,
    protocol::{ErrorCode, Event, MemoryId, Owner, RunError},
    store::memory::{
        Space,
        backlog::{self, Chore},
        facts,
        items::{self, Stored},
        vectors,
    },
};

/// Some embedding servers take no more in a request.
const EMBEDDED_AT_ONCE: usize = 32;
const EXTRACTED_AT_ONCE: usize = 20;
const EXTRACTED_BYTES: usize = 6000;
/// Commands with a runtime of their own add chores, and tell nobody.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);
/// A node that refuses more texts in a row is at fault itself.
const MOST_REFUSED: u32 = 8;
const BUDGET_WAIT: Duration = Duration::from_secs(600);
/// After so many failures in a row, nobody should wait for the embedder.
const STALLED_AFTER: u32 = 3;

pub struct Journal {
    pub means: Arc<Means>,
    pub profile: Addr<Profile>,
    /// Touched after each batch of embedding. True while the embedder keeps failing.
    pub stalled: watch::Sender<bool>,
}

impl Actor for Journal {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for chore in [Chore::Embed, Chore::Extract] {
            let stalled = (chore == Chore::Embed).then(|| self.stalled.clone());
            let lane = Lane {
                means: self.means.clone(),
                profile: self.profile.clone(),
                chore,
                stalled,
                cursor: MemoryId(0),
                adopted: false,
                refused: 0,
            };
            ctx.spawn(wrap_future(lane.work()));
        }
    }
}

struct Lane {
    means: Arc<Means>,
    profile: Addr<Profile>,
    chore: Chore,
    stalled: Option<watch::Sender<bool>>,
    cursor: MemoryId,
    /// The stored vectors have been checked against today's embedder.
    adopted: bool,
    /// How many texts in a row a node has refused one by one.
    refused: u32,
}

struct Batch {
    owner: Owner,
    space: Space,
    items: Vec<Stored>,
    tries: u32,
}

enum Next {
    Batch(Batch),
    Wait(Duration),
}

impl Lane {
    async fn work(mut self) {
        let (mut nudged, mut configured, mut failures) =
            (self.means.nudged.subscribe(), self.means.configured.subscribe(), 0_u32);
        loop {
            nudged.mark_unchanged();
            let turn =
                AssertUnwindSafe(self.turn()).catch_unwind().await.unwrap_or_else(|_| Err(died()));
            let resting = turn.is_err();
            let pause = match turn {
                Ok(Some(idle)) => idle,
                Ok(None) => {
                    failures = 0;
                    Duration::ZERO
                }
                Err(error) => {
                    tracing::debug!(chore = ?self.chore, "{error}");
                    failures = failures.saturating_add(1);
                    doubled(Duration::from_millis(500), failures - 1, LONGEST_REST)
                }
            };

            self.stalled.iter().for_each(|stalled| {
                stalled.send_modify(|stalled| *stalled = resting && failures >= STALLED_AFTER)
            });
            tokio::select! {
                biased;
                _ = configured.changed() => (self.adopted, failures) = (false, 0),
                _ = timeout(pause, async { if resting { pending().await } else { nudged.changed().await } }) => {}
            }
        }
    }

    /// Does one batch, or says how long there is nothing to do.
    async fn turn(&mut self) -> Result<Option<Duration>, RunError> {
        let (settings, store, chore, cursor) =
            (self.means.settings(), &self.means.store, self.chore, self.cursor);
        let on = match chore {
            Chore::Embed => !matches!(settings.embedding, Embedding::Off),
            Chore::Extract => settings.extract_after.is_some(),
        };
        if !settings.enabled || !on {
            return Ok(Some(LOOK_EVERY));
        }
        if chore == Chore::Embed && !self.adopted {
            if store.read(vectors::any_at_all).await? {
                let model = self.means.model(&settings.embedding).await?;
                store.write(move |db| vectors::adopt(db, &model)).await?;
            }
            self.adopted = true;
        }
        let batch = match store.peek(move |db| next(db, chore, cursor, Utc::now())).await? {
            Next::Batch(batch) => batch,
            Next::Wait(pause) => return Ok(Some(pause)),
        };
        self.cursor = batch.space.last();
        let done = match chore {
            Chore::Embed => self.embed(&batch, &settings.embedding).await,
            Chore::Extract => self.extract(&batch).await,
        };
        let Err(error) = done else {
            self.refused = 0;
            return Ok(None);
        };

        let ids = batch.items[0].id..=batch.items[batch.items.len() - 1].id;
        // One text may be to blame, so the halves are tried at once.
        let is_refusal =
            matches!(error.code, ErrorCode::InvalidRequest | ErrorCode::ContextLengthExceeded);
        if is_refusal && batch.items.len() > 1 {
            store
                .write(move |db| backlog::put_off(db, chore, ids.clone(), Utc::now(), true))
                .await?;
            return Ok(Some(Duration::ZERO));
        }
        // A spent budget holds up all of one owner's chores, and nobody else's.
        let own_fault = matches!(
            error.code,
            ErrorCode::BudgetExceeded | ErrorCode::NoPrice | ErrorCode::Cancelled
        );
        let (ids, wait) = match chore {
            _ if own_fault => (*ids.start()..=batch.space.last(), BUDGET_WAIT),
            _ if is_refusal => (ids, doubled(Duration::from_secs(5), batch.tries, LONGEST_WAIT)),
            Chore::Embed => (ids, doubled(Duration::from_millis(500), batch.tries, BUDGET_WAIT)),
            // A call that fails may still be paid for.
            Chore::Extract => (ids, doubled(Duration::from_secs(5), batch.tries, LONGEST_WAIT)),
        };
        store
            .write(move |db| {
                backlog::put_off(db, chore, ids.clone(), Utc::now() + wait, !own_fault)
            })
            .await?;
        self.refused = self.refused.saturating_add(is_refusal.into());
        if own_fault || (is_refusal && self.refused <= MOST_REFUSED) {
            Ok(None)
        } else {
            Err(error)
        }
    }

    async fn embed(
        &self,
        Batch { owner, space, items, .. }: &Batch,
        embedding: &Embedding,
    ) -> Result<(), RunError> {
        let (model, space) = (self.means.model(embedding).await?, *space);
        let (ids, texts): (Vec<_>, _) =
            items.iter().map(|stored| (stored.id, stored.item.text.clone())).unzip();
        let embedded = self
            .means
            .embed(
                (embedding, &model),
                &Payer::Owner(owner.clone()),
                texts,
                Urgency::Backlog,
                pending(),
            )
            .await?;
        let keep = move |db: &Connection| {
            vectors::adopt(db, &model)?;
            ids.iter()
                .zip(&embedded)
                .try_for_each(|(id, vector)| vectors::keep(db, space, *id, &model, vector))
        };
        Ok(self.means.store.write(keep).await?)
    }

    async fn extract(&self, Batch { owner, space, items, .. }: &Batch) -> Result<(), RunError> {
        let (means, space) = (&self.means, *space);
        let known = means.store.peek(move |db| facts::newest(db, space, 200)).await?;
        let prompt = extraction::prompt(
            items,
            &known.into_iter().map(|record| record.fact).collect::<Vec<_>>(),
        );
        let work = async |run: &_| {
            let reply = means
                .models
                .think_aside(
                    run,
                    "extract",
                    Route { pool: PoolName::Background, node: None },
                    &prompt,
                )
                .await?;
            let facts = extraction::read(&reply.text, items).unwrap_or_else(|| {
                run.emit(Event::Warning {
                    message: "the model's reply is not a list of facts, and is dropped".into(),
                });
                Vec::new()
            });
            ask(
                &self.profile,
                Absorb { space, messages: items.iter().map(|stored| stored.id).collect(), facts },
            )
            .await
        };
        means.in_run(owner, "Extracting facts", work).await?;
        means.nudge();
        Ok(())
    }
}

fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(most)
}

fn next(
    db: &Connection,
    chore: Chore,
    mut cursor: MemoryId,
    now: DateTime<Utc>,
) -> rusqlite::Result<Next> {
    let mut skipped = Vec::new();
    while let Some(first) =
        backlog::next_due(db, chore, cursor, now)?.filter(|first| !skipped.contains(first))
    {
        let Some((owner, space)) = Space::holding(db, first)? else {
            // Its owner is being forgotten.
            skipped.push(first);
            cursor = MemoryId(first.0 | i64::from(u32::MAX));
            continue;
        };
        let most = if chore == Chore::Embed { EMBEDDED_AT_ONCE } else { EXTRACTED_AT_ONCE };
        let mut chores = backlog::batch(db, space, chore, first, now, most)?;
        // Halving a batch at each failure leaves a text that cannot be done on its own.
        let tries = chores[0].1;
        chores.truncate(most.checked_shr(tries).unwrap_or(0).max(1));
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (id, _) in chores {
            let Some(stored) = items::get(db, space, id)? else { continue };
            bytes += stored.item.text.len().min(extraction::LONGEST_MESSAGE);
            if chore == Chore::Extract && bytes > EXTRACTED_BYTES {
                break;
            }
            items.push(stored);
        }
        return Ok(Next::Batch(Batch { owner, space, items, tries }));
    }
    let wait = backlog::earliest(db, chore)?
        .map(|due| (due - now).to_std().unwrap_or(Duration::from_secs(1)));
    Ok(Next::Wait(wait.map_or(LOOK_EVERY, |wait| wait.min(LOOK_EVERY))))
}
