//! Trials: the model attempts tasks with a lesson and without it, to see whether the lesson helps.
//! The task that the lesson came from is never used.

use std::{cmp::Reverse, collections::HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_memory as memory;
use ghostswarm_memory::skills;
use ghostswarm_protocol::{
    Change, ChangeKind, MemoryId, RunError, RunId, Skill, SkillContent, SkillStatus, TrialScore,
    TrialTask,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, memory as tables,
    memory::{OwnerIdRange, items, origins, trials, trials::Due},
    sleeps,
    sleeps::Undo,
};
use serde::{Deserialize, Serialize};

use super::{
    context::SleepContext,
    evidence::{self, Verdict},
    lesson_change::LessonChange,
};

/// A kept lesson gets another trial after this long, once there are `RETRIAL_TASKS` new tasks.
const RETRIAL_AFTER: TimeDelta = TimeDelta::days(7);
const RETRIAL_TASKS: u32 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The digest of the task that the lesson came from.
    origin: String,
    /// Whether an earlier trial kept the lesson.
    kept: bool,
    score: TrialScore,
    /// The tasks already scored. No task counts twice, since a model may answer it the same way
    /// each time.
    used: Vec<i64>,
    /// The task that has been tried with the lesson only, and whether that passed.
    half: Option<(i64, bool)>,
}

/// A due trial, with the task to attempt next if there is one.
#[derive(Clone)]
struct DueTrial {
    lesson: Skill,
    text: String,
    state: State,
    task: Option<(i64, TrialTask)>,
    newest_task: i64,
}

/// Opens a trial for a new lesson. The trial is due as soon as the owner has any trial task.
pub(super) fn open(
    db: &Tx,
    id_range: OwnerIdRange,
    lesson: MemoryId,
    origin: &str,
) -> store::Result<()> {
    let state = State { origin: origin.into(), ..State::default() };
    trials::save_trial(db, id_range, lesson, Due { needs: 1, ..Due::default() }, &state)
}

/// Makes one attempt in the oldest trial that is due. Returns false if none is due.
pub(super) async fn run_step(context: SleepContext<'_>) -> Result<bool, RunError> {
    let SleepContext { run, services, id_range, now } = context;
    services.until_ready().await;
    let can_check = services.sandbox.unavailable().is_none();
    let read = move |db: &Tx| {
        trials::due_trial(db, id_range, now)?
            .map(|(lesson, state)| load(db, id_range, lesson, state, can_check))
            .transpose()
    };
    let Some(mut trial) = services.store.read(read).await? else { return Ok(false) };
    let (lesson, state) = (trial.lesson.id, &mut trial.state);
    // A person has accepted or retired the lesson meanwhile, and a trial must not overrule that.
    if trial.lesson.status != if state.kept { SkillStatus::Active } else { SkillStatus::Candidate }
    {
        return Ok(services
            .store
            .write(move |db| trials::end_trial(db, lesson))
            .await
            .map(|()| true)?);
    }
    if let Some((id, task)) = &trial.task {
        match state.half.take().filter(|(begun, _)| begun == id) {
            None => {
                state.half = Some((
                    *id,
                    context
                        .attempt(&format!("trial/{lesson}/{id}/with"), task, Some(&trial.text))
                        .await?
                        .passed,
                ))
            }
            Some((_, with)) => {
                evidence::record(
                    &mut state.score,
                    with,
                    context
                        .attempt(&format!("trial/{lesson}/{id}/without"), task, None)
                        .await?
                        .passed,
                );
                state.used.push(*id);
            }
        }
    }
    let (run, is_reviewed) = (run.id().clone(), services.memory.settings().review_skills);
    let write = move |db: &Tx| match evidence::verdict(&trial.state.score) {
        Some(verdict) => {
            conclude(db, id_range, &run, trial.clone(), verdict, is_reviewed, now + RETRIAL_AFTER)
        }
        None if trial.task.is_some() => {
            trials::save_trial(db, id_range, lesson, Due::default(), &trial.state)
        }
        None => trials::save_trial(
            db,
            id_range,
            lesson,
            Due { needs: 1, seen: trial.newest_task, ..Due::default() },
            &trial.state,
        ),
    };
    Ok(services.store.write(write).await.map(|()| true)?)
}

/// Loads a trial, and picks the unused task that shares the most words with the lesson, since
/// recall matches by words too.
fn load(
    db: &Tx,
    id_range: OwnerIdRange,
    id: MemoryId,
    state: State,
    can_check: bool,
) -> store::Result<DueTrial> {
    let found = tables::skills::get(db, id_range, id)?.zip(items::get(db, id_range, id)?);
    let (lesson, stored) = found.ok_or(store::not_found())?;
    let about: HashSet<_> = match &lesson.skill_content {
        SkillContent::Lesson { task, mistake, fix } => {
            memory::terms(&format!("{task} {mistake} {fix}")).into_iter().collect()
        }
        _ => HashSet::new(),
    };
    let tasks = trials::trial_tasks(db, id_range)?;
    let usable = tasks.iter().filter(|task| {
        task.digest != state.origin
            && !state.used.contains(&task.id)
            && (can_check || !task.checked)
    });
    let ranked = usable.map(|task| {
        (Reverse(task.terms.split(' ').filter(|term| about.contains(*term)).count()), task.id)
    });
    let is_begun = |id: i64| state.half.is_some_and(|(begun, _)| begun == id);
    let best = ranked
        .filter(|(shared, _)| shared.0 > 0)
        .min_by_key(|(shared, id)| (!is_begun(*id), *shared, *id));
    let task = best
        .map(|(_, id)| trials::trial_task(db, id_range, id).map(|task| (id, task)))
        .transpose()?;
    Ok(DueTrial {
        lesson,
        text: stored.item.text,
        state,
        task,
        newest_task: tasks.last().map_or(0, |task| task.id),
    })
}

/// Applies a trial's verdict to the lesson, and schedules another trial if the lesson is active.
fn conclude(
    db: &Tx,
    id_range: OwnerIdRange,
    run: &RunId,
    trial: DueTrial,
    verdict: Verdict,
    is_reviewed: bool,
    again_at: DateTime<Utc>,
) -> store::Result<()> {
    let DueTrial { lesson: Skill { id, status, .. }, text, state, newest_task, .. } = trial;
    let (kind, to) = match (verdict, state.kept) {
        (Verdict::Helps, false) if is_reviewed => (ChangeKind::Kept, SkillStatus::Candidate),
        (Verdict::Helps, _) | (Verdict::Unproven, true) => (ChangeKind::Kept, SkillStatus::Active),
        (_, false) => (ChangeKind::Rejected, SkillStatus::Retired),
        (Verdict::DoesNotHelp, true) => (ChangeKind::Retired, SkillStatus::Retired),
    };
    let moved = to != status && skills::move_status(db, id_range, id, status, to)?;
    let undo = if moved {
        LessonChange { lesson: id, from: Some(status), to }.undo()
    } else {
        Undo::Nothing
    };
    let change = Change {
        sources: origins::of(db, id)?,
        trial: Some(state.score),
        ..Change::new(kind, Some(id), text)
    };
    if moved || to == status {
        sleeps::log(db, run, &change, &undo)?;
    }
    if to != SkillStatus::Active {
        return trials::end_trial(db, id);
    }
    let due = Due { needs: RETRIAL_TASKS, seen: newest_task, not_before: again_at };
    trials::save_trial(
        db,
        id_range,
        id,
        due,
        &State { kept: true, score: TrialScore::default(), ..state },
    )
}
