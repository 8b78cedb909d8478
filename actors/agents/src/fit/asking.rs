//! `Asker`, which runs a job for each of a fit's questions that has no stored answer.
//!
//! A fit's progress lies in the stored answers and not in its steps. After a crash it therefore
//! asks only what is still missing.

use std::collections::HashMap;

use ghostswarm_protocol::{ErrorCode, Event, RunError, Work};
use ghostswarm_runs::run::{Ended, Run};
use ghostswarm_store::{Store, answers};

use super::questions::{Question, Questions, Sample, Samples};

const JOBS_IN_FLIGHT: usize = 64;
/// A source is asked no more after this many failures in a row.
const MAX_FAILURES_IN_A_ROW: u32 = 20;
const JOBS_PER_PROGRESS_LINE: usize = 500;
/// A job is named by this much of its question's digest.
const NAME_CHARS: usize = 20;

pub(super) struct Asker<'a> {
    run: &'a Run,
    store: &'a Store,
    questions: &'a Questions<'a>,
    pub samples: Samples,
    /// The latest error of each source that has failed.
    pub errors: HashMap<usize, RunError>,
    failures_in_a_row: Vec<u32>,
}

impl<'a> Asker<'a> {
    pub fn new(run: &'a Run, store: &'a Store, questions: &'a Questions<'a>) -> Self {
        let failures_in_a_row = vec![0; questions.sources.len()];
        let (samples, errors) = Default::default();
        Self { run, store, questions, samples, errors, failures_in_a_row }
    }

    /// Adds the answers to `samples`. A question whose job fails stays without one.
    pub async fn ask(&mut self, mut asked: Vec<Question>) -> Result<(), RunError> {
        let run = self.run;
        self.samples.extend(self.questions.kept(self.store, run.owner(), &asked).await?);
        asked.retain(|question| !self.samples.contains_key(question));
        let (mut waiting, mut in_flight) = (asked.into_iter(), HashMap::new());
        let (mut jobs, mut out_of_budget) = (run.children(), None::<RunError>);
        loop {
            while in_flight.len() < JOBS_IN_FLIGHT
                && out_of_budget.is_none()
                && let Some(question) =
                    waiting.find(|it| self.failures_in_a_row[it.1] < MAX_FAILURES_IN_A_ROW)
            {
                let digest = self.questions.digest(question);
                let name = digest[..NAME_CHARS].to_owned();
                let (owner, id) = (run.owner().clone(), run.id().child(&name));
                self.store.queue(move |db| answers::keep(db, &owner, &digest, &id));
                let job = jobs.spawn(&name, Work::Swarm(self.questions.job(question)));
                in_flight.insert(job, question);
            }
            // The jobs in flight are paid for, so they may end even if the budget is spent.
            if in_flight.is_empty() {
                return out_of_budget.map_or(Ok(()), |error| {
                    let message = format!(
                        "{error}. The answers so far are kept, so the same fit with a new budget goes on from here"
                    );
                    Err(RunError { message, ..error })
                });
            }
            let Ended { id, usage, result } = jobs.next().await?;
            let Some(question @ (_, source)) = in_flight.remove(&id) else { continue };
            match result {
                Err(error) if error.code == ErrorCode::BudgetExceeded => {
                    out_of_budget = Some(error)
                }
                Err(error) if !error.code.is_models_failure() => {
                    self.failures_in_a_row[source] += 1;
                    self.errors.insert(source, error);
                }
                result => {
                    self.failures_in_a_row[source] = 0;
                    self.samples.insert(question, Sample::of(result.ok(), usage));
                    if self.samples.len().is_multiple_of(JOBS_PER_PROGRESS_LINE) {
                        let message = format!("{} answers are in.", self.samples.len());
                        run.emit(Event::Progress { message });
                    }
                }
            }
        }
    }
}
