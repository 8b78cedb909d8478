//! One batch of an owner's backlog of embedding or fact extraction. Both the `MemoryIndexer` and a
//! light sleep process the backlog in these batches.

use std::{future::pending, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Event, MemoryId, Owner, RunError, ports::Urgency};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{
        OwnerIdRange, backlog,
        backlog::IndexTask,
        facts, items,
        items::{Item, Stored},
        vectors,
    },
};

use crate::{
    Embedding, MemorySettings, chunks,
    context::{
        BACKGROUND, ChargeTo, MemoryContext, TaskPermit, is_caller_error, is_rejected_input,
    },
    digest::digest,
    extraction, profile,
    profile::FactChange,
    secrets,
    user_text::own_words,
};

/// Some embedding servers accept no more than this many texts in one request.
const EMBED_BATCH_SIZE: usize = 32;
const EXTRACT_BATCH_SIZE: usize = 20;
const EXTRACT_BATCH_BYTES: usize = 6000;
const MAX_WAIT: Duration = Duration::from_secs(6 * 3600);
const BUDGET_WAIT: Duration = Duration::from_secs(600);

pub fn is_enabled(task: IndexTask, settings: &MemorySettings) -> bool {
    settings.enabled
        && match task {
            IndexTask::Embed => !matches!(settings.embedding, Embedding::Off),
            IndexTask::Extract => settings.extract_after.is_some(),
        }
}

/// Returns the delay before the next try: `first`, doubled `times` times and capped at `limit`.
pub fn retry_delay(first: Duration, times: u32, limit: Duration) -> Duration {
    let delays = ExponentialBuilder::new().with_min_delay(first).with_max_delay(limit);
    // Every delay has reached its cap after 32 doublings, so later ones need not be computed.
    delays.without_max_times().build().nth(times.min(32) as usize).unwrap_or(limit)
}

pub struct IndexBatch {
    pub owner: Owner,
    pub id_range: OwnerIdRange,
    task: IndexTask,
    /// The memories to process. A batch is never empty.
    pub items: Vec<Stored>,
    tries: u32,
}

impl IndexBatch {
    /// Loads an owner's pending tasks, starting at memory `first`. Returns `None` if there are
    /// none.
    pub fn read(
        db: &Tx,
        owner: Owner,
        id_range: OwnerIdRange,
        task: IndexTask,
        first: MemoryId,
        now: DateTime<Utc>,
    ) -> store::Result<Option<Self>> {
        let limit = if task == IndexTask::Embed { EMBED_BATCH_SIZE } else { EXTRACT_BATCH_SIZE };
        let mut tasks = backlog::batch(db, id_range, task, first, now, limit)?;
        let Some(&(_, tries)) = tasks.first() else {
            return Ok(None);
        };
        // The batch is halved after each failure, so a text that always fails ends up alone in its
        // batch.
        tasks.truncate(limit.checked_shr(tries).unwrap_or(0).max(1));
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (id, _) in tasks {
            let Some(mut stored) = items::get(db, id_range, id)? else {
                continue;
            };
            if task == IndexTask::Extract {
                // An imported message may still contain quoted text, which must not be read as the
                // user's own.
                stored.item.text = secrets::mask(&own_words(&stored.item.text)).into_owned();
                bytes += stored.item.text.len();
            }
            if bytes > EXTRACT_BATCH_BYTES && !items.is_empty() {
                break;
            }
            items.push(stored);
        }
        Ok((!items.is_empty()).then_some(Self { owner, id_range, task, items, tries }))
    }

    /// Embeds the memories and stores their vectors.
    pub async fn embed(
        &self,
        context: &MemoryContext,
        charge_to: &ChargeTo,
        permit: &TaskPermit,
    ) -> Result<(), RunError> {
        let (embedding, id_range, permit) =
            (&context.settings().embedding, self.id_range, permit.clone());
        let model = context.model(embedding).await?;
        let (ids, texts): (Vec<_>, _) =
            self.items.iter().map(|stored| (stored.id, stored.item.text.clone())).unzip();
        let embedded = context
            .embed((embedding, &model), charge_to, texts, Urgency::Backlog, pending())
            .await?;
        let write = move |db: &Tx| {
            let _held = &permit;
            vectors::adopt(db, &model)?;
            ids.iter()
                .zip(&embedded)
                .try_for_each(|(id, vector)| vectors::keep(db, id_range, *id, &model, vector))
        };
        Ok(context.store.write(write).await?)
    }

