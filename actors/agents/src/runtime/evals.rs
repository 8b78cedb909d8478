//! The runtime's methods for starting and reading an evaluation.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Batch, Budget, ErrorCode, Eval, Owner, RunError, RunId, RunView, Trial, Usage, Usd, Work,
};
use ghostswarm_runs::run::{NewRun, OnSubmit};
use ghostswarm_store::{Tx, batches, eval_journals, evals, runs, runs::Scope};

use super::Runtime;
use crate::{
    batch::check_total,
    eval::{self, Report},
};

/// How an evaluation relates to earlier ones.
pub struct EvalOptions {
    /// Evaluations of one name share a budget, and only the newest of them runs.
    pub name: Option<String>,
    /// Whether to use no earlier answer, and to count no earlier spending.
    pub fresh: bool,
    pub journal: Option<EvalJournal>,
}

/// The journal that `eval` may have kept for the same tasks before format 10.
pub struct EvalJournal {
    pub name: String,
    /// The journal's name for each task under each arm, ordered by task.
    pub trials: Vec<String>,
}

pub enum EvalStart {
    /// The same evaluation was unfinished, and goes on.
    Resumed(RunId),
    /// The caller is to submit this run.
    New(NewRun, Box<Batch>, OnSubmit),
}

impl Runtime {
    /// Resumes the unfinished evaluation of the same name if it is the same. Otherwise ends that
    /// one, and prepares a new one that takes over its answers and spending.
    pub async fn prepare_eval(
        &self,
        mut new: NewRun,
        mut eval: Eval,
        row_budget: Budget,
        options: EvalOptions,
    ) -> Result<EvalStart, RunError> {
        let judge = eval.judge.iter().map(|judge| ("judge", &judge.job));
        for (name, job) in eval.arms.iter().map(|arm| (&*arm.name, &arm.job)).chain(judge) {
            let priced = NewRun { budget: new.budget.within(row_budget), ..new.clone() };
            let checked = self.check(&priced, &Work::Swarm(job.clone())).await;
            checked.map_err(|error| RunError { message: format!("{name}: {error}"), ..error })?;
        }
        let key = options.name.as_deref().map(Eval::key_of_name);
        let earlier = self.newest_eval(&new.owner, key.clone()).await?;
        let before = earlier.as_ref().and_then(|(_, batch)| batch.eval.as_deref());
        let (spent, models) = match (before, &options.journal) {
            _ if options.fresh => (Usage::default(), BTreeMap::new()),
            (Some(before), _) => (before.spent_before, before.models.clone()),
            (None, Some(journal)) => {
                let (owner, name) = (new.owner.clone(), journal.name.clone());
                self.store.read(move |db| eval_journals::summary(db, &owner, &name)).await?
            }
            (None, None) => Default::default(),
        };
        let served = eval::served_models(&self.models).await;
        if let Some(why) = eval::changed_model(&models, &served) {
            return Err(RunError::invalid("fresh", why));
        }
        // A node that is down now does not say what it serves.
        eval.models = models.into_iter().chain(served).collect();
        eval.spent_before = spent;

        if let Some((run, batch)) = &earlier {
            let is_same = batch.eval.as_deref() == Some(&eval) && batch.row_budget == row_budget;
            if is_same && !options.fresh && run.ended_at.is_none() {
                self.resume_eval(run, remaining(new.budget, spent)).await?;
                return Ok(EvalStart::Resumed(run.id.clone()));
            }
            let usage = self.end_eval(run).await?;
            if !options.fresh {
                eval.spent_before += usage;
            }
        }
        new.budget = remaining(new.budget, eval.spent_before);
        let (owner, stored) = (new.owner.clone(), Arc::new(eval.clone()));
        let (digests, earlier) = (eval::digests(&eval, row_budget), earlier.map(|(run, _)| run.id));
        let on_submit = move |db: &Tx, id: &RunId| {
            key.iter().try_for_each(|key| evals::take_name(db, key, earlier.as_ref(), id))?;
            insert_rows(db, &owner, id, &stored, &digests, &options)
        };
        let job = eval.arms.first().map(|single| single.job.clone()).unwrap_or_default();
        let batch = Batch { job, row_budget, eval: Some(Box::new(eval)) };
        Ok(EvalStart::New(new, Box::new(batch), Box::new(on_submit)))
    }

