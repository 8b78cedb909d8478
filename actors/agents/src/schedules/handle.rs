//! Making, changing and deleting schedules.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use chrono::{TimeDelta, Utc};
use ghostswarm_protocol::{Budget, Owner, Routine, RunError, RunId, Schedule, lock};
use ghostswarm_runs::run::{Run, Runs, SubmitOptions};
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, runs, runs::Scope, schedules, schedules::Stored, slack};
use tokio::sync::Notify;

use super::{scheduler::Scheduler, timetable};

const LARGEST_ROUTINE: usize = 1_000_000;
const PAUSED_BY_HAND: &str = "it was paused on request";
/// An agent cannot be talked into more than this.
const AGENTS_SHORTEST_GAP: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Debug, Default)]
pub struct ScheduleSettings {
    pub per_owner: usize,
    /// The names of the keys that are in force, each with whether it may use memory.
    pub keys: HashMap<Arc<str>, bool>,
}

#[derive(Clone)]
pub struct Schedules(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub store: Store,
    pub runs: Runs,
    pub settings: Mutex<ScheduleSettings>,
    /// Held from reading a schedule to writing it.
    pub turn: tokio::sync::Mutex<()>,
    /// Tells the `Scheduler` to look again.
    pub changed: Notify,
}

impl Schedules {
    pub(crate) fn new(store: Store, runs: Runs, settings: ScheduleSettings) -> Self {
        let (turn, changed) = Default::default();
        Self(Arc::new(Shared { store, runs, settings: settings.into(), turn, changed }))
    }

    /// Starts the scheduler. Only a server calls this, so only a server's schedules fire.
    pub(crate) fn start_firing(&self) {
        Scheduler::launch(self.clone());
    }

    pub(crate) fn configure(&self, settings: ScheduleSettings) {
        *lock(&self.0.settings) = settings;
    }

    pub async fn create(
        &self,
        owner: &Owner,
        routine: Routine,
        paused: bool,
    ) -> Result<Schedule, RunError> {
        let now = Utc::now();
        let new = Stored {
            id: ghostswarm_protocol::fresh_id("sch"),
            owner: owner.clone(),
            created_at: now,
            revision: 0,
            next_at: Some(timetable::first(&routine, now)?),
            pause_reason: paused.then(|| PAUSED_BY_HAND.into()),
            failures: 0,
            last_run: None,
            running: false,
            last_result: None,
            routine,
        };
        self.commit(new, true, schedules::insert).await
    }

    /// The same for an agent, which may not start a rapid one. What is asked for in Slack reports
    /// there.
    pub(crate) async fn create_for_agent(
        &self,
        chat: &Run,
        mut routine: Routine,
    ) -> Result<Schedule, RunError> {
        let gap = timetable::shortest_gap(&routine, timetable::first(&routine, Utc::now())?);
        if gap.is_some_and(|gap| gap < AGENTS_SHORTEST_GAP) {
            let minutes = AGENTS_SHORTEST_GAP.num_minutes();
            return Err(RunError::invalid(
                "every",
                format!(
                    "your schedules may fire every {minutes} minutes at most; the user can make a faster one at /api/schedules"
                ),
            ));
        }
        let id = chat.id().clone();
        if let Some(address) = self.0.store.read(move |db| slack::address(db, &id)).await? {
            routine.given.insert("webhook".into(), address.clone().into());
            routine.webhook = Some(address);
        }
        self.create(chat.owner(), routine, false).await
    }

    /// The budget that a run was given.
    pub(crate) async fn budget_of(&self, run: &RunId) -> Result<Budget, RunError> {
        let run = run.clone();
        let run = self.0.store.read(move |db| runs::get(db, &Scope::default(), &run)).await?;
        Ok(run.map(|run| run.budget).unwrap_or_default())
    }

