//! The server's side of a remote run. The [`RemoteRunLease`] holds the run's real guard and real
//! reservations, and acts on the worker's requests.
//!
//! Each step that the worker reports is added to the run's replay, so that whoever takes the run
//! next, here or on another worker, continues from there.

use std::{collections::HashMap, sync::atomic::Ordering};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use ghostswarm_protocol::{Output, RunError, Usage, WorkerOutput, lock};
use tokio::{sync::oneshot, time::Instant};

use super::wire::{Request, Response, RunSnapshot};
use crate::run::{
    command::RunCommand,
    guard::RunGuard,
    handle::Run,
    ledger::ReservationRequest,
    policy::OnExhausted,
    reservation::{Reservation, Settlement},
    state::Deadline,
};

/// How a worker's attempt at a run ended.
pub enum AttemptOutcome {
    Finished(Result<WorkerOutput, RunError>),
    HandedBack,
}

/// The outcome of a request that the server had to wait for.
enum Completed {
    Response(Response),
    Reserved {
        request_id: u64,
        request: Box<ReservationRequest>,
        reservation: Result<Option<Reservation>, RunError>,
    },
}

/// Reservations that the worker has not settled, each with the most that it can have cost. If the
/// worker is lost, that much stays held against the run's budget.
#[derive(Default)]
struct OpenReservations(HashMap<u64, (Reservation, Usage)>);

impl Drop for OpenReservations {
    fn drop(&mut self) {
        self.0.values_mut().for_each(|(reservation, max_usage)| {
            reservation.spend(Usage::of_lost_call(*max_usage))
        });
    }
}

/// A run that a remote worker executes. Dropping the lease fails the run.
pub struct RemoteRunLease {
    // Fields are dropped in order. These two come before the guard, so that the charges reach
    // `Runs` before the run's end does.
    pending: FuturesUnordered<LocalBoxFuture<'static, Completed>>,
    reservations: OpenReservations,
    guard: RunGuard,
}

impl RunGuard {
    /// Begins the run for a remote worker. Returns `None` if the run is already cancelled.
    pub fn lease(mut self) -> Option<RemoteRunLease> {
        self.driving = self.run().state.claim();
        self.driving.then(|| {
            self.run().send(RunCommand::Begin(self.run().id().clone()));
            RemoteRunLease {
                pending: FuturesUnordered::new(),
                reservations: OpenReservations::default(),
                guard: self,
            }
        })
    }
}

impl RemoteRunLease {
    pub fn run(&self) -> &Run {
        self.guard.run()
    }

    pub fn snapshot(&self) -> RunSnapshot {
        let (run, replay) = (self.run(), lock(&self.run().state.replay));
        let time = |Deadline { at, allowed }| (at.duration_since(Instant::now()), allowed);
        RunSnapshot {
            id: run.id().clone(),
            owner: run.owner().clone(),
            resumed: run.is_resumed(),
            start_over_id: run.state.start_over_id.clone(),
            needs_price: run.needs_price(),
            trace: run.trace(),
            can_halt: run.can_halt(),
            fails_on_truncation: run.policy().on_exhausted == OnExhausted::FailOnTruncation,
            tainted: run.is_tainted(),
            time: run.state.deadline.map(time),
            steps: replay.steps.clone(),
            event_paths: replay.event_paths.clone(),
        }
    }

    /// Acts on a request from the worker. Returns the outcome if the request was the worker's last.
    pub async fn on_request(&mut self, request: Request) -> Option<AttemptOutcome> {
        let run = self.run().clone();
        match request {
            Request::Emit { path: None, event } => run.emit(event),
            Request::Emit { path: Some(path), event } => {
                lock(&run.state.replay).event_paths.remove(&path);
                let emitted = path.clone();
                run.emit_once(path, event).await;
                lock(&run.state.replay).event_paths.insert(emitted);
            }
            // A remote worker may drop deltas, so they are not for a client that needs them all.
            Request::Delta(delta) => run.send_to_followers(&delta),
            Request::Record { path, result } => self.record(path, result),
            Request::Intend { request_id, path } => self.intend(request_id, path),
            Request::AwaitApproval { request_id, approval } => {
                let (reply, answer) = oneshot::channel();
                run.send(RunCommand::AwaitApproval { approval, reply });
                run.release_worker_slot();
                self.await_answer(answer, move |decision| Response::ApprovalDecided {
                    request_id,
                    decision,
                });
            }
            Request::Reserve { request_id, request, wait } => {
                let reserve = async move {
                    let reservation = run.request_reservation(request.clone(), wait).await;
                    Completed::Reserved { request_id, request: Box::new(request), reservation }
                };
                self.pending.push(reserve.boxed_local());
            }
            Request::Settle(settlement) => self.settle(settlement),
            Request::Halt(why) => run.halt_new_calls(why),
            Request::Finish(result) => {
                return self.end_attempt(AttemptOutcome::Finished(result));
            }
            Request::HandBack => return self.end_attempt(AttemptOutcome::HandedBack),
        }
        None
    }

