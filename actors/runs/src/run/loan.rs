//! A run that is lent to a remote worker, as the server holds it: the real ticket and the real
//! reservations. The other end is a [`Relay`](super::Relay).
//!
//! Each step that the worker reports joins the run's replay, so that whoever takes the run next,
//! here or elsewhere, goes on from there.

use std::{collections::HashMap, sync::atomic::Ordering};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use ghostswarm_protocol::{Output, RunError, Usage, WorkerOutput, lock};
use tokio::{sync::oneshot, time::Instant};

use super::{
    Request, Reservation, ReservationRequest, Response, Run, RunGuard, Standing, actor::Command,
    handle::Deadline, reservation::Settlement,
};

/// Why a worker has no more to say.
pub enum Over {
    Finished(Result<WorkerOutput, RunError>),
    HandedBack,
}

enum Answered {
    Plainly(Response),
    Reserved {
        ask: u64,
        claim: Box<ReservationRequest>,
        reservation: Result<Option<Reservation>, RunError>,
    },
}

/// Reservations that the worker has not settled, each with the most that it can have cost. If the
/// worker is lost, that much is held.
#[derive(Default)]
struct Holds(HashMap<u64, (Reservation, Usage)>);

impl Drop for Holds {
    fn drop(&mut self) {
        self.0
            .values_mut()
            .for_each(|(reservation, most)| reservation.spend(Usage::of_lost_call(*most)));
    }
}

pub struct RemoteRunLease {
    // Before the ticket, so that charges reach `Runs` before the run's end does.
    asks: FuturesUnordered<LocalBoxFuture<'static, Answered>>,
    holds: Holds,
    ticket: RunGuard,
}

impl RunGuard {
    /// `None` if the run was cancelled before this.
    pub fn lend(mut self) -> Option<RemoteRunLease> {
        self.driving = self.run().claim();
        self.driving.then(|| {
            self.run().send(Command::Begin(self.run().id().clone()));
            RemoteRunLease { asks: FuturesUnordered::new(), holds: Holds::default(), ticket: self }
        })
    }
}

impl Run {
    pub async fn until_cancelled(&self) {
        self.0.cancel.cancelled().await;
    }

    /// Whether anybody has read its events while it ran.
    pub fn is_followed(&self) -> bool {
        self.0.followers.get().is_some()
    }
}

impl RemoteRunLease {
    pub fn run(&self) -> &Run {
        self.ticket.run()
    }

    pub fn standing(&self) -> Standing {
        let (run, replay) = (self.run(), lock(&self.run().0.replay));
        let time = |Deadline { at, allowed }| (at.duration_since(Instant::now()), allowed);
        Standing {
            id: run.id().clone(),
            owner: run.owner().clone(),
            resumed: run.is_resumed(),
            needs_price: run.needs_price(),
            trace: run.trace(),
            can_halt: run.can_halt(),
            tainted: run.is_tainted(),
            time: run.0.deadline.map(time),
            steps: replay.steps.clone(),
            event_paths: replay.event_paths.clone(),
        }
    }

    pub async fn obey(&mut self, request: Request) -> Option<Over> {
        let run = self.run().clone();
        match request {
            Request::Emit { path: None, event } => run.emit(event),
            Request::Emit { path: Some(path), event } => {
                lock(&run.0.replay).event_paths.remove(&path);
                let noted = path.clone();
                run.emit_once(path, event).await;
                lock(&run.0.replay).event_paths.insert(noted);
            }
            Request::Say(delta) => run.say(delta).await,
            Request::Record { path, result } => self.record(path, result),
            Request::Intend { ask, path } => self.intend(ask, path),
            Request::Consent { ask, approval } => {
                let (reply, answer) = oneshot::channel();
                run.send(Command::AwaitConsent { approval, reply });
                run.park();
                self.await_answer(answer, move |consent| Response::Consented { ask, consent });
            }
            Request::Reserve { ask, claim, patient } => {
                let reserve = async move {
                    let reservation = run.ask(claim.clone(), patient).await;
                    Answered::Reserved { ask, claim: Box::new(claim), reservation }
                };
                self.asks.push(reserve.boxed_local());
            }
            Request::Settle(settlement) => self.settle(settlement),
            Request::Halt(why) => run.halt(why),
            Request::Finish(result) => {
                return self.over(Over::Finished(result));
            }
            Request::HandBack => return self.over(Over::HandedBack),
        }
        None
    }

