//! One run of the `eval` command, which does the remaining trials until they are done or the budget
//! is spent.

use std::collections::{HashSet, VecDeque};

use anyhow::{Error, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use ghostswarm_protocol::{Budget, ConfigError, Usage, excerpt};
use tokio_util::sync::CancellationToken;

use super::{
    budget::SharedBudget,
    job,
    journal::{Entry, JobEnd, JobStart, Journal, Outcome},
    models,
    plan::{Plan, Trial},
    score,
};
use crate::cli::{connection::Connection, signals::Signals, terminal::printable};

/// After this many failed jobs in a row, the rest would fail too.
const MAX_FAILURES_IN_A_ROW: u32 = 5;
const RESUME_HINT: &str = "The same command goes on from here";

/// A job that has been started and has not ended.
struct RunningJob<'a> {
    trial: &'a Trial,
    start: JobStart,
    /// Whether an earlier run of the command started the job.
    is_resumed: bool,
    has_full_budget: bool,
}

pub struct Session<'a> {
    connection: &'a Connection,
    plan: &'a Plan,
    journal: &'a mut Journal,
    shared_budget: SharedBudget,
    queue: VecDeque<&'a Trial>,
    /// The trials that ran out of a partial share, and now wait until they can have all of the
    /// remaining budget.
    needs_full_budget: HashSet<&'a str>,
    answered: usize,
    failures: Vec<String>,
    failures_in_a_row: u32,
    /// Whether new answers come from a different model than those in the journal.
    model_changed: bool,
    /// Why no more jobs start.
    stop_reason: Option<Error>,
}

impl<'a> Session<'a> {
    pub fn new(
        connection: &'a Connection,
        plan: &'a Plan,
        journal: &'a mut Journal,
        budget: Budget,
    ) -> Self {
        let mut shared_budget = SharedBudget::new(budget);
        journal.spending().for_each(|usage| shared_budget.charge(usage));
        let mut queue: Vec<_> =
            plan.trials.iter().filter(|trial| journal.answered(&trial.key).is_none()).collect();
        // Jobs that may still be running go first, so that they hold their shares before a new job
        // gets one. Trials that have failed go last, so that they cannot stop every run before the
        // others are tried.
        queue.sort_by_key(|trial| {
            journal
                .record(&trial.key)
                .map_or((true, 0), |record| (record.open.is_none(), record.failures))
        });
        Self {
            connection,
            plan,
            journal,
            shared_budget,
            answered: plan.trials.len() - queue.len(),
            queue: queue.into(),
            needs_full_budget: HashSet::new(),
            failures: Vec::new(),
            failures_in_a_row: 0,
            model_changed: false,
            stop_reason: None,
        }
    }

    /// Runs the trials. If some are left undone, returns the reason. Wrong usage is an error.
    pub async fn run(mut self, concurrency: usize) -> Result<Option<String>> {
        models::check(self.connection, self.journal).await?;
        self.validate_strategies().await?;
        self.print_plan();
        let (mut signals, stop) = (Signals::listen()?, &CancellationToken::new());
        let (mut running_jobs, mut paid) = (FuturesUnordered::new(), 0u32);
        loop {
            while let Some(running) = self.next_job(concurrency - running_jobs.len())? {
                let body = self.plan.body(running.trial, running.start.share);
                running_jobs.push(async move {
                    (job::run(self.connection, body, &running.start, stop).await, running)
                });
            }
            let ended = tokio::select! {
                ended = running_jobs.next() => ended,
                () = signals.stop() => {
                    // A second signal does not wait for the server.
                    if stop.is_cancelled() {
                        break;
                    }
                    stop.cancel();
                    self.stop(format!("cancelled. {RESUME_HINT}"));
                    continue;
                }
            };
            let Some((end, running)) = ended else { break };
            // A server knows a node's model only once it has called it, so ask again, ever less
            // often.
            if !running.is_resumed && end.as_ref().is_ok_and(|end| end.usage.calls > 0) {
                paid += 1;
                if paid.is_power_of_two()
                    && let Err(error) = models::check(self.connection, self.journal).await
                    && error.is::<ConfigError>()
                {
                    stop.cancel();
                    (self.stop_reason, self.model_changed) = (Some(error), true);
                }
            }
            self.on_job_end(running, end)?;
        }
        self.finish()
    }

    /// Checks that the server accepts each strategy that has not run yet. Only the server knows all
    /// that it would refuse, so one job is sent with a budget of zero and is then cancelled.
    async fn validate_strategies(&self) -> Result<()> {
        let has_run = |trial: &Trial| {
            self.journal.record(&trial.key).is_some_and(|record| {
                record.open.is_some() || record.last.as_ref().is_some_and(|end| end.run.is_some())
            })
        };
        let cancelled = CancellationToken::new();
        cancelled.cancel();
        for (index, arm) in self.plan.arms.iter().enumerate().skip(1) {
            let mut trials = self.plan.trials.iter().filter(|trial| trial.arm == index);
            let is_new = !trials.clone().any(has_run);
            let Some(trial) = trials.next().filter(|_| is_new) else { continue };
            let start = JobStart::new(Budget { tokens: Some(0), ..Budget::default() });
            let body = self.plan.body(trial, start.share);
            if let Err(error) = job::run(self.connection, body, &start, &cancelled).await
                && error.is::<ConfigError>()
            {
                return Err(ConfigError(format!("{}: {error}", arm.name)).into());
            }
        }
        Ok(())
    }