    /// Extracts facts from the messages and stores them. `log` is called for each changed fact,
    /// inside the commit that changes it.
    pub async fn extract(
        &self,
        context: &MemoryContext,
        run: &Run,
        permit: &TaskPermit,
        log: impl Fn(&Tx, &FactChange) -> store::Result<()> + Send + 'static,
    ) -> Result<(), RunError> {
        let (Self { items, .. }, id_range, permit) = (self, self.id_range, permit.clone());
        let known =
            context.store.read_committed(move |db| facts::newest(db, id_range, 200)).await?;
        let known: Vec<_> = known.into_iter().map(|record| record.fact).collect();
        let messages: Vec<_> = items.iter().map(|stored| stored.id).collect();
        let keys = items.iter().map(|stored| format!("{} {}", stored.id, stored.item.time));
        let path = format!("extract/{}", hex::encode(digest(keys)));
        let (call_inputs, mut facts) = (self.call_inputs(), Vec::new());
        for (index, items) in call_inputs.iter().enumerate() {
            let path = if index == 0 { path.clone() } else { format!("{path}/{index}") };
            let prompt = extraction::prompt(items, call_inputs.len() > 1, &known);
            let reply = context.models.complete_silently(run, &path, BACKGROUND, &prompt).await?;
            match extraction::read(&reply.text, items) {
                Some(found) => facts.extend(found),
                None => run.emit(Event::Warning {
                    message: "the model's reply is not a list of facts, and is dropped".into(),
                }),
            }
        }
        let write = move |db: &Tx| {
            let _held = &permit;
            let changes = profile::store_extracted(db, id_range, &messages, &facts)?;
            changes.iter().try_for_each(|change| log(db, change))
        };
        Ok(context.store.write(write).await?)
    }

    /// Groups the messages by the model call that reads them. A message that is too long for one
    /// call is alone in its batch, and is split across several calls.
    fn call_inputs(&self) -> Vec<Vec<Stored>> {
        let [only] = &self.items[..] else {
            return vec![self.items.clone()];
        };
        let part = |text: &str| {
            let item = Item { text: text.to_owned(), ..only.item.clone() };
            vec![Stored { id: only.id, item, thread: None }]
        };
        chunks::cut(&only.item.text, EXTRACT_BATCH_BYTES).into_iter().map(part).collect()
    }

    /// Schedules the next try of a batch that failed.
    pub async fn postpone(
        &self,
        context: &MemoryContext,
        error: &RunError,
    ) -> Result<(), RunError> {
        let Self { id_range, task, tries, ref items, .. } = *self;
        let (ids, caller_error) = (items[0].id..=items[items.len() - 1].id, is_caller_error(error));
        let (ids, wait) = match task {
            // A spent budget delays all of this owner's tasks, and no other owner's.
            _ if caller_error => (*ids.start()..=id_range.last(), BUDGET_WAIT),
            // A single text may be the cause, so the smaller batches are tried at once.
            _ if is_rejected_input(error) && items.len() > 1 => (ids, Duration::ZERO),
            IndexTask::Embed if !is_rejected_input(error) => {
                (ids, retry_delay(Duration::from_millis(500), tries, BUDGET_WAIT))
            }
            // A failed call may still be billed, so these retries wait longer.
            _ => (ids, retry_delay(Duration::from_secs(5), tries, MAX_WAIT)),
        };
        let postpone = move |db: &Tx| {
            backlog::postpone(db, task, ids.clone(), Utc::now() + wait, !caller_error)
        };
        Ok(context.store.write(postpone).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_delay_doubles_up_to_its_cap() {
        let millis =
            |times| retry_delay(Duration::from_millis(500), times, BUDGET_WAIT).as_millis();
        assert_eq!(
            [0, 1, 2, 10, 11, u32::MAX].map(millis),
            [500, 1000, 2000, 512_000, 600_000, 600_000]
        );
    }
}
