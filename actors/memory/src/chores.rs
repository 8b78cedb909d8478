//! One batch of one owner's journal, as the `MemoryIndexer` or a light sleep does it.

use std::{future::pending, time::Duration};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Event, MemoryId, Owner, RunError, ports::Urgency};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{
        Space, backlog,
        backlog::IndexTask,
        facts, items,
        items::{Item, Stored},
        vectors,
    },
};

use crate::{
    Embedding, MemorySettings, extraction,
    means::{BACKGROUND, MemoryContext, Payer, Turn, is_own_fault, is_refusal},
    pieces, profile,
    profile::Absorbed,
    secrets,
    tier::digest,
    turn::own_words,
};

/// Some embedding servers take no more in a request.
const EMBEDDED_AT_ONCE: usize = 32;
const EXTRACTED_AT_ONCE: usize = 20;
const EXTRACTED_BYTES: usize = 6000;
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);
const BUDGET_WAIT: Duration = Duration::from_secs(600);

pub fn is_on(chore: IndexTask, settings: &MemorySettings) -> bool {
    settings.enabled
        && match chore {
            IndexTask::Embed => !matches!(settings.embedding, Embedding::Off),
            IndexTask::Extract => settings.extract_after.is_some(),
        }
}

pub fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(most)
}

pub struct Batch {
    pub owner: Owner,
    pub space: Space,
    chore: IndexTask,
    /// At least one.
    pub items: Vec<Stored>,
    tries: u32,
}

impl Batch {
    /// An owner's chores from `first` on.
    pub fn read(
        db: &Tx,
        owner: Owner,
        space: Space,
        chore: IndexTask,
        first: MemoryId,
        now: DateTime<Utc>,
    ) -> store::Result<Option<Self>> {
        let most = if chore == IndexTask::Embed { EMBEDDED_AT_ONCE } else { EXTRACTED_AT_ONCE };
        let mut chores = backlog::batch(db, space, chore, first, now, most)?;
        let Some(&(_, tries)) = chores.first() else { return Ok(None) };
        // Halving a batch at each failure leaves a text that cannot be done on its own.
        chores.truncate(most.checked_shr(tries).unwrap_or(0).max(1));
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (id, _) in chores {
            let Some(mut stored) = items::get(db, space, id)? else { continue };
            if chore == IndexTask::Extract {
                // An imported message may still hold what it quoted.
                stored.item.text = secrets::mask(&own_words(&stored.item.text)).into_owned();
                bytes += stored.item.text.len();
            }
            if bytes > EXTRACTED_BYTES && !items.is_empty() {
                break;
            }
            items.push(stored);
        }
        Ok((!items.is_empty()).then_some(Self { owner, space, chore, items, tries }))
    }

    pub async fn embed(
        &self,
        means: &MemoryContext,
        payer: &Payer,
        turn: &Turn,
    ) -> Result<(), RunError> {
        let (embedding, space, turn) = (&means.settings().embedding, self.space, turn.clone());
        let model = means.model(embedding).await?;
        let (ids, texts): (Vec<_>, _) =
            self.items.iter().map(|stored| (stored.id, stored.item.text.clone())).unzip();
        let embedded =
            means.embed((embedding, &model), payer, texts, Urgency::Backlog, pending()).await?;
        let keep = move |db: &Tx| {
            let _held = &turn;
            vectors::adopt(db, &model)?;
            ids.iter()
                .zip(&embedded)
                .try_for_each(|(id, vector)| vectors::keep(db, space, *id, &model, vector))
        };
        Ok(means.store.write(keep).await?)
    }

    /// `log` is called for each change, in the commit that makes it.
    pub async fn extract(
        &self,
        means: &MemoryContext,
        run: &Run,
        turn: &Turn,
        log: impl Fn(&Tx, &Absorbed) -> store::Result<()> + Send + 'static,
    ) -> Result<(), RunError> {
        let (Self { items, .. }, space, turn) = (self, self.space, turn.clone());
        let known = means.store.peek(move |db| facts::newest(db, space, 200)).await?;
        let known: Vec<_> = known.into_iter().map(|record| record.fact).collect();
        let messages: Vec<_> = items.iter().map(|stored| stored.id).collect();
        let said = items.iter().map(|stored| format!("{} {}", stored.id, stored.item.time));
        let path = format!("extract/{}", hex::encode(&digest(said)));
        let (readings, mut facts) = (self.readings(), Vec::new());
        for (index, items) in readings.iter().enumerate() {
            let path = if index == 0 { path.clone() } else { format!("{path}/{index}") };
            let prompt = extraction::prompt(items, readings.len() > 1, &known);
            let reply = means.models.complete_aside(run, &path, BACKGROUND, &prompt).await?;
            match extraction::read(&reply.text, items) {
                Some(found) => facts.extend(found),
                None => run.emit(Event::Warning {
                    message: "the model's reply is not a list of facts, and is dropped".into(),
                }),
            }
        }
        let keep = move |db: &Tx| {
            let _held = &turn;
            let changes = profile::absorb(db, space, &messages, &facts)?;
            changes.iter().try_for_each(|change| log(db, change))
        };
        Ok(means.store.write(keep).await?)
    }

    /// The messages of each call of an extraction. A message that is too long for one call is alone
    /// in its batch, and is read in parts.
    fn readings(&self) -> Vec<Vec<Stored>> {
        let [only] = &self.items[..] else { return vec![self.items.clone()] };
        let part = |text: &str| {
            let item = Item { text: text.to_owned(), ..only.item.clone() };
            vec![Stored { id: only.id, item, thread: None }]
        };
        pieces::cut(&only.item.text, EXTRACTED_BYTES).into_iter().map(part).collect()
    }

    /// Sets when it is tried again after a failure.
    pub async fn put_off(&self, means: &MemoryContext, error: &RunError) -> Result<(), RunError> {
        let Self { space, chore, tries, ref items, .. } = *self;
        let (ids, own_fault) = (items[0].id..=items[items.len() - 1].id, is_own_fault(error));
        let (ids, wait) = match chore {
            // A spent budget holds up all of one owner's chores, and nobody else's.
            _ if own_fault => (*ids.start()..=space.last(), BUDGET_WAIT),
            // One text may be to blame, so the halves are tried at once.
            _ if is_refusal(error) && items.len() > 1 => (ids, Duration::ZERO),
            IndexTask::Embed if !is_refusal(error) => {
                (ids, doubled(Duration::from_millis(500), tries, BUDGET_WAIT))
            }
            // A call that fails may still be paid for.
            _ => (ids, doubled(Duration::from_secs(5), tries, LONGEST_WAIT)),
        };
        let put_off =
            move |db: &Tx| backlog::put_off(db, chore, ids.clone(), Utc::now() + wait, !own_fault);
        Ok(means.store.write(put_off).await?)
    }
}