    /// The next answer for the worker. Safe to cancel.
    pub async fn next(&mut self) -> Response {
        let is_cancelled = self.run().0.cancel.is_cancelled();
        if is_cancelled {
            self.asks.clear();
        }
        match self.asks.next().await {
            None => std::future::pending().await,
            Some(Answered::Plainly(response)) => response,
            Some(Answered::Reserved { ask, claim, reservation }) => {
                let hold = |mut reservation: Reservation| {
                    let grant = reservation.grant;
                    // Starts its clock.
                    reservation.spend(Usage::default());
                    let most = Usage::of_call(claim.prompt, grant.output, claim.price, true);
                    self.holds.0.insert(ask, (reservation, most));
                    grant
                };
                Response::Reserved { ask, grant: reservation.map(|granted| granted.map(hold)) }
            }
        }
    }

    pub fn record(&self, path: String, result: String) {
        let run = self.run();
        if run.take_taint_step(&path, &result) {
            return;
        }
        if run.is_resumable() {
            let (id, path, result) = (run.id().clone(), path.clone(), result.clone());
            run.send(Command::Record { id, path, result });
        }
        lock(&run.0.replay).steps.insert(path, Some(result));
    }

    /// Holds the open reservations in full, and grants no more.
    pub fn foreclose(&mut self) {
        self.asks.clear();
        self.holds = Holds::default();
    }

    pub fn finish(mut self, result: Result<WorkerOutput, RunError>) {
        self.foreclose();
        self.run().finish(result.map(Output::Worker));
        self.ticket.driving = false;
    }

    /// Gives the ticket for another worker, unless the run is being stopped.
    pub fn take_back(mut self) -> Option<RunGuard> {
        self.foreclose();
        let mut ticket = self.ticket;
        ticket.driving = false;
        // A cancel that comes after this ends the run itself. For an earlier one, the drop does.
        ticket.run().0.claimed.store(false, Ordering::SeqCst);
        (!ticket.run().0.cancel.is_cancelled()).then_some(ticket)
    }

    /// A worker settles all that it knew of, so what is left never reached it.
    fn over(&mut self, over: Over) -> Option<Over> {
        self.holds.0.clear();
        Some(over)
    }

    fn settle(&mut self, Settlement { number, usage, step, .. }: Settlement) {
        let Some((mut reservation, _)) = self.holds.0.remove(&number) else { return };
        reservation.spend(usage);
        if let Some((path, result)) = step {
            if self.run().is_resumable() {
                reservation.settle_with(&path, result.clone());
            }
            lock(&self.run().0.replay).steps.insert(path, Some(result));
        }
    }

    fn intend(&mut self, ask: u64, path: String) {
        let (run, (reply, stored)) = (self.run().clone(), oneshot::channel());
        lock(&run.0.replay).steps.insert(path.clone(), None);
        if run.is_resumable() {
            run.send(Command::Intend { id: run.id().clone(), path, reply });
        } else {
            drop(reply.send(Ok(())));
        }
        self.await_answer(stored, move |stored| Response::Intended { ask, stored });
    }

    fn await_answer<T: 'static>(
        &mut self,
        answer: oneshot::Receiver<T>,
        response: impl FnOnce(T) -> Response + 'static,
    ) {
        let answered = async move {
            match answer.await {
                Ok(answer) => Answered::Plainly(response(answer)),
                // The server is draining or its batch is halted, so this run will be stopped.
                Err(_) => std::future::pending().await,
            }
        };
        self.asks.push(answered.boxed_local());
    }
}
