//! Starts the runs of schedules, and records how they end. A new run and its schedule's next time
//! are written in one commit, so a crash can neither lose a firing nor repeat it.

use std::sync::Mutex;

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use ghostswarm_protocol::{
    Content, Output, Prompt, RunError, RunId, RunView, Status, Work, abridged, excerpt, lock,
    quoted,
};
use ghostswarm_runs::run::{NewRun, Runs, SubmitOptions};
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, deliveries, runs, runs::Scope, schedules, schedules::Stored};
use tokio::sync::Notify;

use super::{settings::ScheduleSettings, time_zone, timetable};

const LAST_FIRING: &str = include_str!("../../../prompts/last_firing.md");
const MAX_FIRINGS_PER_TICK: u32 = 64;
const FAILURES_TO_PAUSE: u32 = 3;
const MAX_LAST_RESULT_BYTES: usize = 8000;

/// The events that the scheduler waits for: the next due time, and the ends of the running firings.
pub(super) struct Wakeups {
    pub next_at: Option<DateTime<Utc>>,
    pub running: Vec<RunId>,
}

/// Fires schedules. The `Schedules` handle and the `Scheduler` actor share one runner.
pub(super) struct ScheduleRunner {
    pub store: Store,
    pub runs: Runs,
    pub settings: Mutex<ScheduleSettings>,
    /// This lock is held from reading a schedule until writing it back.
    pub write_lock: tokio::sync::Mutex<()>,
    /// Wakes the `Scheduler`, so that it reads the schedules again.
    pub changed: Notify,
}

impl ScheduleRunner {
    /// Fires the schedules that are due at `now`. A schedule whose last run is still going stays
    /// due until that run has ended.
    pub(super) async fn tick(&self, now: DateTime<Utc>) -> Result<Wakeups, RunError> {
        let _guard = self.write_lock.lock().await;
        let mut running = self.record_ends().await?;
        let due = self.store.read(move |db| schedules::due(db, now, MAX_FIRINGS_PER_TICK)).await?;
        for fired in join_all(due.into_iter().map(|schedule| self.fire(schedule, now))).await {
            running.extend(fired?);
        }
        Ok(Wakeups { next_at: self.store.read_committed(schedules::next_due).await?, running })
    }

    async fn fire(
        &self,
        mut schedule: Stored,
        now: DateTime<Utc>,
    ) -> Result<Option<RunId>, RunError> {
        if !lock(&self.settings).keys.contains_key(&schedule.owner.key) {
            let reason = format!("its key `{}` was no longer in the config", schedule.owner.key);
            tracing::warn!(schedule = schedule.id, "a schedule is paused: {reason}");
            schedule.pause_reason = Some(reason);
            self.store.write(move |db| schedules::save(db, &schedule)).await?;
            return Ok(None);
        }
        schedule.next_at =
            schedule.next_at.and_then(|due| timetable::next_after(&schedule.spec, due, now));
        self.start(schedule, now, SubmitOptions::default()).await.map(Some)
    }

    pub(super) async fn start(
        &self,
        schedule: Stored,
        now: DateTime<Utc>,
        options: SubmitOptions,
    ) -> Result<RunId, RunError> {
        let may_use_memory = lock(&self.settings).keys.get(&schedule.owner.key) == Some(&true);
        let (work, spec) = (work(&schedule, now, may_use_memory)?, &schedule.spec);
        let new = NewRun {
            owner: schedule.owner.clone(),
            budget: spec.budget,
            title: Some(spec.title.clone()),
        };
        let webhook = spec.webhook.clone();
        let on_submit = move |db: &Tx, run: &RunId| {
            schedules::mark_run(db, run, &schedule.id)?;
            schedules::save(
                db,
                &Stored { last_run: Some(run.clone()), running: true, ..schedule.clone() },
            )
        };
        Ok(self
            .runs
            .submit(
                new,
                work,
                SubmitOptions { webhook, on_submit: Some(Box::new(on_submit)), ..options },
            )
            .await?
            .id)
    }

