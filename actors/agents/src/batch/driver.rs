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

use super::dispatcher::{DispatchEnd, RowDispatcher};
use crate::{services::Services, swarm, swarm::Workers};

/// How often a batch that has no model node checks for one. The check spends no tokens.
const NODE_CHECK_INTERVAL: Duration = Duration::from_secs(30);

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
        let _rulings = swarm::BatchRulings::open(run.id());
        let body = async |run: &Run| {
            // The batch's call count when it last resumed by itself to check for a node.
            let mut calls_at_last_check = None;
            loop {
                if let Some(why) = self.view(run).await?.error {
                    let id = run.id().clone();
                    suspended = self
                        .services
                        .store
                        .read_committed(move |db| batches::suspended(db, &id))
                        .await?;
                    let automatic = self.wait(run, &why).await?;
                    calls_at_last_check = automatic.then_some(self.view(run).await?.usage.calls);
                    suspended.clear();
                }
                match self.work(run).await? {
                    DispatchEnd::Done(output) => return Ok(Output::Batch(output)),
                    DispatchEnd::Restart => {}
                    DispatchEnd::Pause(why) => self.pause(run, why, calls_at_last_check).await?,
                }
            }
        };
        guard.drive(body).await;
        // Rows that were suspended have no coordinator to remove their copies of the files.
        if run.until_ended().await {
            swarm::clear_interrupted(self.services.clone(), suspended).await;
        }
    }

    async fn work(&mut self, run: &Run) -> Result<DispatchEnd, RunError> {
        let mut view = self.view(run).await?;
        let mut dispatcher = RowDispatcher::begin(run, &self.batch, &self.services).await?;
        loop {
            let left = time_left(&view);
            if left == Some(Duration::ZERO) {
                let allowed = view.budget.seconds.unwrap_or_default();
                let message = format!("the batch's time budget of {allowed} s is spent");
                return Ok(DispatchEnd::Pause(RunError::new(ErrorCode::BudgetExceeded, message)));
            }
            if let Some(end) = dispatcher.advance(&self.workers).await? {
                return Ok(end);
            }
            tokio::select! {
                biased;
                why = run.until_halted() => return Ok(DispatchEnd::Pause(why)),
                () = sleep(left.unwrap_or_default()), if left.is_some() => {}
                Some(command) = self.commands.recv() => match command {
                    Command::Pause => {
                        let why = RunError::new(ErrorCode::Interrupted, "the batch was paused");
                        return Ok(DispatchEnd::Pause(why));
                    }
                    Command::Resume { budget, retry_failed: true, reply } if dispatcher.has_failures() => {
                        // A dispatcher reads each row once, so a new one must take the failed rows.
                        run.halt_new_calls(RunError::new(ErrorCode::Interrupted, "failed rows are retried"));
                        run.suspend_children().await;
                        drop(reply.send(self.resume(run, budget, true).await));
                        return Ok(DispatchEnd::Restart);
                    }
                    Command::Resume { budget, reply, .. } => {
                        drop(reply.send(self.resume(run, budget, false).await));
                        view = self.view(run).await?;
                    }
                },
                result = dispatcher.next_result() => result?,
            }
        }
    }

    async fn pause(
        &self,
        run: &Run,
        why: RunError,
        calls_at_last_check: Option<u64>,
    ) -> Result<(), RunError> {
        run.halt_new_calls(why.clone());
        run.suspend_children().await;
        // Do not warn again if the batch only checked for a node and still found none.
        let should_warn = !why.code.is_node_unavailable()
            || calls_at_last_check != Some(self.view(run).await?.usage.calls);
        if should_warn {
            run.emit(Event::Warning { message: format!("The batch waits: {why}") });
            tracing::info!(why = ?why.code, "the batch waits");
        }
        let id = run.id().clone();
        Ok(self.services.store.write(move |db| batches::pause(db, &id, &why, should_warn)).await?)
    }

    /// Returns once the pause is over. The result is true if the batch resumed by itself to check
    /// for a node.
    async fn wait(&mut self, run: &Run, why: &RunError) -> Result<bool, RunError> {
        self.paused.send_replace(true);
        let mut checks_for_node = why.code.is_node_unavailable();
        loop {
            let command = tokio::select! {
                command = self.commands.recv() => command,
                () = sleep(NODE_CHECK_INTERVAL), if checks_for_node => None,
            };
            match command {
                None => return self.resume(run, None, false).await.map(|()| true),
                Some(Command::Pause) => checks_for_node = false,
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

/// Refuses a new total budget that is already spent, or that calls in flight could exceed.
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
