//! A run on a remote worker. Its code holds an ordinary [`Run`], whose commands become requests to
//! the server that keeps its records. The other end is a [`RemoteRunLease`](super::Loan).

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::Addr;
use ghostswarm_protocol::{
    Approval, Consent, Delta, Event, Kind, Output, Owner, RunError, RunId, TraceParent,
    WorkerOutput,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{broadcast, mpsc, oneshot},
    time::Instant,
};

use super::{
    Reservation, ReservationRequest, Run, RunGuard,
    actor::{Command, RunsActor},
    budgets::Ask,
    halt::Halt,
    handle::{Deadline, Replay, Shared},
    ledger::Grant,
    reservation::Settlement,
    taint::Taint,
};

/// Deltas that may wait to be sent. Past that the oldest are dropped, as for a slow reader.
const DELTAS_AHEAD: usize = 1024;

/// Who keeps a run's records.
#[derive(Clone)]
pub(super) enum Keeper {
    Here(Addr<RunsActor>),
    Away(mpsc::UnboundedSender<Sent>),
}

pub(super) enum Sent {
    Command(Box<Command>),
    Halt(RunError),
}

impl Keeper {
    pub fn send(&self, command: Command) {
        match self {
            Self::Here(runs) => runs.do_send(command),
            Self::Away(relay) => drop(relay.send(Sent::Command(Box::new(command)))),
        }
    }
}

/// Where a run stands when a worker takes it.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub(super) id: RunId,
    pub(super) owner: Owner,
    pub(super) resumed: bool,
    pub(super) needs_price: bool,
    pub(super) trace: Option<TraceParent>,
    pub(super) can_halt: bool,
    pub(super) tainted: bool,
    /// What is left of its time budget, and the whole. No two clocks need agree.
    pub(super) time: Option<(Duration, Duration)>,
    pub(super) steps: HashMap<String, Option<String>>,
    pub(super) event_paths: HashSet<String>,
}

/// `ask` pairs a request with its [`Response`], and is a reservation's number.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Emit {
        path: Option<String>,
        event: Event,
    },
    Say(Delta),
    Record {
        path: String,
        result: String,
    },
    Intend {
        ask: u64,
        path: String,
    },
    Consent {
        ask: u64,
        approval: Box<Approval>,
    },
    Reserve {
        ask: u64,
        claim: ReservationRequest,
        patient: bool,
    },
    Settle(Settlement),
    Halt(RunError),
    Finish(Result<WorkerOutput, RunError>),
    /// The worker is stopping. It has settled, and another is to go on.
    HandBack,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Intended {
        ask: u64,
        stored: Result<(), RunError>,
    },
    Consented {
        ask: u64,
        consent: Result<Consent, RunError>,
    },
    Reserved {
        ask: u64,
        grant: Result<Option<Grant>, RunError>,
    },
    /// Somebody reads the run's events, so its deltas are worth sending.
    Followed,
    Cancel,
}

impl Request {
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Finish(_) | Self::HandBack)
    }
}

type Reply<T> = oneshot::Sender<Result<T, RunError>>;

