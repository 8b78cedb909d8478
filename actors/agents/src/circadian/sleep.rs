//! Runs one sleep of one owner: takes its share of the day's tokens, works through the stages, and
//! stops or waits when a request arrives.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use actix::ArbiterHandle;
use chrono::{NaiveDate, NaiveTime, TimeDelta};
use ghostswarm_protocol::{
    ErrorCode, Output, RunError, Sleep, SleepOutput, SleepStop, Tokens, lock,
};
use ghostswarm_runs::run::{Run, RunGuard};
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, consolidation_state, trials},
    sleeps,
};
use strum::VariantArray;
use tokio::time::timeout;

use super::{context::SleepContext, lessons, practice, skill_creation, state::CycleState, trial};
use crate::services::Services;

/// A smaller share would pay for no useful work, so with many owners some wait for another day.
const MIN_SHARE: Tokens = 20_000;
/// A requested sleep continues once no request has started a run for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(2);
const COOLDOWN_AFTER_FAILURE: TimeDelta = TimeDelta::hours(1);

/// The stages of a sleep, in the order in which they run.
#[derive(Clone, Copy, PartialEq, VariantArray)]
enum Stage {
    Light,
    Dream,
    Practice,
    Reflect,
    Graduate,
    /// Trials come last, since they cost the most.
    Trials,
}

/// Keeps a flag set for as long as a step runs, even if the step is dropped.
struct WorkingGuard<'a>(&'a AtomicBool);

impl<'a> WorkingGuard<'a> {
    fn begin(flag: &'a AtomicBool) -> Self {
        flag.store(true, Ordering::SeqCst);
        Self(flag)
    }
}

impl Drop for WorkingGuard<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

impl CycleState {
    pub fn launch(self: &Arc<Self>, guard: RunGuard, sleep: Sleep, arbiter: &ArbiterHandle) {
        let cycle = self.clone();
        let work = async move || {
            let run = guard.run().clone();
            // Start the cooldown now and lift it on success, so that a failure cannot start one
            // sleep after another.
            lock(&cycle.cooldowns)
                .insert(run.owner().clone(), cycle.now() + COOLDOWN_AFTER_FAILURE);
            guard.drive(async |run| cycle.sleep(run, &sleep).await).await;
        };
        arbiter.spawn_fn(|| drop(actix::spawn(work())));
    }

    async fn sleep(&self, run: &Run, sleep: &Sleep) -> Result<Output, RunError> {
        let (Services { store, memory, .. }, owner) = (&self.services, run.owner().clone());
        run.report(&Output::Sleep(SleepOutput::default()));
        let _lock = self.sleep_lock.lock().await;
        let id_range = if sleep.asked && sleep.self_play {
            Some(store.write(move |db| OwnerIdRange::find_or_make(db, &owner)).await?)
        } else {
            store.read(move |db| OwnerIdRange::find(db, &owner)).await?
        };
        let mut steps = 0;
        let ended = match id_range {
            Some(id_range) => {
                run.with_deadline(Box::pin(self.work(run, sleep, id_range, &mut steps))).await
            }
            None => Ok(SleepStop::Rested),
        };
        let ended = ended.or_else(|error| {
            if error.code == ErrorCode::BudgetExceeded { Ok(SleepStop::Budget) } else { Err(error) }
        });
        match ended {
            Ok(SleepStop::Budget) if !sleep.asked => {
                let tomorrow =
                    (self.now() + TimeDelta::days(1)).date_naive().and_time(NaiveTime::MIN);
                lock(&self.cooldowns).insert(run.owner().clone(), tomorrow.and_utc());
            }
            // This sleep could do nothing with the owner's new data, so keep the cooldown.
            Ok(SleepStop::Rested) if steps == 0 && !sleep.asked => {}
            Ok(_) => drop(lock(&self.cooldowns).remove(run.owner())),
            Err(_) => {}
        }
        let id = run.id().clone();
        let changed = store.read(move |db| sleeps::counts(db, &id)).await?;
        id_range.into_iter().for_each(|id_range| memory.refresh(id_range));
        let output =
            Output::Sleep(SleepOutput { stop_reason: ended.as_ref().ok().copied(), changed });
        ended.inspect_err(|_| run.report(&output)).map(|_| output)
    }

