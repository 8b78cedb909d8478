//! One sleep of one owner: its share of the day's tokens, its pieces, and being woken.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use actix::ArbiterHandle;
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use ghostswarm_protocol::{
    ErrorCode, Output, RunError, Sleep, SleepOutput, SleepStop, Tokens, lock,
};
use ghostswarm_runs::run::{Run, RunGuard};
use ghostswarm_store::{
    Tx,
    memory::{Space, standings, trials},
    sleeps,
};
use tokio::time::timeout;

use super::{Cycle, graduation, lessons, practice, trial};
use crate::services::Services;

/// A smaller share would buy nobody anything, so with many owners some wait for another day.
const LEAST_SHARE: Tokens = 20_000;
/// How long the foreground must be still before a sleep that was asked for goes on.
const LULL: Duration = Duration::from_secs(2);
const REST_AFTER_FAILURE: TimeDelta = TimeDelta::hours(1);

/// What a piece works with.
#[derive(Clone, Copy)]
pub(super) struct SleepContext<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    pub space: Space,
    pub now: DateTime<Utc>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Light,
    Dream,
    Practice,
    Reflect,
    Graduate,
    /// Last, since it costs the most.
    Trials,
}

const STAGES: [Stage; 6] =
    [Stage::Light, Stage::Dream, Stage::Practice, Stage::Reflect, Stage::Graduate, Stage::Trials];

struct Working<'a>(&'a AtomicBool);

impl<'a> Working<'a> {
    fn begin(flag: &'a AtomicBool) -> Self {
        flag.store(true, Ordering::SeqCst);
        Self(flag)
    }
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

impl Cycle {
    pub(crate) fn launch(&self, ticket: RunGuard, sleep: Sleep, arbiter: &ArbiterHandle) {
        let cycle = self.clone();
        let work = async move || {
            let run = ticket.run().clone();
            // Until it is known to have gone well, so that no failure can start sleep after sleep.
            lock(&cycle.0.resting).insert(run.owner().clone(), cycle.now() + REST_AFTER_FAILURE);
            ticket.drive(async |run| cycle.sleep(run, &sleep).await).await;
        };
        arbiter.spawn_fn(|| drop(actix::spawn(work())));
    }

    async fn sleep(&self, run: &Run, sleep: &Sleep) -> Result<Output, RunError> {
        let (Services { store, memory, .. }, owner) = (&self.0.services, run.owner().clone());
        run.report(&Output::Sleep(SleepOutput::default()));
        let _turn = self.0.turn.lock().await;
        let space = if sleep.asked && sleep.self_play {
            Some(store.write(move |db| Space::find_or_make(db, &owner)).await?)
        } else {
            store.read(move |db| Space::find(db, &owner)).await?
        };
        let mut pieces = 0;
        let ended = match space {
            Some(space) => run.in_time(Box::pin(self.work(run, sleep, space, &mut pieces))).await,
            None => Ok(SleepStop::Rested),
        };
        let ended = ended.or_else(|error| {
            if error.code == ErrorCode::BudgetExceeded { Ok(SleepStop::Budget) } else { Err(error) }
        });
        match ended {
            Ok(SleepStop::Budget) if !sleep.asked => {
                let tomorrow =
                    (self.now() + TimeDelta::days(1)).date_naive().and_time(NaiveTime::MIN);
                lock(&self.0.resting).insert(run.owner().clone(), tomorrow.and_utc());
            }
            // News on which nothing could be done is not looked at again at once.
            Ok(SleepStop::Rested) if pieces == 0 && !sleep.asked => {}
            Ok(_) => drop(lock(&self.0.resting).remove(run.owner())),
            Err(_) => {}
        }
        let id = run.id().clone();
        let changed = store.read(move |db| sleeps::counts(db, &id)).await?;
        space.into_iter().for_each(|space| memory.refresh(space));
        let output =
            Output::Sleep(SleepOutput { stop_reason: ended.as_ref().ok().copied(), changed });
        ended.inspect_err(|_| run.report(&output)).map(|_| output)
    }

