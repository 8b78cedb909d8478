//! The traits by which tools and runs call `deletion` and `circadian`, which are built on top of
//! them.

use futures_util::future::LocalBoxFuture;
use ghostswarm_protocol::{FailureCase, MemoryId, Owner, RunError, RunId, Sleep, TrialTask};
use ghostswarm_runs::run::Run;

pub(crate) trait MemoryDeleter: Send + Sync {
    /// Deletes a memory or a document. Returns false if the owner has none with that id.
    fn forget<'a>(
        &'a self,
        owner: &'a Owner,
        id: MemoryId,
    ) -> LocalBoxFuture<'a, Result<bool, RunError>>;
}

pub(crate) trait SleepHook: Send + Sync {
    fn is_enabled(&self) -> bool;
    fn request(&self, owner: Owner, sleep: Sleep) -> LocalBoxFuture<'_, Result<RunId, RunError>>;
    /// Records a failure, from which a later sleep may draw a lesson.
    fn note_failure_case(&self, run: &Run, case: FailureCase);
    /// Records a checked task, on which a later sleep may test lessons.
    fn note_trial_task(&self, run: &Run, task: TrialTask);
}
