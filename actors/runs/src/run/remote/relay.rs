//! The worker's side of a remote run. The run's code holds an ordinary [`Run`], and the [`Relay`]
//! turns its commands into requests to the server that keeps its records.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ghostswarm_protocol::{ApprovalDecision, Delta, Kind, Output, RunError};
use tokio::{
    sync::{broadcast, mpsc},
    time::Instant,
};

use super::wire::{Request, Response, RunSnapshot};
use crate::run::{
    command::{CommandSink, PendingReservation, Relayed, Reply, RunCommand},
    guard::RunGuard,
    handle::Run,
    policy::{OnExhausted, RunPolicy},
    reservation::Reservation,
    state::{Deadline, Halt, Replay, RunState},
    taint_state::Taint,
};

/// How many deltas may wait to be sent. Beyond that the oldest are dropped, as for a slow reader.
const DELTA_BUFFER: usize = 1024;

/// The reply channel of a request that the server has not answered yet.
enum PendingReply {
    Intent(Reply<()>),
    Approval(Reply<ApprovalDecision>),
    Reservation(Reply<Option<Reservation>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The worker executes the run to its end.
    Running,
    /// The worker hands the run back before it begins another call or side effect.
    Draining,
    /// The run is cancelled here, and is being handed back.
    HandingBack,
}

/// Forwards one run's commands to the server. Dropping the relay stops the run.
pub struct Relay {
    run: Run,
    relayed: mpsc::UnboundedReceiver<Relayed>,
    deltas: Option<broadcast::Receiver<Delta>>,
    pending: HashMap<u64, PendingReply>,
    last_request_id: u64,
    phase: Phase,
}

impl Relay {
    pub fn open(snapshot: RunSnapshot) -> (Self, RunGuard) {
        let RunSnapshot {
            id,
            owner,
            resumed,
            start_over_id,
            needs_price,
            trace,
            can_halt,
            fails_on_truncation,
            tainted,
            time,
            steps,
            event_paths,
        } = snapshot;
        let (relay, relayed) = mpsc::unbounded_channel();
        let deadline =
            |(left, allowed)| Some(Deadline { at: Instant::now().checked_add(left)?, allowed });
        let on_exhausted =
            if fails_on_truncation { OnExhausted::FailOnTruncation } else { OnExhausted::Fail };
        let state = Arc::new(RunState {
            id,
            kind: Kind::Worker,
            // The server applies the rest of the policy, since it keeps the budget and the records.
            policy: RunPolicy { on_exhausted, ..RunPolicy::default() },
            owner,
            // Even a chat's worker must be able to continue on another machine.
            resumable: true,
            resumed,
            start_over_id,
            needs_price,
            trace,
            deadline: time.and_then(deadline),
            cancel: Default::default(),
            halt_reason: can_halt.then(Halt::default),
            claimed: false.into(),
            replay: Mutex::new(Replay { steps, event_paths, children: HashMap::new() }),
            delta_sink: None,
            progress_sink: None,
            stored: Arc::new(false.into()),
            deltas_sent: 0.into(),
            notes: Arc::default(),
            taint: Taint::remote(tainted),
            taint_parent: None,
            slot_released: Default::default(),
            paused: None,
            ended: Default::default(),
            unloaded: Default::default(),
            followers: Default::default(),
        });
        let run = Run { state, sink: CommandSink::Remote(relay) };
        let (guard, pending) = (RunGuard::new(run.clone()), HashMap::new());
        (
            Self { run, relayed, deltas: None, pending, last_request_id: 0, phase: Phase::Running },
            guard,
        )
    }

    /// Returns the next request, in the order in which the run made them. This is cancel safe.
    pub async fn next(&mut self) -> Request {
        loop {
            let deltas = async { self.deltas.as_mut()?.recv().await.ok() };
            let relayed = tokio::select! {
                biased;
                Some(delta) = deltas => return Request::Delta(delta),
                // The run holds a sender, so this channel never closes.
                Some(relayed) = self.relayed.recv() => relayed,
            };
            match relayed {
                Relayed::Halt(why) => return Request::Halt(why),
                Relayed::Command(command) => {
                    if let Some(request) = self.translate(*command) {
                        return request;
                    }
                }
            }
        }
    }