    async fn work(
        &self,
        run: &Run,
        sleep: &Sleep,
        id_range: OwnerIdRange,
        steps: &mut u32,
    ) -> Result<SleepStop, RunError> {
        if sleep.waits_for_caller {
            self.until_quiet().await?;
        }
        let mut last_activity = self.last_activity.subscribe();
        let day = self.take_share(run, sleep, id_range).await?;
        let mut stages = Stage::VARIANTS.iter().copied().peekable();
        while let Some(&stage) = stages.peek() {
            let context = SleepContext { run, services: &self.services, id_range, now: self.now() };
            let is_allowed =
                self.is_idle() && (stage == Stage::Light || self.settings().may_dream(context.now));
            if context.now.date_naive() != day || !(sleep.asked || is_allowed) {
                return Ok(SleepStop::Woken);
            }
            let working = WorkingGuard::begin(&self.working);
            let step = tokio::select! {
                biased;
                _ = last_activity.changed() => None,
                more = Box::pin(self.step(context, sleep, stage)) => Some(more?),
            };
            drop(working);
            match step {
                Some(true) => *steps += 1,
                Some(false) => drop(stages.next()),
                None if sleep.asked => {
                    self.until_quiet().await?;
                    last_activity.mark_unchanged();
                }
                None => return Ok(SleepStop::Woken),
            }
        }
        Ok(SleepStop::Rested)
    }

    /// Runs one step of a stage. Returns false if the stage has nothing left to do.
    async fn step(
        &self,
        context: SleepContext<'_>,
        sleep: &Sleep,
        stage: Stage,
    ) -> Result<bool, RunError> {
        let SleepContext { run, services, now, .. } = context;
        match stage {
            Stage::Light => services.memory.light_sleep_once(run).await,
            Stage::Dream if sleep.dream => services.memory.dream_once(run, now).await,
            Stage::Practice if sleep.self_play => {
                practice::run_step(context, &self.settings().topics).await
            }
            Stage::Reflect => lessons::reflect(context).await,
            Stage::Graduate if sleep.dream => skill_creation::run_step(run, services, now).await,
            Stage::Trials => trial::run_step(context).await,
            _ => Ok(false),
        }
    }

    /// Sets the run's budget to an even share of the day's remaining tokens, and returns the day.
    /// Also schedules self-play if the sleep was requested or the owner has new memories.
    async fn take_share(
        &self,
        run: &Run,
        sleep: &Sleep,
        id_range: OwnerIdRange,
    ) -> Result<NaiveDate, RunError> {
        let (Services { store, .. }, id, now) = (&self.services, run.id().clone(), self.now());
        let wanted = id.clone();
        if let Some(day) = store.read(move |db| sleeps::day(db, &wanted)).await? {
            return Ok(day);
        }
        let (settings, today) = (self.settings(), now.date_naive());
        let others =
            self.eligible_owners().await?.iter().filter(|owner| *owner != run.owner()).count()
                as u64;
        let may_dream = settings.may_dream(now);
        let Sleep { asked, self_play, topic, .. } = sleep.clone();
        let write = move |db: &Tx| {
            asked.then(|| trials::reopen_trials(db, id_range)).transpose()?;
            // Only new memories earn self-play. Memories that have merely aged do not.
            let has_new_memories =
                may_dream && !consolidation_state::unreviewed(db, id_range, 1)?.is_empty();
            (self_play && (asked || has_new_memories))
                .then(|| practice::plan(db, id_range, topic.clone()))
                .transpose()?;
            let left = settings.daily_tokens.saturating_sub(sleeps::spent(db, today, true)?);
            sleeps::allow(db, &id, today, left.min(MIN_SHARE.max(left / (others + 1))))
        };
        run.set_budget(store.write(write).await?);
        Ok(today)
    }

    /// Waits until no request has arrived for `QUIET_PERIOD` and no model call is in flight.
    async fn until_quiet(&self) -> Result<(), RunError> {
        let mut last_activity = self.last_activity.subscribe();
        while timeout(QUIET_PERIOD, last_activity.changed()).await.is_ok()
            || self.runs()?.counts().await?.calls_in_flight > 0
        {}
        Ok(())
    }
}