enum Asker {
    Intent(Reply<()>),
    Consent(Reply<Consent>),
    Reservation(Reply<Option<Reservation>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Stay {
    ToTheEnd,
    /// Until it would begin a call or a side effect.
    ForThisStep,
    Leaving,
}

/// Dropping it stops the run.
pub struct Relay {
    run: Run,
    sent: mpsc::UnboundedReceiver<Sent>,
    deltas: Option<broadcast::Receiver<Delta>>,
    askers: HashMap<u64, Asker>,
    last_ask: u64,
    stay: Stay,
}

impl Relay {
    pub fn open(standing: Standing) -> (Self, RunGuard) {
        let Standing {
            id,
            owner,
            resumed,
            needs_price,
            trace,
            can_halt,
            tainted,
            time,
            steps,
            event_paths,
        } = standing;
        let (relay, sent) = mpsc::unbounded_channel();
        let deadline =
            |(left, allowed)| Some(Deadline { at: Instant::now().checked_add(left)?, allowed });
        let run = Run(Arc::new(Shared {
            id,
            kind: Kind::Worker,
            owner,
            // Even a chat's worker must be able to go on elsewhere.
            resumable: true,
            resumed,
            needs_price,
            trace,
            deadline: time.and_then(deadline),
            cancel: Default::default(),
            halt: can_halt.then(Halt::default),
            claimed: false.into(),
            replay: Mutex::new(Replay { steps, event_paths, children: HashMap::new() }),
            listener: None,
            narrator: None,
            stored: Arc::new(false.into()),
            spoken: 0.into(),
            taint: Taint::remote(tainted),
            parked: Default::default(),
            paused: None,
            ended: Default::default(),
            gone: Default::default(),
            followers: Default::default(),
            keeper: Keeper::Away(relay),
        }));
        let (ticket, askers) = (RunGuard::new(run.clone()), HashMap::new());
        (Self { run, sent, deltas: None, askers, last_ask: 0, stay: Stay::ToTheEnd }, ticket)
    }

    /// The next request, in the order in which the run made them. Safe to cancel.
    pub async fn next(&mut self) -> Request {
        loop {
            let deltas = async { self.deltas.as_mut()?.recv().await.ok() };
            let sent = tokio::select! {
                biased;
                Some(delta) = deltas => return Request::Say(delta),
                // The run holds a sender, so this never closes.
                Some(sent) = self.sent.recv() => sent,
            };
            match sent {
                Sent::Halt(why) => return Request::Halt(why),
                Sent::Command(command) => {
                    if let Some(request) = self.translate(*command) {
                        return request;
                    }
                }
            }
        }
    }

    pub fn hear(&mut self, response: Response) {
        match response {
            Response::Intended { ask, stored } => {
                if let Some(Asker::Intent(reply)) = self.askers.remove(&ask) {
                    drop(reply.send(stored));
                }
            }
            Response::Consented { ask, consent } => {
                if let Some(Asker::Consent(reply)) = self.askers.remove(&ask) {
                    drop(reply.send(consent));
                }
            }
            Response::Reserved { ask, grant } => {
                let reserve = |grant| Reservation::new(ask, grant, self.run.0.keeper.clone());
                // One that nobody waits for any more settles here, for nothing.
                let reservation = grant.map(|grant| grant.map(reserve));
                if let Some(Asker::Reservation(reply)) = self.askers.remove(&ask) {
                    drop(reply.send(reservation));
                }
            }
            Response::Followed => {
                let followers = &self.run.0.followers;
                let followers = followers.get_or_init(|| broadcast::Sender::new(DELTAS_AHEAD));
                self.deltas = Some(followers.subscribe());
            }
            Response::Cancel => self.run.0.cancel.cancel(),
        }
    }

    /// Lets the call or side effect in flight end, and hands the run back before the next.
    pub fn wind_down(&mut self) {
        if self.stay == Stay::ToTheEnd {
            self.stay = Stay::ForThisStep;
        }
    }

    /// Hands the run back now.
    pub fn leave(&mut self) {
        self.stay = Stay::Leaving;
        self.run.0.cancel.cancel();
    }

    fn translate(&mut self, command: Command) -> Option<Request> {
        if self.stay != Stay::ToTheEnd && command.begins_a_step() {
            // First, so that the run is cancelled before it sees that nobody will answer.
            self.leave();
            return None;
        }
        let leaving = self.stay == Stay::Leaving;
        Some(match command {
            // What is said of being stopped is untrue of a run that will go on.
            Command::Emit { path: None, .. } if leaving => return None,
            Command::Emit { path, event, .. } => Request::Emit { path, event },
            Command::Record { path, result, .. } => Request::Record { path, result },
            Command::Intend { path, reply, .. } => {
                Request::Intend { ask: self.note(Asker::Intent(reply)), path }
            }
            Command::AwaitConsent { approval, reply } => {
                Request::Consent { ask: self.note(Asker::Consent(reply)), approval }
            }
            Command::Reserve(Ask { claim, patient, reply, .. }) => {
                Request::Reserve { ask: self.note(Asker::Reservation(reply)), claim, patient }
            }
            Command::Settle(settlement) => Request::Settle(settlement),
            Command::Finish { result: Err(_), .. } if leaving => Request::HandBack,
            Command::Finish { result, .. } => {
                Request::Finish(result.and_then(|output| match output {
                    Output::Worker(output) => Ok(output),
                    _ => Err(RunError::internal("a worker gave another kind of result")),
                }))
            }
            // The server has begun the run, and its tools start any children.
            _ => return None,
        })
    }

    fn note(&mut self, asker: Asker) -> u64 {
        self.last_ask += 1;
        self.askers.insert(self.last_ask, asker);
        self.last_ask
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.run.0.cancel.cancel();
    }
}

impl Command {
    fn begins_a_step(&self) -> bool {
        matches!(self, Self::Reserve(_) | Self::Intend { .. } | Self::AwaitConsent { .. })
    }
}