    /// A new timetable, or the end of a pause, counts from now: nothing is caught up on.
    pub async fn change(
        &self,
        owner: &Owner,
        id: &str,
        routine: Option<Routine>,
        paused: Option<bool>,
    ) -> Result<Schedule, RunError> {
        let _turn = self.0.turn.lock().await;
        let (mut schedule, now) = (self.stored(owner, id).await?, Utc::now());
        let had_finished = schedule.next_at.is_none();
        if let Some(new) = routine {
            if (&new.when, &new.timezone) != (&schedule.routine.when, &schedule.routine.timezone) {
                schedule.next_at = Some(timetable::first(&new, now)?);
            }
            schedule.routine = new;
        }
        match paused {
            Some(true) => drop(schedule.pause_reason.get_or_insert_with(|| PAUSED_BY_HAND.into())),
            Some(false) if schedule.pause_reason.take().is_some() => {
                let missed = schedule.next_at.filter(|due| *due <= now);
                schedule.next_at = missed
                    .and_then(|due| timetable::following(&schedule.routine, due, now))
                    .or(schedule.next_at);
                schedule.failures = 0;
            }
            _ => {}
        }
        let is_revived = had_finished && schedule.next_at.is_some();
        self.commit(schedule, is_revived, schedules::save).await
    }

    /// A run that it has started goes on.
    pub async fn delete(&self, owner: &Owner, id: &str) -> Result<(), RunError> {
        let (_turn, owner, doomed) = (self.0.turn.lock().await, owner.clone(), id.to_owned());
        let deleted = self.0.store.write(move |db| schedules::delete(db, &owner, &doomed)).await?;
        deleted.then_some(()).ok_or_else(|| RunError::not_found("schedule", id))
    }

    /// Fires it once, paused or not, and leaves its timetable alone.
    pub async fn run_now(
        &self,
        owner: &Owner,
        id: &str,
        terms: SubmitOptions,
    ) -> Result<RunId, RunError> {
        let _turn = self.0.turn.lock().await;
        self.book_ends().await?;
        let schedule = self.stored(owner, id).await?;
        if let Some(earlier) = self.0.runs.repeat(owner, terms.idempotency.as_ref()).await? {
            return Ok(earlier.id);
        }
        if let Some(run) = schedule.last_run.as_ref().filter(|_| schedule.running) {
            return Err(RunError::conflict(format!(
                "its last firing, run {run}, has not ended; wait for it, or cancel it"
            )));
        }
        let started = self.start(schedule, Utc::now(), terms).await;
        self.0.changed.notify_one();
        started
    }

    pub async fn owner_of(&self, id: &str) -> Result<Option<Owner>, RunError> {
        Ok(self.read(id).await?.map(|schedule| schedule.owner))
    }

    /// It shows the end of every firing that has ended.
    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Schedule, RunError> {
        let _turn = self.0.turn.lock().await;
        self.book_ends().await?;
        Ok(self.stored(owner, id).await?.view())
    }

    /// Newest first.
    pub async fn list(
        &self,
        scope: Scope,
        before: Option<String>,
        limit: u32,
    ) -> Result<Vec<Schedule>, RunError> {
        Ok(self
            .0
            .store
            .read(move |db| schedules::list(db, &scope, before.as_deref(), limit))
            .await?)
    }

    async fn read(&self, id: &str) -> Result<Option<Stored>, RunError> {
        let id = id.to_owned();
        Ok(self.0.store.read(move |db| schedules::get(db, &id)).await?)
    }

    async fn stored(&self, owner: &Owner, id: &str) -> Result<Stored, RunError> {
        self.read(id)
            .await?
            .filter(|schedule| schedule.owner == *owner)
            .ok_or_else(|| RunError::not_found("schedule", id))
    }

    /// One that `counts` is one more against its owner's limit.
    async fn commit(
        &self,
        schedule: Stored,
        counts: bool,
        write: fn(&Tx, &Stored) -> store::Result<()>,
    ) -> Result<Schedule, RunError> {
        if ghostswarm_protocol::to_json(&schedule.routine.given).len() > LARGEST_ROUTINE {
            return Err(RunError::invalid(
                "files",
                format!(
                    "a schedule may have at most {LARGEST_ROUTINE} bytes; keep large files in the workspace"
                ),
            ));
        }
        let (most, view, this) = (lock(&self.0.settings).per_owner, schedule.view(), self.clone());
        let write = move |db: &Tx| {
            if counts && schedules::unfinished(db, &schedule.owner, &schedule.id)? >= most {
                return Ok(Err(RunError::invalid(
                    "user",
                    format!(
                        "an owner may have {most} schedules (`schedules.per_owner`); delete one first"
                    ),
                )));
            }
            // From here, since the caller may hang up. The scheduler's read waits for the commit.
            this.0.changed.notify_one();
            write(db, &schedule).map(Ok)
        };
        self.0.store.write(write).await?.map(|()| view)
    }
}