    /// Returns an evaluation's results so far, or `None` if the run is no evaluation.
    pub async fn eval_report(
        &self,
        run: &RunView,
        asked_at: DateTime<Utc>,
    ) -> Result<Option<Report>, RunError> {
        let (id, usage) = (run.id.clone(), run.usage);
        let report = move |db: &Tx| {
            let Some(eval) = evals::get(db, &id)? else { return Ok(None) };
            Report::of(&eval, usage, asked_at, |row| evals::ended_job(db, &id, row)).map(Some)
        };
        Ok(self.store.read(report).await?)
    }

    async fn newest_eval(
        &self,
        owner: &Owner,
        key: Option<String>,
    ) -> Result<Option<(RunView, Batch)>, RunError> {
        let Some(key) = key else { return Ok(None) };
        let owner = owner.clone();
        let find = move |db: &Tx| {
            let Some((id, _)) = runs::first_use(db, &owner, &key)? else { return Ok(None) };
            Ok(runs::get(db, &Scope::default(), &id)?.zip(Some(batches::work(db, &id)?)))
        };
        match self.store.read(find).await? {
            None => Ok(None),
            Some((run, Some(Work::Batch(batch)))) if batch.eval.is_some() => Ok(Some((run, batch))),
            Some((run, _)) => {
                let message =
                    format!("the name is in use as the Idempotency-Key of run {}", run.id);
                Err(RunError::new(ErrorCode::IdempotencyConflict, message))
            }
        }
    }

    /// Pauses an unfinished evaluation once its calls in flight have ended, and returns its run.
    async fn pause_eval(&self, run: &RunView) -> Result<RunView, RunError> {
        let live = self.live_batch(&run.id).await;
        if let Some(batch) = live.clone() {
            batch.pause().await;
        }
        let run = self.batch_view(&run.id).await?;
        if live.is_none() && run.ended_at.is_none() {
            let message = format!("another command is at work on the evaluation {}", run.id);
            return Err(RunError::new(ErrorCode::IdempotencyConflict, message));
        }
        Ok(run)
    }

    /// Resumes an evaluation with its failed jobs. A limit that `budget` does not name still holds.
    async fn resume_eval(&self, run: &RunView, budget: Budget) -> Result<(), RunError> {
        let total = Budget {
            tokens: budget.tokens.or(run.budget.tokens),
            usd: budget.usd.or(run.budget.usd),
            seconds: budget.seconds.or(run.budget.seconds),
        };
        if total == run.budget && self.live_batch(&run.id).await.is_some() {
            return self.resume_batch(&run.id, Budget::default(), true).await;
        }
        // A budget can be lowered only while no call is in flight.
        let paused = self.pause_eval(run).await?;
        check_total(total, &paused)?;
        self.resume_batch(&run.id, total, true).await
    }

    /// Ends an evaluation that a new one replaces, and returns what it has spent.
    async fn end_eval(&self, run: &RunView) -> Result<Usage, RunError> {
        if self.pause_eval(run).await?.ended_at.is_none() {
            self.runs.cancel(&run.id).await;
        }
        self.runs.until_unloaded(&run.id).await;
        Ok(self.batch_view(&run.id).await?.usage)
    }
}

fn remaining(total: Budget, spent: Usage) -> Budget {
    Budget {
        tokens: total.tokens.map(|tokens| tokens.saturating_sub(spent.counted_tokens())),
        usd: total.usd.map(|usd| Usd(usd.0.saturating_sub(spent.counted_usd().0))),
        ..total
    }
}

/// Stores the rows of a new evaluation, each with the answer that is already kept for it.
fn insert_rows(
    db: &Tx,
    owner: &Owner,
    id: &RunId,
    eval: &Eval,
    digests: &[String],
    options: &EvalOptions,
) -> ghostswarm_store::Result<()> {
    if let Some(journal) = options.journal.as_ref().filter(|_| options.fresh) {
        eval_journals::discard(db, owner, &journal.name)?;
    }
    for (row_index, digest) in (1..).zip(digests) {
        let (task, trial) = eval.row(row_index);
        evals::add_row(db, id, row_index, digest)?;
        if options.fresh {
            // No job has this id, so the earlier answer is not found again either.
            evals::keep(db, owner, id, eval, row_index, &id.child("discarded"))?;
        } else if !evals::reuse(db, owner, id, eval, row_index)?
            && let (Trial::Answer(arm), Some(journal)) = (trial, &options.journal)
            && let Some(name) = journal.trials.get(task * eval.arms.len() + arm)
            && let spare = id.child(&format!("imported{row_index}"))
            && let Some(job) = eval_journals::take(db, owner, &journal.name, name, &spare)?
        {
            evals::keep(db, owner, id, eval, row_index, &job)?;
            evals::reuse(db, owner, id, eval, row_index)?;
        }
    }
    batches::recount(db, id).map(drop)
}