    /// Records the outcome of each firing that has ended, and returns the runs that are still
    /// going.
    pub(super) async fn record_ends(&self) -> Result<Vec<RunId>, RunError> {
        let firings = self.store.read(schedules::firings).await?;
        let (ended, running): (Vec<_>, Vec<_>) =
            firings.into_iter().partition(|(.., ended)| *ended);
        if !ended.is_empty() {
            self.store
                .write(move |db| {
                    ended.iter().try_for_each(|(run, schedule, _)| record_end(db, run, schedule))
                })
                .await?;
            self.changed.notify_one();
        }
        Ok(running.into_iter().map(|(run, ..)| run).collect())
    }
}

/// Returns the schedule's work for this firing, with the current time and the previous result added
/// to its prompt.
fn work(
    Stored { spec, last_result, .. }: &Stored,
    now: DateTime<Utc>,
    may_use_memory: bool,
) -> Result<Work, RunError> {
    let local = time_zone::local(now, &time_zone::zone(&spec.timezone)?);
    let mut context = format!("It is now {}.", local.strftime("%A %F %R %Z"));
    context.extend(
        last_result.iter().map(|last| format!(" {LAST_FIRING}{}", quoted("context", last))),
    );
    let append_context = |prompt: &mut Prompt| {
        if let Some(Content::Text(task)) = prompt.messages.last_mut().map(|last| &mut last.content)
        {
            task.extend(["\n\n", context.trim_end()]);
        }
    };
    let mut work = spec.work.clone();
    let memory = match &mut work {
        Work::Chat(turn) => {
            append_context(&mut turn.prompt);
            &mut turn.memory
        }
        Work::Swarm(job) => {
            append_context(&mut job.prompt);
            &mut job.memory
        }
        Work::Goal(goal) => {
            goal.date(local.date());
            goal.background.clone_from(&context);
            &mut goal.memory
        }
        _ => return Err(RunError::internal("a schedule holds another kind of work")),
    };
    memory.take_if(|_| !may_use_memory);
    Ok(work)
}

/// Records the outcome of a firing, and pauses a schedule that has failed too many times in a row.
fn record_end(db: &Tx, run: &RunId, schedule: &str) -> store::Result<()> {
    let Some(mut schedule) = schedules::get(db, schedule)? else { return Ok(()) };
    schedule.running = false;
    match runs::get(db, &Scope::default(), run)? {
        Some(run @ RunView { status: Status::Done, .. }) => {
            (schedule.failures, schedule.last_result) = (0, result(run))
        }
        Some(RunView { status: Status::Failed, error: Some(error), .. }) => {
            schedule.failures += 1;
            if schedule.failures >= FAILURES_TO_PAUSE
                && schedule.pause_reason.is_none()
                && schedule.next_at.is_some()
            {
                let (failures, why) = (schedule.failures, excerpt(&error.message, 500));
                tracing::warn!(
                    schedule = schedule.id,
                    "a schedule is paused after {failures} failures in a row"
                );
                schedule.pause_reason =
                    Some(format!("it failed {failures} times in a row, last with: {why}"));
                if let Some(url) = &schedule.spec.webhook {
                    deliveries::queue(
                        db,
                        run,
                        url,
                        "schedule.paused",
                        serde_json::json!(schedule.view()),
                    )?;
                }
            }
        }
        _ => {}
    }
    schedules::save(db, &schedule)
}

fn result(run: RunView) -> Option<String> {
    let text = match run.output? {
        Output::Chat(chat) => chat.text,
        Output::Swarm(swarm) => swarm.text,
        Output::Goal(goal) => goal.result?,
        _ => return None,
    };
    Some(format!(
        "{}:\n{}",
        run.created_at.format("%F %R UTC"),
        abridged(&text, MAX_LAST_RESULT_BYTES)
    ))
}
