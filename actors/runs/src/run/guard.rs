//! [`RunGuard`], which makes sure that every run that is admitted also ends.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use futures_util::FutureExt;
use ghostswarm_protocol::{Output, RunError, Work};
use ghostswarm_store::start_over::StartOver;
use tracing::Instrument;

use super::{command::RunCommand, handle::Run};

/// Starts the actor that executes a run's work. A launcher must not block.
pub type Launcher = Arc<dyn Fn(RunGuard, Work) + Send + Sync>;

/// Owns a run's execution. Dropping the guard fails or cancels the run.
pub struct RunGuard {
    run: Run,
    /// Whether this guard has claimed the run and has not finished it yet.
    pub(super) driving: bool,
    /// Whether a caller holds the guard rather than an actor. Dropping it then means that the
    /// caller went away, so the run is cancelled rather than failed.
    pub(super) held_by_caller: bool,
    /// The write that lets the run start over, if it must wait until files have been removed.
    pub(super) start_over: Option<StartOver>,
}

impl RunGuard {
    pub(super) fn new(run: Run) -> Self {
        Self { run, driving: false, held_by_caller: false, start_over: None }
    }

    /// Takes the write that deletes the descendants of a run that starts over. The launcher must
    /// remove the descendants' files, then queue this write, and only then begin the run.
    pub fn take_start_over(&mut self) -> Option<StartOver> {
        self.start_over.take()
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Whether the run was cancelled before it began.
    pub fn is_cancelled(&self) -> bool {
        self.run.state.claimed.load(Ordering::Acquire)
    }

    /// Fails the run without beginning it.
    pub fn refuse(self, why: RunError) {
        if self.run.state.claim() {
            self.run.finish(Err(why));
        }
    }

    /// Executes `body` as the run, until it ends or is cancelled. Returns `false` if `body`
    /// panicked, which fails this run and no other.
    pub async fn drive(mut self, body: impl AsyncFnOnce(&Run) -> Result<Output, RunError>) -> bool {
        if !self.run.state.claim() {
            return true;
        }
        self.driving = true;
        let run = &self.run;
        run.send(RunCommand::Begin(run.id().clone()));
        // The span has the error level so that log lines of every level carry the run's id.
        let span = tracing::error_span!("run", id = %run.id());
        // The body is boxed because it is large, and each future around it would copy it.
        let body =
            AssertUnwindSafe(Box::pin(async { body(run).await }).instrument(span)).catch_unwind();
        // The body is dropped here, so its charges reach `Runs` before the run's end does.
        let result = tokio::select! {
            biased;
            () = run.state.cancel.cancelled() => Ok(Err(RunError::cancelled())),
            result = body => result,
        };
        let panicked = result.is_err();
        run.finish(result.unwrap_or_else(|_| Err(RunError::internal("the run's actor panicked"))));
        self.driving = false;
        !panicked
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        if self.driving || self.run.state.claim() {
            self.run.finish(Err(if self.held_by_caller {
                RunError::cancelled()
            } else {
                RunError::internal("the run's actor died")
            }));
        }
    }
}