    fn print_plan(&self) {
        let arms: Vec<_> = self.plan.arms.iter().map(|arm| &*arm.name).collect();
        let (tasks, jobs) = (self.plan.tasks.len(), self.plan.trials.len());
        eprintln!("Tasks: {tasks}. Each runs as: {}. Jobs: {jobs}.", arms.join(", "));
        if self.answered > 0 {
            eprintln!("Kept from an earlier run: {}. --fresh starts over.", self.answered);
        }
    }

    fn next_job(&mut self, free_slots: usize) -> Result<Option<RunningJob<'a>>> {
        let Some(&trial) =
            self.queue.front().filter(|_| free_slots > 0 && self.stop_reason.is_none())
        else {
            return Ok(None);
        };
        let running = match self.journal.record(&trial.key).and_then(|record| record.open.clone()) {
            Some(start) => RunningJob { trial, start, is_resumed: true, has_full_budget: false },
            None => {
                let (jobs, needs_full_budget) = (
                    free_slots.min(self.queue.len()),
                    self.needs_full_budget.contains(&*trial.key),
                );
                let Some(share) = self.shared_budget.share(jobs, needs_full_budget) else {
                    return Ok(None);
                };
                let start = JobStart::new(share.budget);
                self.journal.write(Entry::Started(trial.key.clone(), start.clone()))?;
                RunningJob { trial, start, is_resumed: false, has_full_budget: share.is_all }
            }
        };
        self.queue.pop_front();
        self.shared_budget.hold(running.start.share);
        Ok(Some(running))
    }

    fn on_job_end(&mut self, running: RunningJob<'a>, end: Result<JobEnd>) -> Result<()> {
        let (trial, plan) = (running.trial, self.plan);
        let task = &plan.tasks[trial.task];
        let trial_name = format!("line {}, {}", task.line, plan.arms[trial.arm].name);
        let mut end = match end {
            Ok(end) => end,
            // The server refused the job, so there is no run to resume.
            Err(error) if error.is::<ConfigError>() => {
                if !running.is_resumed {
                    self.stop_reason
                        .get_or_insert(ConfigError(format!("{trial_name}: {error}")).into());
                }
                let outcome = Outcome::Interrupted;
                JobEnd { run: None, owner: None, usage: Usage::default(), seconds: 0.0, outcome }
            }
            // The job may be running, so it stays open and keeps its share.
            Err(error) => {
                self.stop(format!("{error}. {RESUME_HINT}"));
                return Ok(());
            }
        };
        if self.model_changed {
            end.outcome = Outcome::Interrupted;
        }
        self.shared_budget.release(running.start.share);
        self.shared_budget.charge(end.usage);
        self.journal.write(Entry::Ended(trial.key.clone(), end.clone()))?;

        match end.outcome {
            Outcome::Answer(answer) => {
                (self.answered, self.failures_in_a_row) = (self.answered + 1, 0);
                self.progress(
                    &trial_name,
                    &match answer {
                        Some(answer) if score::is_right(&task.text, &answer, &task.expected) => {
                            "right".into()
                        }
                        Some(answer) => {
                            format!(
                                "wrong: {}, not {}",
                                short_line(&answer),
                                short_line(&task.expected[0])
                            )
                        }
                        None => "no answer".into(),
                    },
                );
            }
            Outcome::OutOfBudget(why) if running.has_full_budget => {
                let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
                self.stop(format!("the budget is spent{why}. With a larger one, the same command goes on from here"));
            }
            Outcome::OutOfBudget(_) => {
                self.needs_full_budget.insert(&trial.key);
                self.retry(trial);
            }
            Outcome::Interrupted | Outcome::Failed(_) if running.is_resumed => self.retry(trial),
            Outcome::Interrupted if self.stop_reason.is_some() => {}
            Outcome::Interrupted => self.fail(&trial_name, "the job was cancelled"),
            Outcome::Failed(why) => self.fail(&trial_name, &why),
        }
        Ok(())
    }

    /// Puts a trial at the front of the queue, but behind the jobs that an earlier run left open.
    fn retry(&mut self, trial: &'a Trial) {
        let is_open = |trial: &&&Trial| {
            self.journal.record(&trial.key).is_some_and(|record| record.open.is_some())
        };
        let index = self.queue.iter().take_while(is_open).count();
        self.queue.insert(index, trial);
    }

    fn fail(&mut self, trial_name: &str, why: &str) {
        self.progress(trial_name, &format!("failed: {why}"));
        self.failures.push(format!("{trial_name}: {why}"));
        self.failures_in_a_row += 1;
        if self.failures_in_a_row == MAX_FAILURES_IN_A_ROW {
            self.stop(format!(
                "{MAX_FAILURES_IN_A_ROW} jobs failed in a row, the last at {trial_name}: {why}. {RESUME_HINT}"
            ));
        }
    }

    fn stop(&mut self, why: String) {
        self.stop_reason.get_or_insert(Error::msg(why));
    }

    fn progress(&self, trial_name: &str, message: &str) {
        eprintln!(
            "[{}/{}] {trial_name}: {}",
            self.answered,
            self.plan.trials.len(),
            printable(message)
        );
    }

    fn finish(self) -> Result<Option<String>> {
        Ok(match self.stop_reason {
            Some(error) if error.is::<ConfigError>() => return Err(error),
            _ if self.answered == self.plan.trials.len() => None,
            Some(why) => Some(why.to_string()),
            None => self.failures.last().map(|last| {
                let (failed, jobs) = (self.failures.len(), self.plan.trials.len());
                format!("{failed} of {jobs} jobs failed, the last at {last}. The same command tries them again")
            }),
        })
    }
}

fn short_line(answer: &str) -> String {
    excerpt(&answer.split_whitespace().collect::<Vec<_>>().join(" "), 40)
}
