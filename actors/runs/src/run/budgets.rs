//! Reservations: who holds one, who waits for one, and keeping them on disk.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use actix::Addr;
use chrono::Utc;
use ghostswarm_protocol::{
    KeyLimits, RunError, RunId, Usage,
    observe::{Observation, observe},
};
use ghostswarm_store::{Store, journal, spend, spend::Charge};
use tokio::sync::oneshot;

use super::{
    Run,
    actor::RunsActor,
    ledger::{Decision, Grant, Ledger, ReservationRequest},
    relay::Keeper,
    reservation::{Reservation, Settlement},
};

/// A request for a reservation.
pub(super) struct Ask {
    pub run: Run,
    pub claim: ReservationRequest,
    /// Where there is no room yet, an ask that is not patient gets `None`.
    pub patient: bool,
    pub reply: oneshot::Sender<Result<Option<Reservation>, RunError>>,
}

struct Hold {
    most: Charge,
    on_disk: bool,
    billed_if_dropped: bool,
}

pub(super) struct Budgets {
    pub ledger: Ledger,
    /// While the server drains, runs that can resume start no new calls.
    pub draining: bool,
    /// Root runs that must now wait for a top-up, each with the cause, or without one go on.
    /// The tree takes these after each command.
    pub pauses: Vec<(RunId, Option<RunError>)>,
    /// This is a command's own runtime. Its runs do not resume, but a later run of the command
    /// counts what they cost, so all reservations go on disk.
    in_command: bool,
    store: Store,
    runs: Addr<RunsActor>,
    holds: HashMap<u64, Hold>,
    last_number: u64,
    /// By key, in order of arrival.
    waiting: HashMap<Arc<str>, VecDeque<Ask>>,
    /// Keys for whose own room a call waits, which means that another is in flight.
    blocked: HashSet<Arc<str>>,
}

impl Budgets {
    pub fn new(ledger: Ledger, store: Store, runs: Addr<RunsActor>, in_command: bool) -> Self {
        Self {
            ledger,
            draining: false,
            pauses: Vec::new(),
            in_command,
            store,
            runs,
            holds: HashMap::new(),
            last_number: 0,
            waiting: HashMap::new(),
            blocked: HashSet::new(),
        }
    }

    pub fn calls_in_flight(&self) -> usize {
        self.holds.len()
    }

    /// The run of each call in flight.
    pub fn callers(&self) -> impl Iterator<Item = &RunId> {
        self.holds.values().map(|hold| &hold.most.run)
    }

    /// Whether the run has a call in flight that may be billed in full if it is dropped.
    pub fn has_billed_call(&self, run: &RunId) -> bool {
        self.holds.values().any(|hold| hold.billed_if_dropped && hold.most.run == *run)
    }

    pub fn set_limits(&mut self, limits: HashMap<Arc<str>, KeyLimits>) {
        self.ledger.set_limits(limits);
        for key in self.waiting.keys().cloned().collect::<Vec<_>>() {
            self.serve_waiting(&key);
        }
    }

    pub fn reserve(&mut self, ask: Ask) {
        // Small calls must not take the room that a large one is waiting for.
        let key = &ask.run.owner().key;
        let behind = self.blocked.contains(key)
            && self
                .waiting
                .get(key)
                .is_some_and(|queue| queue.iter().any(|ask| !ask.reply.is_closed()));
        match if behind { Some((ask, true)) } else { self.serve(ask) } {
            Some((ask, on_key)) if ask.patient => {
                let key = ask.run.owner().key.clone();
                self.blocked.extend(on_key.then(|| key.clone()));
                self.waiting.entry(key).or_default().push_back(ask);
            }
            Some((ask, _)) => drop(ask.reply.send(Ok(None))),
            None => {}
        }
    }

    /// Books a call's cost, and gives the run that made it.
    pub fn settle(&mut self, settlement: Settlement) -> Option<RunId> {
        let Settlement { number, usage, millis, step } = settlement;
        let Hold { most, on_disk, .. } = self.holds.remove(&number)?;
        if usage.held_tokens > 0 && step.is_none() {
            self.ledger.note_lost_call(&most.run);
        }
        let spent = Charge { usage, millis, ..most.clone() };
        self.ledger.settle(&most, &spent);
        observe(Observation::Charged { model: &spent.model, usage });
        self.store.queue(move |db| {
            if on_disk {
                spend::release(db, &spent.run, number)?;
            }
            if let Some((path, result)) = &step {
                journal::record_step(db, &spent.run, path, Some(result))?;
            }
            if spent.usage.calls > 0 { spend::charge(db, &spent) } else { Ok(()) }
        });
        self.serve_waiting(&most.owner.key);
        Some(most.run)
    }

    pub fn serve_waiting(&mut self, key: &Arc<str>) {
        self.blocked.remove(key);
        let Some(mut queue) = self.waiting.remove(key) else { return };
        let mut passed_over = Vec::new();
        while let Some(ask) = queue.pop_front() {
            if let Some((ask, on_key)) = self.serve(ask) {
                passed_over.push(ask);
                // Those behind it wait for the same room, and must not take it first.
                if on_key {
                    self.blocked.insert(key.clone());
                    break;
                }
            }
        }
        passed_over.into_iter().rev().for_each(|ask| queue.push_front(ask));
        if !queue.is_empty() {
            self.waiting.insert(key.clone(), queue);
        }
    }

    /// Answers the ask, or gives it back with whether it waits for its key's room.
    fn serve(&mut self, ask: Ask) -> Option<(Ask, bool)> {
        if ask.reply.is_closed() {
            return None;
        }
        if self.draining && ask.run.is_resumable() || ask.run.is_halted() {
            return Some((ask, false));
        }
        let today = Utc::now().date_naive();
        match self.ledger.decide(&ask.run.owner().key, ask.run.id(), &ask.claim, today) {
            Decision::Wait { on_key } => return Some((ask, on_key)),
            Decision::Spent(error) if ask.run.can_halt() => {
                ask.run.halt(error);
                return Some((ask, false));
            }
            Decision::Pause(error) => {
                ask.run.park();
                self.pauses.push((ask.run.id().root(), Some(error)));
                return Some((ask, false));
            }
            Decision::Spent(error) | Decision::Refuse(error) => drop(ask.reply.send(Err(error))),
            Decision::Grant(grant) => self.grant(ask, grant, today),
        }
        None
    }

    fn grant(&mut self, Ask { run, claim, reply, .. }: Ask, grant: Grant, day: chrono::NaiveDate) {
        let most = Charge {
            run: run.id().clone(),
            owner: run.owner().clone(),
            day,
            model: claim.model,
            usage: Usage::of_call(claim.prompt, grant.output, claim.price, true),
            millis: grant.time.unwrap_or_default().as_millis() as u64,
        };
        let on_disk =
            run.is_resumable() || self.in_command || self.ledger.limits(&most.owner.key).any();
        self.pauses.extend(grant.can_wait.then(|| (run.id().root(), None)));
        self.last_number += 1;
        let number = self.last_number;
        self.ledger.reserve(&most);
        let billed_if_dropped = claim.billed_if_dropped;
        self.holds.insert(number, Hold { most: most.clone(), on_disk, billed_if_dropped });
        let reservation = Some(Reservation::new(number, grant, Keeper::Here(self.runs.clone())));
        if on_disk {
            self.store.commit(
                run.id(),
                move |db| spend::reserve(db, number, &most),
                move |stored| drop(reply.send(stored.map(|()| reservation).map_err(Into::into))),
            );
        } else {
            drop(reply.send(Ok(reservation)));
        }
    }
}
