//! The body of a batch's run. It decides when the batch works and when it waits, and applies the
//! commands to pause and resume one at a time.

use std::{sync::Arc, time::Duration};

use chrono::Utc;
use ghostswarm_protocol::{Batch, Budget, ErrorCode, Event, Output, RunError, RunView};
use ghostswarm_runs::run::{Run, RunGuard};
use ghostswarm_store::{batches, runs, runs::Scope};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};

use super::shift::{Close, RowDispatcher};
use crate::{services::Services, swarm, swarm::Workers};

/// How often a batch that has no node to call looks for one, which costs nothing.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub(super) enum Command {
    Pause,
    Resume {
        budget: Option<Budget>,
        retry_failed: bool,
        reply: oneshot::Sender<Result<(), RunError>>,
    },
}

pub(super) struct BatchDriver {
    batch: Arc<Batch>,
    services: Services,
    workers: Workers,
    commands: mpsc::Receiver<Command>,
    paused: watch::Sender<bool>,
}

impl BatchDriver {
    pub fn new(
        batch: Arc<Batch>,
        services: Services,
        workers: Workers,
        commands: mpsc::Receiver<Command>,
        paused: watch::Sender<bool>,
    ) -> Self {
        Self { batch, services, workers, commands, paused }
    }

    pub async fn run(mut self, guard: RunGuard) {
        let (run, mut suspended) = (guard.run().clone(), Vec::new());
        let lead = async |run: &Run| {
            // The calls that it had made when it last paused to look for a node.
            let mut looked_after = None;
            loop {
                if let Some(why) = self.view(run).await?.error {
                    let id = run.id().clone();
                    suspended =
                        self.services.store.peek(move |db| batches::suspended(db, &id)).await?;
                    let by_itself = self.wait(run, &why).await?;
                    looked_after = by_itself.then_some(self.view(run).await?.usage.calls);
                    suspended.clear();
                }
                match self.work(run).await? {
                    Close::Done(output) => return Ok(Output::Batch(output)),
                    Close::Again => {}
                    Close::Pause(why) => self.pause(run, why, looked_after).await?,
                }
            }
        };
        guard.drive(lead).await;
        // Rows that were suspended have no coordinator to remove their copies of the files.
        if run.until_ended().await {
            swarm::clear_interrupted(self.services.clone(), suspended).await;
        }
    }

    async fn work(&mut self, run: &Run) -> Result<Close, RunError> {
        let mut view = self.view(run).await?;
        let mut shift = RowDispatcher::begin(run, &self.batch, &self.services).await?;
        loop {
            let left = time_left(&view);
            if left == Some(Duration::ZERO) {
                let allowed = view.budget.seconds.unwrap_or_default();
                let message = format!("the batch's time budget of {allowed} s is spent");
                return Ok(Close::Pause(RunError::new(ErrorCode::BudgetExceeded, message)));
            }
            if let Some(close) = shift.advance(&self.workers).await? {
                return Ok(close);
            }
            tokio::select! {
                biased;
                why = run.until_halted() => return Ok(Close::Pause(why)),
                () = sleep(left.unwrap_or_default()), if left.is_some() => {}
                Some(command) = self.commands.recv() => match command {
                    Command::Pause => {
                        let why = RunError::new(ErrorCode::Interrupted, "the batch was paused");
                        return Ok(Close::Pause(why));
                    }
                    Command::Resume { budget, retry_failed: true, reply } if shift.has_failures() => {
                        // A shift reads each row once, so another must take the failed ones.
                        run.halt(RunError::new(ErrorCode::Interrupted, "failed rows are retried"));
                        run.suspend_children().await;
                        drop(reply.send(self.resume(run, budget, true).await));
                        return Ok(Close::Again);
                    }
                    Command::Resume { budget, reply, .. } => {
                        drop(reply.send(self.resume(run, budget, false).await));
                        view = self.view(run).await?;
                    }
                },
                heard = shift.hear() => heard?,
            }
        }
    }

