//! Starting a schedule's run, and booking its end.
//!
//! A run and its schedule's next time are one commit, so no crash can lose a firing or double it.

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use ghostswarm_protocol::{
    Content, Output, Prompt, RunError, RunId, RunView, Status, Work, abridged, excerpt, lock,
    quoted,
};
use ghostswarm_runs::run::{NewRun, SubmitOptions};
use ghostswarm_store as store;
use ghostswarm_store::{Tx, deliveries, runs, runs::Scope, schedules, schedules::Stored};

use super::{Schedules, timetable};

const LAST_FIRING: &str = include_str!("../../../prompts/last_firing.md");
const FIRED_AT_ONCE: u32 = 64;
const FAILURES_TO_PAUSE: u32 = 3;
const LONGEST_LAST_RESULT: usize = 8000;

/// What the scheduler has to wait for.
pub(super) struct Outlook {
    pub next_at: Option<DateTime<Utc>>,
    pub running: Vec<RunId>,
}

impl Schedules {
    /// Fires what is due at `now`. One whose last run goes on stays due until that has ended.
    pub(super) async fn tick(&self, now: DateTime<Utc>) -> Result<Outlook, RunError> {
        let _turn = self.0.turn.lock().await;
        let mut running = self.book_ends().await?;
        let due = self.0.store.read(move |db| schedules::due(db, now, FIRED_AT_ONCE)).await?;
        for fired in join_all(due.into_iter().map(|schedule| self.fire(schedule, now))).await {
            running.extend(fired?);
        }
        Ok(Outlook { next_at: self.0.store.peek(schedules::next_due).await?, running })
    }

    async fn fire(
        &self,
        mut schedule: Stored,
        now: DateTime<Utc>,
    ) -> Result<Option<RunId>, RunError> {
        if !lock(&self.0.settings).keys.contains_key(&schedule.owner.key) {
            let reason = format!("its key `{}` was no longer in the config", schedule.owner.key);
            tracing::warn!(schedule = schedule.id, "a schedule is paused: {reason}");
            schedule.pause_reason = Some(reason);
            self.0.store.write(move |db| schedules::save(db, &schedule)).await?;
            return Ok(None);
        }
        schedule.next_at =
            schedule.next_at.and_then(|due| timetable::following(&schedule.routine, due, now));
        self.start(schedule, now, SubmitOptions::default()).await.map(Some)
    }

    pub(super) async fn start(
        &self,
        schedule: Stored,
        now: DateTime<Utc>,
        terms: SubmitOptions,
    ) -> Result<RunId, RunError> {
        let remembers = lock(&self.0.settings).keys.get(&schedule.owner.key) == Some(&true);
        let (work, routine) = (work(&schedule, now, remembers)?, &schedule.routine);
        let new = NewRun {
            owner: schedule.owner.clone(),
            budget: routine.budget,
            title: Some(routine.title.clone()),
        };
        let webhook = routine.webhook.clone();
        let along = move |db: &Tx, run: &RunId| {
            schedules::mark_run(db, run, &schedule.id)?;
            schedules::save(
                db,
                &Stored { last_run: Some(run.clone()), running: true, ..schedule.clone() },
            )
        };
        Ok(self
            .0
            .runs
            .submit(new, work, SubmitOptions { webhook, along: Some(Box::new(along)), ..terms })
            .await?
            .id)
    }

    /// Gives the runs that have not ended.
    pub(super) async fn book_ends(&self) -> Result<Vec<RunId>, RunError> {
        let firings = self.0.store.read(schedules::firings).await?;
        let (ended, going): (Vec<_>, Vec<_>) = firings.into_iter().partition(|(.., ended)| *ended);
        if !ended.is_empty() {
            self.0
                .store
                .write(move |db| {
                    ended.iter().try_for_each(|(run, schedule, _)| book_end(db, run, schedule))
                })
                .await?;
            self.0.changed.notify_one();
        }
        Ok(going.into_iter().map(|(run, ..)| run).collect())
    }
}

/// The schedule's work as it is to be done now.
fn work(
    Stored { routine, last_result, .. }: &Stored,
    now: DateTime<Utc>,
    remembers: bool,
) -> Result<Work, RunError> {
    let local = now.with_timezone(&timetable::zone(&routine.timezone)?);
    let mut told = format!("It is now {}.", local.format("%A %F %R %Z"));
    told.extend(
        last_result.iter().map(|last| format!(" {LAST_FIRING}{}", quoted("context", last))),
    );
    let tell = |prompt: &mut Prompt| {
        if let Some(Content::Text(task)) = prompt.messages.last_mut().map(|last| &mut last.content)
        {
            task.extend(["\n\n", told.trim_end()]);
        }
    };
    let mut work = routine.work.clone();
    let memory = match &mut work {
        Work::Chat(turn) => {
            tell(&mut turn.prompt);
            &mut turn.memory
        }
        Work::Swarm(job) => {
            tell(&mut job.prompt);
            &mut job.memory
        }
        Work::Goal(goal) => {
            goal.date(local.date_naive());
            goal.background.clone_from(&told);
            &mut goal.memory
        }
        _ => return Err(RunError::internal("a schedule holds another kind of work")),
    };
    memory.take_if(|_| !remembers);
    Ok(work)
}

fn book_end(db: &Tx, run: &RunId, schedule: &str) -> store::Result<()> {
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
                if let Some(url) = &schedule.routine.webhook {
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
        abridged(&text, LONGEST_LAST_RESULT)
    ))
}