    /// Passes the server's response to the part of the run that waits for it.
    pub fn on_response(&mut self, response: Response) {
        match response {
            Response::Intended { request_id, stored } => {
                if let Some(PendingReply::Intent(reply)) = self.pending.remove(&request_id) {
                    drop(reply.send(stored));
                }
            }
            Response::ApprovalDecided { request_id, decision } => {
                if let Some(PendingReply::Approval(reply)) = self.pending.remove(&request_id) {
                    drop(reply.send(decision));
                }
            }
            Response::Reserved { request_id, grant } => {
                let reserve =
                    |grant| Reservation::new(request_id, grant, self.run.sink.for_settlements());
                // A reservation that nobody waits for any more is dropped here, and settles at no
                // cost.
                let reservation = grant.map(|grant| grant.map(reserve));
                if let Some(PendingReply::Reservation(reply)) = self.pending.remove(&request_id) {
                    drop(reply.send(reservation));
                }
            }
            Response::Followed => {
                let followers = &self.run.state.followers;
                let followers = followers.get_or_init(|| broadcast::Sender::new(DELTA_BUFFER));
                self.deltas = Some(followers.subscribe());
            }
            Response::Cancel => self.run.state.cancel.cancel(),
        }
    }

    /// Lets the call or side effect in flight end, and hands the run back before the next.
    pub fn wind_down(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Draining;
        }
    }

    /// Hands the run back now.
    pub fn leave(&mut self) {
        self.phase = Phase::HandingBack;
        self.run.state.cancel.cancel();
    }

    fn translate(&mut self, command: RunCommand) -> Option<Request> {
        if self.phase != Phase::Running && begins_a_step(&command) {
            // Cancel the run before the command is dropped, or the run would see a lost reply.
            self.leave();
            return None;
        }
        let handing_back = self.phase == Phase::HandingBack;
        Some(match command {
            // The run will continue elsewhere, so its events about being stopped are dropped.
            RunCommand::Emit { path: None, .. } if handing_back => return None,
            RunCommand::Emit { path, event, .. } => Request::Emit { path, event },
            RunCommand::Record { path, result, .. } => Request::Record { path, result },
            RunCommand::Intend { path, reply, .. } => {
                Request::Intend { request_id: self.register(PendingReply::Intent(reply)), path }
            }
            RunCommand::AwaitApproval { approval, reply } => Request::AwaitApproval {
                request_id: self.register(PendingReply::Approval(reply)),
                approval,
            },
            RunCommand::Reserve(PendingReservation { request, wait, reply, .. }) => {
                Request::Reserve {
                    request_id: self.register(PendingReply::Reservation(reply)),
                    request,
                    wait,
                }
            }
            RunCommand::Settle(settlement) => Request::Settle(settlement),
            RunCommand::Finish { result: Err(_), .. } if handing_back => Request::HandBack,
            RunCommand::Finish { result, .. } => {
                Request::Finish(result.and_then(|output| match output {
                    Output::Worker(output) => Ok(output),
                    _ => Err(RunError::internal("a worker gave another kind of result")),
                }))
            }
            // The other commands are not forwarded: the server has already begun the run, and the
            // server's tools start any children.
            _ => return None,
        })
    }

    fn register(&mut self, asker: PendingReply) -> u64 {
        self.last_request_id += 1;
        self.pending.insert(self.last_request_id, asker);
        self.last_request_id
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.run.state.cancel.cancel();
    }
}

fn begins_a_step(command: &RunCommand) -> bool {
    matches!(
        command,
        RunCommand::Reserve(_) | RunCommand::Intend { .. } | RunCommand::AwaitApproval { .. }
    )
}