    async fn work(
        &self,
        run: &Run,
        sleep: &Sleep,
        space: Space,
        pieces: &mut u32,
    ) -> Result<SleepStop, RunError> {
        if sleep.patient {
            self.until_lull().await?;
        }
        let mut stirred = self.0.stirred.subscribe();
        let day = self.take_share(run, sleep, space).await?;
        let mut stages = STAGES.into_iter().peekable();
        while let Some(&stage) = stages.peek() {
            let night = SleepContext { run, services: &self.0.services, space, now: self.now() };
            let is_allowed =
                self.is_idle() && (stage == Stage::Light || self.settings().may_dream(night.now));
            if night.now.date_naive() != day || !(sleep.asked || is_allowed) {
                return Ok(SleepStop::Woken);
            }
            let working = Working::begin(&self.0.working);
            let piece = tokio::select! {
                biased;
                _ = stirred.changed() => None,
                more = Box::pin(self.piece(night, sleep, stage)) => Some(more?),
            };
            drop(working);
            match piece {
                Some(true) => *pieces += 1,
                Some(false) => drop(stages.next()),
                None if sleep.asked => {
                    self.until_lull().await?;
                    stirred.mark_unchanged();
                }
                None => return Ok(SleepStop::Woken),
            }
        }
        Ok(SleepStop::Rested)
    }

    /// False if the stage had nothing left to do.
    async fn piece(
        &self,
        night: SleepContext<'_>,
        sleep: &Sleep,
        stage: Stage,
    ) -> Result<bool, RunError> {
        let SleepContext { run, services, now, .. } = night;
        match stage {
            Stage::Light => services.memory.drain_once(run).await,
            Stage::Dream if sleep.dream => services.memory.dream_once(run, now).await,
            Stage::Practice if sleep.self_play => {
                practice::once(night, &self.settings().topics).await
            }
            Stage::Reflect => lessons::reflect(night).await,
            Stage::Graduate if sleep.dream => graduation::once(run, services, now).await,
            Stage::Trials => trial::once(night).await,
            _ => Ok(false),
        }
    }

    /// Sets the run's budget to an even share of what is left of the day's, and gives the day.
    /// News, or the asking, also earns some practice.
    async fn take_share(
        &self,
        run: &Run,
        sleep: &Sleep,
        space: Space,
    ) -> Result<NaiveDate, RunError> {
        let (Services { store, .. }, id, now) = (&self.0.services, run.id().clone(), self.now());
        let wanted = id.clone();
        if let Some(day) = store.read(move |db| sleeps::day(db, &wanted)).await? {
            return Ok(day);
        }
        let (settings, today) = (self.settings(), now.date_naive());
        let others =
            self.contenders().await?.iter().filter(|owner| *owner != run.owner()).count() as u64;
        let may_dream = settings.may_dream(now);
        let Sleep { asked, self_play, topic, .. } = sleep.clone();
        let write = move |db: &Tx| {
            asked.then(|| trials::reopen_trials(db, space)).transpose()?;
            // Memories that have only grown old are no news.
            let has_news = may_dream && !standings::unsifted(db, space, 1)?.is_empty();
            (self_play && (asked || has_news))
                .then(|| practice::plan(db, space, topic.clone()))
                .transpose()?;
            let left = settings.daily_tokens.saturating_sub(sleeps::spent(db, today, true)?);
            sleeps::allow(db, &id, today, left.min(LEAST_SHARE.max(left / (others + 1))))
        };
        run.set_budget(store.write(write).await?);
        Ok(today)
    }

    async fn until_lull(&self) -> Result<(), RunError> {
        let mut stirred = self.0.stirred.subscribe();
        while timeout(LULL, stirred.changed()).await.is_ok()
            || self.runs()?.counts().await?.calls_in_flight > 0
        {}
        Ok(())
    }
}
