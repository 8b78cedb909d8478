//! What the dispatcher does differently for the rows of an evaluation.

use std::{collections::HashMap, sync::Arc};

use ghostswarm_protocol::{ErrorCode, Eval, Job, Output, RunError};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{batches::Pending, evals};

use crate::{eval, services::Services};

/// After this many failed jobs in a row, the rest would fail too.
const MAX_FAILURES_IN_A_ROW: u32 = 5;

pub(super) struct EvalRows {
    eval: Arc<Eval>,
    /// The judge's rows that wait for a reply, by the index of their task.
    waiting: HashMap<usize, Vec<Pending>>,
    failures_in_a_row: u32,
    /// Why no more rows start.
    pub pause_reason: Option<RunError>,
}

impl EvalRows {
    pub async fn begin(eval: &Eval, services: &Services) -> Self {
        // The evaluation may be resumed by a server whose nodes have changed.
        let changed =
            eval::changed_model(&eval.models, &eval::served_models(&services.models).await);
        Self {
            eval: Arc::new(eval.clone()),
            waiting: HashMap::new(),
            failures_in_a_row: 0,
            pause_reason: changed.map(|why| RunError::new(ErrorCode::CannotResume, why)),
        }
    }

    pub fn concurrency(&self) -> usize {
        self.eval.concurrency as usize
    }

    pub fn task_of(&self, row: &Pending) -> &str {
        self.eval.tasks.get(self.eval.row(row.row_index).0).map_or("", |task| &task.text)
    }

    /// Returns the row with its task, and its job. Returns `None` if the row must wait for a reply
    /// that it is to judge.
    pub async fn prepare(
        &mut self,
        mut row: Pending,
        run: &Run,
        services: &Services,
    ) -> Result<Option<(Pending, Job)>, RunError> {
        let (row_index, mut replies) = (row.row_index, Vec::new());
        for input in self.eval.inputs_of(row_index) {
            let id = run.id().clone();
            let job = services.store.read(move |db| evals::ended_job(db, &id, input)).await?;
            let Some(reply) = job.as_ref().and_then(eval::reply_of) else {
                self.waiting.entry(self.eval.row(row_index).0).or_default().push(row);
                return Ok(None);
            };
            replies.push(reply.to_owned());
        }
        let job = eval::job_for(&self.eval, row_index, &replies)
            .ok_or_else(|| RunError::internal("a row of the evaluation has no task"))?;
        let (owner, id, eval) = (run.owner().clone(), run.id().clone(), self.eval.clone());
        let child = id.child(&row.name);
        services.store.queue(move |db| evals::keep(db, &owner, &id, &eval, row_index, &child));
        row.task = self.task_of(&row).into();
        Ok(Some((row, job)))
    }

    /// Records a row's result, and returns the rows that may have been waiting for it.
    pub fn note(&mut self, row_index: u32, result: &Result<Output, RunError>) -> Vec<Pending> {
        match result {
            Err(error) if !error.code.is_models_failure() => {
                self.failures_in_a_row += 1;
                if self.failures_in_a_row == MAX_FAILURES_IN_A_ROW {
                    let message = format!(
                        "{MAX_FAILURES_IN_A_ROW} jobs failed in a row, the last because {error}"
                    );
                    self.pause_reason = Some(RunError::new(ErrorCode::Stuck, message));
                }
            }
            _ => self.failures_in_a_row = 0,
        }
        self.waiting.remove(&self.eval.row(row_index).0).unwrap_or_default()
    }
}
