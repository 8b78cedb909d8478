//! The `Schedules` handle, which creates, changes and deletes schedules.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use ghostswarm_protocol::{Budget, Owner, RunError, RunId, Schedule, ScheduleSpec, lock};
use ghostswarm_runs::run::{Run, Runs, SubmitOptions};
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, runs, runs::Scope, schedules, schedules::Stored, slack};

use super::{firing::ScheduleRunner, scheduler::Scheduler, settings::ScheduleSettings, timetable};

const MAX_SPEC_BYTES: usize = 1_000_000;
const PAUSED_ON_REQUEST: &str = "it was paused on request";
/// The shortest interval of a schedule that an agent creates. It limits the harm if the agent
/// follows injected instructions.
const MIN_AGENT_INTERVAL: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone)]
pub struct Schedules(pub(super) Arc<ScheduleRunner>);

impl Schedules {
    pub(crate) fn new(store: Store, runs: Runs, settings: ScheduleSettings) -> Self {
        let (write_lock, changed) = Default::default();
        Self(Arc::new(ScheduleRunner {
            store,
            runs,
            settings: settings.into(),
            write_lock,
            changed,
        }))
    }

    /// Starts the scheduler. Only a server calls this, so only a server's schedules fire.
    pub(crate) fn start_firing(&self) {
        Scheduler::launch(self.0.clone());
    }

    pub(crate) fn configure(&self, settings: ScheduleSettings) {
        *lock(&self.0.settings) = settings;
    }

    pub async fn create(
        &self,
        owner: &Owner,
        spec: ScheduleSpec,
        paused: bool,
    ) -> Result<Schedule, RunError> {
        let now = Utc::now();
        let new = Stored {
            id: ghostswarm_protocol::fresh_id("sch"),
            owner: owner.clone(),
            created_at: now,
            revision: 0,
            next_at: Some(timetable::first(&spec, now)?),
            pause_reason: paused.then(|| PAUSED_ON_REQUEST.into()),
            failures: 0,
            last_run: None,
            running: false,
            last_result: None,
            spec,
        };
        self.commit(new, true, schedules::insert).await
    }

    /// Creates a schedule for an agent, which may not create one that fires often. A schedule that
    /// was requested in Slack sends its results there.
    pub(crate) async fn create_for_agent(
        &self,
        chat: &Run,
        mut spec: ScheduleSpec,
    ) -> Result<Schedule, RunError> {
        let interval = timetable::shortest_interval(&spec, timetable::first(&spec, Utc::now())?);
        if interval.is_some_and(|interval| interval < MIN_AGENT_INTERVAL) {
            let minutes = MIN_AGENT_INTERVAL.num_minutes();
            return Err(RunError::invalid(
                "every",
                format!(
                    "your schedules may fire every {minutes} minutes at most; the user can make a faster one at /api/schedules"
                ),
            ));
        }
        let id = chat.id().clone();
        if let Some(address) = self.0.store.read(move |db| slack::address(db, &id)).await? {
            spec.given.insert("webhook".into(), address.clone().into());
            spec.webhook = Some(address);
        }
        self.create(chat.owner(), spec, false).await
    }

    /// Returns the budget that a run was given.
    pub(crate) async fn budget_of(&self, run: &RunId) -> Result<Budget, RunError> {
        let run = run.clone();
        let run = self.0.store.read(move |db| runs::get(db, &Scope::default(), &run)).await?;
        Ok(run.map(|run| run.budget).unwrap_or_default())
    }

