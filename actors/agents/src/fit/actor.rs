//! The `Fitter` actor. It owns one fit and ends with it. If it dies, the fit fails, and the answers
//! that it has paid for stay for the next one.

use actix::{Actor, Context, Handler};
use chrono::Utc;
use ghostswarm_cascades::{Example, Labelled};
use ghostswarm_protocol::{Cascade, ErrorCode, Event, Fit, Output, RunError};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{Store, cascades};

use super::{
    asking::Asker,
    questions::{Questions, all_of},
    screening::{SCREENING_TASKS, hopeless},
};
use crate::agent::{AlreadyStarted, RunSlot, Start};

/// A source that fails on a larger share of the tasks is left out.
const MAX_FAILED_SHARE: f64 = 0.2;

pub(crate) struct Fitter {
    store: Store,
    run: RunSlot,
}

impl Fitter {
    pub fn new(store: Store) -> Self {
        Self { store, run: RunSlot::default() }
    }
}

impl Actor for Fitter {
    type Context = Context<Self>;
}

impl Handler<Start<Fit>> for Fitter {
    type Result = Result<(), AlreadyStarted>;

    fn handle(&mut self, start: Start<Fit>, ctx: &mut Context<Self>) -> Self::Result {
        let (Start { guard, work }, store) = (start, self.store.clone());
        self.run.start(guard.drive(async move |run| fit(run, &store, work).await), ctx)
    }
}

async fn fit(run: &Run, store: &Store, fit: Fit) -> Result<Output, RunError> {
    let mut notes = Vec::new();
    let data = collect(run, store, &fit, &mut notes).await?;
    if !data.examples.iter().flat_map(|task| &task.replies).any(|reply| reply.is_right) {
        let message = "no model gave an expected answer to any task; say in `job.system` which answers are allowed, and check that `expected` is written the same way";
        return Err(RunError::new(ErrorCode::NoAnswer, message));
    }
    let target = fit.target;
    let fitted = tokio::task::spawn_blocking(move || ghostswarm_cascades::fit(&data, target));
    let (plan, mut report) = fitted.await.map_err(|_| RunError::internal("the fit panicked"))?;
    report.notes.extend(notes);
    let cascade = Cascade {
        name: fit.name,
        run_id: run.id().clone(),
        fitted_at: Utc::now(),
        target,
        job: fit.settings,
        steps: plan.steps.clone(),
        stop_at: plan.stop_at,
        abstain_below: plan.abstain_below,
        report,
    };
    let (owner, saved) = (run.owner().clone(), cascade.clone());
    store.write(move |db| cascades::save(db, &owner, &saved, &plan)).await?;
    Ok(Output::Fit(Box::new(cascade)))
}

/// Asks the tasks and grades the replies. `notes` gets a line for each model that is left out.
async fn collect(
    run: &Run,
    store: &Store,
    fit: &Fit,
    notes: &mut Vec<String>,
) -> Result<Labelled, RunError> {
    let questions = Questions::new(fit);
    let mut asker = Asker::new(run, store, &questions);
    let mut sources: Vec<_> = (0..questions.sources.len()).collect();
    let (tasks, first) = (fit.tasks.len(), fit.tasks.len().min(SCREENING_TASKS));

    asker.ask(all_of(0..first, &sources)).await?;
    notes.extend(drop_failing(&mut sources, first, &asker, &questions)?);
    // Corrected tasks were picked for some models' mistakes, so no model is dropped for them.
    let is_fair_sample = fit.tasks[..first].iter().all(|task| !task.corrected);
    if first < tasks && fit.nodes.len() > 1 && is_fair_sample {
        let replies: Vec<_> =
            (0..first).map(|task| questions.replies(task, &sources, &asker.samples)).collect();
        let mut verdicts = hopeless(&replies, fit.nodes.iter().all(|it| it.priced)).into_iter();
        let dropped = sources.extract_if(.., |_| verdicts.next() == Some(true));
        let dropped: Vec<_> =
            dropped.map(|it| format!("`{}`", questions.sources[it].node)).collect();
        if !dropped.is_empty() {
            let dropped = dropped.join(", ");
            notes.push(format!(
                "Left out after {first} tasks, far behind a cheaper model: {dropped}."
            ));
        }
    }
    asker.ask(all_of(first..tasks, &sources)).await?;
    notes.extend(drop_failing(&mut sources, tasks, &asker, &questions)?);
    let failed =
        all_of(0..tasks, &sources).iter().filter(|it| !asker.samples.contains_key(it)).count();
    if failed > 0 {
        notes.push(format!("{failed} calls failed and count as wrong. A new fit asks them again."));
    }
    notes.dedup();
    notes.iter().for_each(|note| run.emit(Event::Warning { message: note.clone() }));

    let mut examples = Vec::with_capacity(tasks);
    for (index, task) in fit.tasks.iter().enumerate() {
        let replies = questions.replies(index, &sources, &asker.samples);
        examples.push(Example { replies, is_corrected: task.corrected });
        // Grading thousands of tasks at once would hold up the arbiter's other actors.
        tokio::task::yield_now().await;
    }
    let sources = sources.iter().map(|source| questions.sources[*source].clone()).collect();
    Ok(Labelled { sources, examples })
}

/// Removes the sources that failed on too many of the first `tasks` tasks, and returns a note on
/// each. Fails if none is left.
fn drop_failing(
    sources: &mut Vec<usize>,
    tasks: usize,
    asker: &Asker<'_>,
    questions: &Questions<'_>,
) -> Result<Vec<String>, RunError> {
    let fails = |source: &mut usize| {
        let failed = (0..tasks).filter(|task| !asker.samples.contains_key(&(*task, *source)));
        failed.count() as f64 > MAX_FAILED_SHARE * tasks as f64
    };
    let failing = sources.extract_if(.., fails);
    let errors: Vec<_> = failing.filter_map(|it| Some((it, asker.errors.get(&it)?))).collect();
    if sources.is_empty() {
        let cause = errors.first().map(|(_, error)| RunError::clone(error));
        return Err(cause.unwrap_or_else(|| RunError::internal("a fit has no node")));
    }
    let note = |(source, error): (usize, &RunError)| {
        format!("Left out `{}`, whose calls failed: {error}", questions.sources[source].node)
    };
    Ok(errors.into_iter().map(note).collect())
}
