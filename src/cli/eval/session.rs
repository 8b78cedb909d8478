//! One run of the command: does the trials that are still to do, until they or the budget end.

use std::collections::{HashSet, VecDeque};

use anyhow::{Error, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use ghostswarm_protocol::{Budget, ConfigError, Usage, excerpt};
use tokio_util::sync::CancellationToken;

use super::{
    job,
    journal::{End, Entry, Journal, Outcome, Start},
    models,
    plan::{Plan, Trial},
    purse::Purse,
    score,
};
use crate::cli::{connection::Connection, follow::printable, watch::Signals};

/// After this many failed jobs in a row, the rest would fail too.
const FAILURES_IN_A_ROW: u32 = 5;
const GO_ON: &str = "The same command goes on from here";

/// A job in flight.
struct Flight<'a> {
    trial: &'a Trial,
    start: Start,
    /// An earlier run of the command began it.
    inherited: bool,
    has_all_the_budget: bool,
}

pub struct Session<'a> {
    connection: &'a Connection,
    plan: &'a Plan,
    journal: &'a mut Journal,
    purse: Purse,
    queue: VecDeque<&'a Trial>,
    /// Trials that a part of the budget has starved, and that now wait for all of it.
    hungry: HashSet<&'a str>,
    answered: usize,
    failures: Vec<String>,
    failures_in_a_row: u32,
    /// The answers that come now are of another model than those kept.
    model_changed: bool,
    /// Why no more jobs start.
    halt: Option<Error>,
}

impl<'a> Session<'a> {
    pub fn new(
        connection: &'a Connection,
        plan: &'a Plan,
        journal: &'a mut Journal,
        budget: Budget,
    ) -> Self {
        let mut purse = Purse::new(budget);
        journal.spending().for_each(|usage| purse.charge(usage));
        let mut queue: Vec<_> =
            plan.trials.iter().filter(|trial| journal.answered(&trial.key).is_none()).collect();
        // Jobs that may still be running hold their shares before any new one gets its own.
        // Those that have failed go last, so that they cannot stop every run before the rest.
        queue.sort_by_key(|trial| {
            journal
                .record(&trial.key)
                .map_or((true, 0), |kept| (kept.open.is_none(), kept.failures))
        });
        Self {
            connection,
            plan,
            journal,
            purse,
            answered: plan.trials.len() - queue.len(),
            queue: queue.into(),
            hungry: HashSet::new(),
            failures: Vec::new(),
            failures_in_a_row: 0,
            model_changed: false,
            halt: None,
        }
    }

    /// Gives the reason if trials are left to do. Wrong usage is an error.
    pub async fn run(mut self, concurrency: usize) -> Result<Option<String>> {
        models::check(self.connection, self.journal).await?;
        self.vet_strategies().await?;
        self.announce();
        let (mut signals, stop) = (Signals::listen()?, &CancellationToken::new());
        let (mut flights, mut paid) = (FuturesUnordered::new(), 0u32);
        loop {
            while let Some(flight) = self.next_flight(concurrency - flights.len())? {
                let body = self.plan.body(flight.trial, flight.start.share);
                flights.push(async move {
                    (job::run(self.connection, body, &flight.start, stop).await, flight)
                });
            }
            let landed = tokio::select! {
                landed = flights.next() => landed,
                () = signals.stop() => {
                    // A second signal does not wait for the server.
                    if stop.is_cancelled() {
                        break;
                    }
                    stop.cancel();
                    self.stop(format!("cancelled. {GO_ON}"));
                    continue;
                }
            };
            let Some((end, flight)) = landed else { break };
            // A server knows a node's model only once it has called it, so ask again, ever less often.
            if !flight.inherited && end.as_ref().is_ok_and(|end| end.usage.calls > 0) {
                paid += 1;
                if paid.is_power_of_two()
                    && let Err(error) = models::check(self.connection, self.journal).await
                    && error.is::<ConfigError>()
                {
                    stop.cancel();
                    (self.halt, self.model_changed) = (Some(error), true);
                }
            }
            self.land(flight, end)?;
        }
        self.conclude()
    }

    /// Only the server knows all that it would refuse. So each strategy that has not run yet is
    /// sent once with nothing to spend, and cancelled.
    async fn vet_strategies(&self) -> Result<()> {
        let has_run = |trial: &Trial| {
            self.journal.record(&trial.key).is_some_and(|kept| {
                kept.open.is_some() || kept.last.as_ref().is_some_and(|end| end.run.is_some())
            })
        };
        let at_once = CancellationToken::new();
        at_once.cancel();
        for (index, arm) in self.plan.arms.iter().enumerate().skip(1) {
            let mut trials = self.plan.trials.iter().filter(|trial| trial.arm == index);
            let is_new = !trials.clone().any(has_run);
            let Some(trial) = trials.next().filter(|_| is_new) else { continue };
            let start = Start::new(Budget { tokens: Some(0), ..Budget::default() });
            let body = self.plan.body(trial, start.share);
            if let Err(error) = job::run(self.connection, body, &start, &at_once).await
                && error.is::<ConfigError>()
            {
                return Err(ConfigError(format!("{}: {error}", arm.name)).into());
            }
        }
        Ok(())
    }

