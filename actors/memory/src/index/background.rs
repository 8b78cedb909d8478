//! The one thread on which all indexes build and free their graphs. A panic ends only its job.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{LazyLock, mpsc},
    thread,
};

type Job = Box<dyn FnOnce() + Send>;

/// The queue needs no limit, because an index has at most one job in it to grow a graph and one to
/// free a graph.
static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, inbox) = mpsc::channel::<Job>();
    let work = move || {
        for job in inbox {
            let _ = catch_unwind(AssertUnwindSafe(job));
        }
    };
    if let Err(error) = thread::Builder::new().name("vector-index".into()).spawn(work) {
        tracing::warn!("large memories will be searched more slowly: no thread started: {error}");
    }
    jobs
});

/// Runs a job after those that are already queued.
pub(super) fn run(job: impl FnOnce() + Send + 'static) {
    let _ = JOBS.send(Box::new(job));
}
