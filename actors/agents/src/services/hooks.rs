//! The traits by which tools and runs call `deletion` and `circadian`, which are built on top of them.

use futures_util::future::LocalBoxFuture;
use ghostswarm_protocol::{Exam, MemoryId, Owner, RunError, RunId, Setback, Sleep};
use ghostswarm_runs::run::Run;

pub(crate) trait Forgetter: Send + Sync {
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
    fn note_setback(&self, run: &Run, setback: Setback);
    /// Records a checked task, on which a later sleep may test lessons.
    fn note_exam(&self, run: &Run, exam: Exam);
}