    fn announce(&self) {
        let arms: Vec<_> = self.plan.arms.iter().map(|arm| &*arm.name).collect();
        let (tasks, jobs) = (self.plan.tasks.len(), self.plan.trials.len());
        eprintln!("Tasks: {tasks}. Each runs as: {}. Jobs: {jobs}.", arms.join(", "));
        if self.answered > 0 {
            eprintln!("Kept from an earlier run: {}. --fresh starts over.", self.answered);
        }
    }

    fn next_flight(&mut self, room: usize) -> Result<Option<Flight<'a>>> {
        let Some(&trial) = self.queue.front().filter(|_| room > 0 && self.halt.is_none()) else {
            return Ok(None);
        };
        let flight = match self.journal.record(&trial.key).and_then(|kept| kept.open.clone()) {
            Some(start) => Flight { trial, start, inherited: true, has_all_the_budget: false },
            None => {
                let (jobs, hungry) =
                    (room.min(self.queue.len()), self.hungry.contains(&*trial.key));
                let Some(share) = self.purse.share(jobs, hungry) else { return Ok(None) };
                let start = Start::new(share.budget);
                self.journal.write(Entry::Started(trial.key.clone(), start.clone()))?;
                Flight { trial, start, inherited: false, has_all_the_budget: share.is_all }
            }
        };
        self.queue.pop_front();
        self.purse.hold(flight.start.share);
        Ok(Some(flight))
    }

    fn land(&mut self, flight: Flight<'a>, end: Result<End>) -> Result<()> {
        let (trial, plan) = (flight.trial, self.plan);
        let task = &plan.tasks[trial.task];
        let place = format!("line {}, {}", task.line, plan.arms[trial.arm].name);
        let mut end = match end {
            Ok(end) => end,
            // The server refused it, so there is no run to come back to.
            Err(error) if error.is::<ConfigError>() => {
                if !flight.inherited {
                    self.halt.get_or_insert(ConfigError(format!("{place}: {error}")).into());
                }
                let outcome = Outcome::Interrupted;
                End { run: None, owner: None, usage: Usage::default(), seconds: 0.0, outcome }
            }
            // The job may be running, so it stays open and keeps its share.
            Err(error) => {
                self.stop(format!("{error}. {GO_ON}"));
                return Ok(());
            }
        };
        if self.model_changed {
            end.outcome = Outcome::Interrupted;
        }
        self.purse.release(flight.start.share);
        self.purse.charge(end.usage);
        self.journal.write(Entry::Ended(trial.key.clone(), end.clone()))?;

        match end.outcome {
            Outcome::Answer(answer) => {
                (self.answered, self.failures_in_a_row) = (self.answered + 1, 0);
                self.progress(
                    &place,
                    &match answer {
                        Some(answer) if score::is_right(&answer, &task.expected) => "right".into(),
                        Some(answer) => {
                            format!("wrong: {}, not {}", brief(&answer), brief(&task.expected[0]))
                        }
                        None => "no answer".into(),
                    },
                );
            }
            Outcome::Starved(why) if flight.has_all_the_budget => {
                let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
                self.stop(format!("the budget is spent{why}. With a larger one, the same command goes on from here"));
            }
            Outcome::Starved(_) => {
                self.hungry.insert(&trial.key);
                self.retry(trial);
            }
            Outcome::Interrupted | Outcome::Failed(_) if flight.inherited => self.retry(trial),
            Outcome::Interrupted if self.halt.is_some() => {}
            Outcome::Interrupted => self.fail(&place, "the job was cancelled"),
            Outcome::Failed(why) => self.fail(&place, &why),
        }
        Ok(())
    }

    /// Next, but behind the jobs that an earlier run left open.
    fn retry(&mut self, trial: &'a Trial) {
        let is_open = |trial: &&&Trial| {
            self.journal.record(&trial.key).is_some_and(|kept| kept.open.is_some())
        };
        let place = self.queue.iter().take_while(is_open).count();
        self.queue.insert(place, trial);
    }

    fn fail(&mut self, place: &str, why: &str) {
        self.progress(place, &format!("failed: {why}"));
        self.failures.push(format!("{place}: {why}"));
        self.failures_in_a_row += 1;
        if self.failures_in_a_row == FAILURES_IN_A_ROW {
            self.stop(format!(
                "{FAILURES_IN_A_ROW} jobs failed in a row, the last at {place}: {why}. {GO_ON}"
            ));
        }
    }

    fn stop(&mut self, why: String) {
        self.halt.get_or_insert(Error::msg(why));
    }

    fn progress(&self, place: &str, news: &str) {
        eprintln!("[{}/{}] {place}: {}", self.answered, self.plan.trials.len(), printable(news));
    }

    fn conclude(self) -> Result<Option<String>> {
        Ok(match self.halt {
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

fn brief(answer: &str) -> String {
    excerpt(&answer.split_whitespace().collect::<Vec<_>>().join(" "), 40)
}