    /// Changes, pauses or resumes a schedule. After a change of timing or the end of a pause, the
    /// next firing is computed from now, and missed firings are skipped.
    pub async fn change(
        &self,
        owner: &Owner,
        id: &str,
        spec: Option<ScheduleSpec>,
        paused: Option<bool>,
    ) -> Result<Schedule, RunError> {
        let _guard = self.0.write_lock.lock().await;
        let (mut schedule, now) = (self.stored(owner, id).await?, Utc::now());
        let had_finished = schedule.next_at.is_none();
        if let Some(new) = spec {
            if (&new.when, &new.timezone) != (&schedule.spec.when, &schedule.spec.timezone) {
                schedule.next_at = Some(timetable::first(&new, now)?);
            }
            schedule.spec = new;
        }
        match paused {
            Some(true) => {
                schedule.pause_reason.get_or_insert_with(|| PAUSED_ON_REQUEST.into());
            }
            Some(false) if schedule.pause_reason.take().is_some() => {
                let missed = schedule.next_at.filter(|due| *due <= now);
                schedule.next_at = missed
                    .and_then(|due| timetable::next_after(&schedule.spec, due, now))
                    .or(schedule.next_at);
                schedule.failures = 0;
            }
            _ => {}
        }
        let is_active_again = had_finished && schedule.next_at.is_some();
        self.commit(schedule, is_active_again, schedules::save).await
    }

    /// Deletes a schedule. A run that the schedule has already started continues.
    pub async fn delete(&self, owner: &Owner, id: &str) -> Result<(), RunError> {
        let (_guard, owner, schedule_id) =
            (self.0.write_lock.lock().await, owner.clone(), id.to_owned());
        let deleted =
            self.0.store.write(move |db| schedules::delete(db, &owner, &schedule_id)).await?;
        deleted.then_some(()).ok_or_else(|| RunError::not_found("schedule", id))
    }

    /// Fires a schedule once, even if it is paused, without changing its next due time.
    pub async fn run_now(
        &self,
        owner: &Owner,
        id: &str,
        options: SubmitOptions,
    ) -> Result<RunId, RunError> {
        let _guard = self.0.write_lock.lock().await;
        self.0.record_ends().await?;
        let schedule = self.stored(owner, id).await?;
        if let Some(earlier) =
            self.0.runs.find_submitted(owner, options.idempotency.as_ref()).await?
        {
            return Ok(earlier.id);
        }
        if let Some(run) = schedule.last_run.as_ref().filter(|_| schedule.running) {
            return Err(RunError::conflict(format!(
                "its last firing, run {run}, has not ended; wait for it, or cancel it"
            )));
        }
        let started = self.0.start(schedule, Utc::now(), options).await;
        self.0.changed.notify_one();
        started
    }

    pub async fn owner_of(&self, id: &str) -> Result<Option<Owner>, RunError> {
        Ok(self.read(id).await?.map(|schedule| schedule.owner))
    }

    /// Returns a schedule, after recording the outcome of every firing that has ended.
    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Schedule, RunError> {
        let _guard = self.0.write_lock.lock().await;
        self.0.record_ends().await?;
        Ok(self.stored(owner, id).await?.view())
    }

    /// Lists schedules, newest first.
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

    /// Writes a schedule. If `counts` is true, the schedule is new or active again, and must fit
    /// within its owner's limit.
    async fn commit(
        &self,
        schedule: Stored,
        counts: bool,
        write: fn(&Tx, &Stored) -> store::Result<()>,
    ) -> Result<Schedule, RunError> {
        if ghostswarm_protocol::to_json(&schedule.spec.given).len() > MAX_SPEC_BYTES {
            return Err(RunError::invalid(
                "files",
                format!(
                    "a schedule may have at most {MAX_SPEC_BYTES} bytes; keep large files in the workspace"
                ),
            ));
        }
        let (limit, view, this) = (lock(&self.0.settings).per_owner, schedule.view(), self.clone());
        let write = move |db: &Tx| {
            if counts && schedules::unfinished(db, &schedule.owner, &schedule.id)? >= limit {
                return Ok(Err(RunError::invalid(
                    "user",
                    format!(
                        "an owner may have {limit} schedules (`schedules.per_owner`); delete one first"
                    ),
                )));
            }
            // Notify inside the write, because the caller may disconnect before it ends. The
            // scheduler's read waits for the commit.
            this.0.changed.notify_one();
            write(db, &schedule).map(Ok)
        };
        self.0.store.write(write).await?.map(|()| view)
    }
}
