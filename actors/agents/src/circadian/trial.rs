//! Trying a lesson, with and without, on tasks that it did not come from.

use std::{cmp::Reverse, collections::HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_memory as memory;
use ghostswarm_memory::skills;
use ghostswarm_protocol::{
    Change, ChangeKind, Exam, Knowhow, MemoryId, RunError, RunId, Skill, SkillStatus, TrialScore,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, memory as tables,
    memory::{Space, items, origins, trials, trials::Due},
    sleeps,
    sleeps::Undo,
};
use serde::{Deserialize, Serialize};

use super::{
    evidence::{Evidence, Finding},
    lessons::Moved,
    sleep::SleepContext,
};

/// A kept lesson is tried again after this long, once there are so many new tasks.
const RETRIAL_AFTER: TimeDelta = TimeDelta::days(7);
const RETRIAL_EXAMS: u32 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The digest of the task that the lesson came from.
    origin: String,
    /// An earlier trial has kept it.
    kept: bool,
    score: TrialScore,
    /// No task counts twice, since a model may answer it the same way each time.
    used: Vec<i64>,
    /// The task that has been tried with the lesson only, and whether that passed.
    half: Option<(i64, bool)>,
}

/// The next thing to do in a trial.
#[derive(Clone)]
struct Case {
    lesson: Skill,
    text: String,
    state: State,
    exam: Option<(i64, Exam)>,
    newest_exam: i64,
}

/// It is due as soon as its owner has any exam.
pub(super) fn open(db: &Tx, space: Space, lesson: MemoryId, origin: &str) -> store::Result<()> {
    let state = State { origin: origin.into(), ..State::default() };
    trials::save_trial(db, space, lesson, Due { needs: 1, ..Due::default() }, &state)
}

/// One sitting of the oldest trial that is due.
pub(super) async fn once(night: SleepContext<'_>) -> Result<bool, RunError> {
    let SleepContext { run, services, space, now } = night;
    services.until_ready().await;
    let can_check = services.sandbox.unavailable().is_none();
    let read = move |db: &Tx| {
        trials::due_trial(db, space, now)?
            .map(|(lesson, state)| case(db, space, lesson, state, can_check))
            .transpose()
    };
    let Some(mut case) = services.store.read(read).await? else { return Ok(false) };
    let (lesson, state) = (case.lesson.id, &mut case.state);
    // A person has accepted it, or has retired it, and that stands.
    if case.lesson.status != if state.kept { SkillStatus::Active } else { SkillStatus::Candidate } {
        return Ok(services
            .store
            .write(move |db| trials::end_trial(db, lesson))
            .await
            .map(|()| true)?);
    }
    if let Some((id, exam)) = &case.exam {
        match state.half.take().filter(|(begun, _)| begun == id) {
            None => {
                state.half = Some((
                    *id,
                    night
                        .sit(&format!("trial/{lesson}/{id}/with"), exam, Some(&case.text))
                        .await?
                        .passed,
                ))
            }
            Some((_, with)) => {
                state.score.add(
                    with,
                    night.sit(&format!("trial/{lesson}/{id}/without"), exam, None).await?.passed,
                );
                state.used.push(*id);
            }
        }
    }
    let (run, is_reviewed) = (run.id().clone(), services.memory.settings().review_skills);
    let write = move |db: &Tx| match case.state.score.finding() {
        Some(finding) => {
            conclude(db, space, &run, case.clone(), finding, is_reviewed, now + RETRIAL_AFTER)
        }
        None if case.exam.is_some() => {
            trials::save_trial(db, space, lesson, Due::default(), &case.state)
        }
        None => trials::save_trial(
            db,
            space,
            lesson,
            Due { needs: 1, seen: case.newest_exam, ..Due::default() },
            &case.state,
        ),
    };
    Ok(services.store.write(write).await.map(|()| true)?)
}

/// The exam is the one that shares the most words with the lesson, since recall goes by them too.
fn case(db: &Tx, space: Space, id: MemoryId, state: State, can_check: bool) -> store::Result<Case> {
    let found = tables::skills::get(db, space, id)?.zip(items::get(db, space, id)?);
    let (lesson, stored) = found.ok_or(store::not_found())?;
    let about: HashSet<_> = match &lesson.knowhow {
        Knowhow::Lesson { task, mistake, fix } => {
            memory::terms(&format!("{task} {mistake} {fix}")).into_iter().collect()
        }
        _ => HashSet::new(),
    };
    let exams = trials::exams(db, space)?;
    let usable = exams.iter().filter(|exam| {
        exam.digest != state.origin
            && !state.used.contains(&exam.id)
            && (can_check || !exam.checked)
    });
    let ranked = usable.map(|exam| {
        (Reverse(exam.terms.split(' ').filter(|term| about.contains(*term)).count()), exam.id)
    });
    let is_begun = |id: i64| state.half.is_some_and(|(begun, _)| begun == id);
    let best = ranked
        .filter(|(shared, _)| shared.0 > 0)
        .min_by_key(|(shared, id)| (!is_begun(*id), *shared, *id));
    let exam =
        best.map(|(_, id)| trials::exam(db, space, id).map(|exam| (id, exam))).transpose()?;
    Ok(Case {
        lesson,
        text: stored.item.text,
        state,
        exam,
        newest_exam: exams.last().map_or(0, |exam| exam.id),
    })
}

fn conclude(
    db: &Tx,
    space: Space,
    run: &RunId,
    case: Case,
    finding: Finding,
    is_reviewed: bool,
    again_at: DateTime<Utc>,
) -> store::Result<()> {
    let Case { lesson: Skill { id, status, .. }, text, state, newest_exam, .. } = case;
    let (kind, to) = match (finding, state.kept) {
        (Finding::Helps, false) if is_reviewed => (ChangeKind::Kept, SkillStatus::Candidate),
        (Finding::Helps, _) | (Finding::Unproven, true) => (ChangeKind::Kept, SkillStatus::Active),
        (_, false) => (ChangeKind::Rejected, SkillStatus::Retired),
        (Finding::DoesNot, true) => (ChangeKind::Retired, SkillStatus::Retired),
    };
    let moved = to != status && skills::move_status(db, space, id, status, to)?;
    let undo =
        if moved { Moved { lesson: id, from: Some(status), to }.undo() } else { Undo::Nothing };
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
    let due = Due { needs: RETRIAL_EXAMS, seen: newest_exam, not_before: again_at };
    trials::save_trial(
        db,
        space,
        id,
        due,
        &State { kept: true, score: TrialScore::default(), ..state },
    )
}