    /// Returns the next response for the worker. This method is cancel safe.
    pub async fn next(&mut self) -> Response {
        let is_cancelled = self.run().state.cancel.is_cancelled();
        if is_cancelled {
            self.pending.clear();
        }
        match self.pending.next().await {
            None => std::future::pending().await,
            Some(Completed::Response(response)) => response,
            Some(Completed::Reserved { request_id, request, reservation }) => {
                let hold = |mut reservation: Reservation| {
                    let grant = reservation.grant;
                    // This starts the reservation's clock.
                    reservation.spend(Usage::default());
                    let max_usage =
                        Usage::of_call(request.prompt, grant.output, request.price, true);
                    self.reservations.0.insert(request_id, (reservation, max_usage));
                    grant
                };
                Response::Reserved {
                    request_id,
                    grant: reservation.map(|granted| granted.map(hold)),
                }
            }
        }
    }

    /// Records a step's result, and adds it to the replay.
    pub fn record(&self, path: String, result: String) {
        let run = self.run();
        if run.apply_taint_step(&path, &result) {
            return;
        }
        if run.is_resumable() {
            let (id, path, result) = (run.id().clone(), path.clone(), result.clone());
            run.send(RunCommand::Record { id, path, result });
        }
        lock(&run.state.replay).steps.insert(path, Some(result));
    }

    /// Settles the open reservations as lost calls, which are held in full, and drops the requests
    /// that still wait.
    pub fn forfeit_reservations(&mut self) {
        self.pending.clear();
        self.reservations = OpenReservations::default();
    }

    pub fn finish(mut self, result: Result<WorkerOutput, RunError>) {
        self.forfeit_reservations();
        self.run().finish(result.map(Output::Worker));
        self.guard.driving = false;
    }

    /// Returns the guard so that another worker can continue, unless the run is being stopped.
    pub fn take_back(mut self) -> Option<RunGuard> {
        self.forfeit_reservations();
        let mut guard = self.guard;
        guard.driving = false;
        // A later cancellation claims and ends the run itself. After an earlier cancellation,
        // dropping the guard ends the run.
        guard.run().state.claimed.store(false, Ordering::SeqCst);
        (!guard.run().state.cancel.is_cancelled()).then_some(guard)
    }

    /// Releases the remaining reservations at no cost. A worker settles every reservation that it
    /// received before its last request, so the remaining ones never reached it.
    fn end_attempt(&mut self, outcome: AttemptOutcome) -> Option<AttemptOutcome> {
        self.reservations.0.clear();
        Some(outcome)
    }

    fn settle(&mut self, Settlement { number, usage, step, .. }: Settlement) {
        let Some((mut reservation, _)) = self.reservations.0.remove(&number) else { return };
        reservation.spend(usage);
        if let Some((path, result)) = step {
            if self.run().is_resumable() {
                reservation.settle_with(&path, result.clone());
            }
            lock(&self.run().state.replay).steps.insert(path, Some(result));
        }
    }

    fn intend(&mut self, request_id: u64, path: String) {
        let (run, (reply, stored)) = (self.run().clone(), oneshot::channel());
        lock(&run.state.replay).steps.insert(path.clone(), None);
        if run.is_resumable() {
            run.send(RunCommand::Intend { id: run.id().clone(), path, reply });
        } else {
            drop(reply.send(Ok(())));
        }
        self.await_answer(stored, move |stored| Response::Intended { request_id, stored });
    }

    fn await_answer<T: 'static>(
        &mut self,
        answer: oneshot::Receiver<T>,
        response: impl FnOnce(T) -> Response + 'static,
    ) {
        let answered = async move {
            match answer.await {
                Ok(answer) => Completed::Response(response(answer)),
                // The server is draining or the batch is halted, so this run will be stopped.
                Err(_) => std::future::pending().await,
            }
        };
        self.pending.push(answered.boxed_local());
    }
}