    async fn pause(
        &self,
        run: &Run,
        why: RunError,
        looked_after: Option<u64>,
    ) -> Result<(), RunError> {
        run.halt(why.clone());
        run.suspend_children().await;
        // Looking for a node in vain is no news.
        let is_news =
            !why.code.is_lack_of_node() || looked_after != Some(self.view(run).await?.usage.calls);
        if is_news {
            run.emit(Event::Warning { message: format!("The batch waits: {why}") });
            tracing::info!(why = ?why.code, "the batch waits");
        }
        let id = run.id().clone();
        Ok(self.services.store.write(move |db| batches::pause(db, &id, &why, is_news)).await?)
    }

    /// Returns once the pause is over. True if nobody asked for that.
    async fn wait(&mut self, run: &Run, why: &RunError) -> Result<bool, RunError> {
        self.paused.send_replace(true);
        let mut looking = why.code.is_lack_of_node();
        loop {
            let command = tokio::select! {
                command = self.commands.recv() => command,
                () = sleep(LOOK_AGAIN), if looking => None,
            };
            match command {
                None => return self.resume(run, None, false).await.map(|()| true),
                Some(Command::Pause) => looking = false,
                Some(Command::Resume { budget, retry_failed, reply }) => {
                    let resumed = self.resume(run, budget, retry_failed).await;
                    let is_over = resumed.is_ok();
                    drop(reply.send(resumed));
                    if is_over {
                        return Ok(false);
                    }
                }
            }
        }
    }

    async fn resume(
        &self,
        run: &Run,
        budget: Option<Budget>,
        retry_failed: bool,
    ) -> Result<(), RunError> {
        let view = self.view(run).await?;
        budget.iter().try_for_each(|total| check_total(*total, &view))?;
        let (id, budget) = (view.id, budget.unwrap_or(view.budget));
        let resume = move |db: &ghostswarm_store::Tx| {
            if retry_failed {
                batches::retry_failed(db, &id)?;
            }
            runs::resume(db, &id, Some(budget))
        };
        self.services.store.write(resume).await?;
        run.set_budget(budget);
        self.paused.send_replace(false);
        Ok(())
    }

    async fn view(&self, run: &Run) -> Result<RunView, RunError> {
        let id = run.id().clone();
        let view =
            self.services.store.read(move |db| runs::get(db, &Scope::default(), &id)).await?;
        view.ok_or_else(RunError::cancelled)
    }
}

fn seconds_used(batch: &RunView) -> f64 {
    (Utc::now() - batch.created_at).as_seconds_f64()
}

fn time_left(batch: &RunView) -> Option<Duration> {
    Some(
        Duration::try_from_secs_f64(batch.budget.seconds? - seconds_used(batch))
            .unwrap_or_default(),
    )
}

/// Refuses a new total that could buy nothing, or that calls in flight could pass.
pub(crate) fn check_total(total: Budget, batch: &RunView) -> Result<(), RunError> {
    let (total_tokens, usd) = (batch.usage.counted_tokens(), batch.usage.counted_usd());
    let seconds = seconds_used(batch);
    let is_running = batch.error.is_none() && batch.ended_at.is_none();
    let (field, spent) = if total.tokens.is_some_and(|tokens| tokens <= total_tokens) {
        ("tokens", format!("{total_tokens} tokens"))
    } else if total.usd.is_some_and(|total| total <= usd) {
        ("usd", usd.to_string())
    } else if total.seconds.is_some_and(|total| total <= seconds) {
        ("seconds", format!("{seconds:.0} s"))
    } else if is_running && batch.budget.within(total) != batch.budget {
        let message = "a budget cannot be lowered under calls in flight; pause the batch first";
        return Err(RunError::invalid("budget", message));
    } else {
        return Ok(());
    };
    let message = format!(
        "the budget is the batch's new total, so it must be above the {spent} already spent or held"
    );
    Err(RunError::invalid(&format!("budget.{field}"), message))
}
