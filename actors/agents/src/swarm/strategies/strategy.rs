//! The trait that every strategy implements.

use ghostswarm_protocol::{RunError, RunId, StopReason};

use crate::swarm::{
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    worker_result::WorkerResult,
};

/// A strategy must decide only from the job and from the workers' results, in their order. A replay
/// then repeats its decisions, which is all that it takes to resume a job after a crash.
pub(super) trait Strategy {
    /// Requests the workers that are needed now, or returns why the job is over. It is called at
    /// the start and after each `on_result`. Unless it stops the job, it must leave a worker in
    /// flight.
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason>;

    /// Records how a worker ended. It may request further workers, such as a retry.
    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    );

    /// Prepares for `conclude`, when the job's time has run out with workers in flight.
    fn on_timeout(&mut self, _state: &mut SwarmState) {}

    /// Builds the best result so far. It may be called at any point, since time may run out.
    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError>;
}
