//! Grants, queues and settles reservations. The ledger makes the decisions, and this file adds the
//! clock, the waiting and the writes to the store.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use chrono::Utc;
use ghostswarm_protocol::{
    KeyLimits, RunError, RunId, Usage,
    observe::{Observation, observe},
};
use ghostswarm_store::{Store, journal, spend, spend::Charge};

use super::{
    command::PendingReservation,
    ledger::{Decision, Grant, Ledger},
    reservation::{Reservation, Settlement, SettlementSink},
};

/// A reservation whose call is in flight.
struct InFlight {
    /// The most that the call can cost.
    reserved: Charge,
    on_disk: bool,
    billed_if_dropped: bool,
}

pub(super) struct Budgets {
    pub ledger: Ledger,
    /// While the server drains, runs that can resume start no new calls.
    pub draining: bool,
    /// Root runs that must now wait for a top-up (with the cause) or may continue (with `None`).
    /// The tree takes these after each message.
    pub pauses: Vec<(RunId, Option<RunError>)>,
    /// Whether this is a CLI command's temporary server. Its runs do not resume, but a later use of
    /// the command counts what they cost, so all its reservations go on disk.
    in_command: bool,
    store: Store,
    settlement_sink: SettlementSink,
    in_flight: HashMap<u64, InFlight>,
    last_number: u64,
    /// The requests that wait for budget, by API key and in order of arrival.
    waiting: HashMap<Arc<str>, VecDeque<PendingReservation>>,
    /// The keys for which a call waits because calls in flight hold what is left of the key's
    /// limits.
    blocked_keys: HashSet<Arc<str>>,
}

impl Budgets {
    pub fn new(
        ledger: Ledger,
        store: Store,
        settlement_sink: SettlementSink,
        in_command: bool,
    ) -> Self {
        Self {
            ledger,
            draining: false,
            pauses: Vec::new(),
            in_command,
            store,
            settlement_sink,
            in_flight: HashMap::new(),
            last_number: 0,
            waiting: HashMap::new(),
            blocked_keys: HashSet::new(),
        }
    }

    pub fn calls_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Yields the run of each call in flight.
    pub fn callers(&self) -> impl Iterator<Item = &RunId> {
        self.in_flight.values().map(|call| &call.reserved.run)
    }

    /// Whether the run has a call in flight that may be billed in full if it is dropped.
    pub fn has_billed_call(&self, run: &RunId) -> bool {
        self.in_flight.values().any(|call| call.billed_if_dropped && call.reserved.run == *run)
    }

    pub fn set_limits(&mut self, limits: HashMap<Arc<str>, KeyLimits>) {
        self.ledger.set_limits(limits);
        for key in self.waiting.keys().cloned().collect::<Vec<_>>() {
            self.serve_waiting(&key);
        }
    }

    pub fn reserve(&mut self, pending: PendingReservation) {
        // Small calls must not take the budget that a large call is waiting for.
        let key = &pending.run.owner.key;
        let must_queue = self.blocked_keys.contains(key)
            && self
                .waiting
                .get(key)
                .is_some_and(|queue| queue.iter().any(|pending| !pending.reply.is_closed()));
        match if must_queue { Some((pending, true)) } else { self.serve(pending) } {
            Some((pending, on_key)) if pending.wait => {
                let key = pending.run.owner.key.clone();
                self.blocked_keys.extend(on_key.then(|| key.clone()));
                self.waiting.entry(key).or_default().push_back(pending);
            }
            Some((pending, _)) => drop(pending.reply.send(Ok(None))),
            None => {}
        }
    }

    /// Charges a call's cost, and returns what the call had reserved.
    pub fn settle(&mut self, settlement: Settlement) -> Option<Charge> {
        let Settlement { number, usage, millis, step } = settlement;
        let InFlight { reserved, on_disk, .. } = self.in_flight.remove(&number)?;
        if usage.held_tokens > 0 && step.is_none() {
            self.ledger.note_lost_call(&reserved.run);
        }
        let spent = Charge { usage, millis, ..reserved.clone() };
        self.ledger.settle(&reserved, &spent);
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
        self.serve_waiting(&reserved.owner.key);
        Some(reserved)
    }

    /// Tries a key's waiting requests again, in order of arrival.
    pub fn serve_waiting(&mut self, key: &Arc<str>) {
        self.blocked_keys.remove(key);
        let Some(mut queue) = self.waiting.remove(key) else { return };
        let mut unserved = Vec::new();
        while let Some(pending) = queue.pop_front() {
            if let Some((pending, on_key)) = self.serve(pending) {
                unserved.push(pending);
                // Later requests wait for the same budget, and must not take it first.
                if on_key {
                    self.blocked_keys.insert(key.clone());
                    break;
                }
            }
        }
        unserved.into_iter().rev().for_each(|pending| queue.push_front(pending));
        if !queue.is_empty() {
            self.waiting.insert(key.clone(), queue);
        }
    }

    /// Answers a request if that is possible now. Otherwise this returns the request, and whether
    /// it waits for a limit of its key rather than of its run.
    fn serve(&mut self, pending: PendingReservation) -> Option<(PendingReservation, bool)> {
        if pending.reply.is_closed() {
            return None;
        }
        if self.draining && pending.run.resumable || pending.run.is_halted() {
            return Some((pending, false));
        }
        let today = Utc::now().date_naive();
        match self.ledger.decide(&pending.run.owner, &pending.run.id, &pending.request, today) {
            Decision::Wait { on_key } => return Some((pending, on_key)),
            Decision::Spent(error) if pending.run.halt_reason.is_some() => {
                pending.run.set_halt(error);
                return Some((pending, false));
            }
            Decision::Pause(error) => {
                pending.run.slot_released.notify_one();
                self.pauses.push((pending.run.id.root(), Some(error)));
                return Some((pending, false));
            }
            Decision::Spent(error) | Decision::Refuse(error) => {
                drop(pending.reply.send(Err(error)))
            }
            Decision::Grant(grant) => self.grant(pending, grant, today),
        }
        None
    }

    fn grant(
        &mut self,
        PendingReservation { run, request, reply, .. }: PendingReservation,
        grant: Grant,
        day: chrono::NaiveDate,
    ) {
        let reserved = Charge {
            run: run.id.clone(),
            owner: run.owner.clone(),
            day,
            model: request.model,
            usage: Usage::of_call(request.prompt, grant.output, request.price, true),
            millis: grant.time.unwrap_or_default().as_millis() as u64,
        };
        let on_disk =
            run.resumable || self.in_command || self.ledger.limits(&reserved.owner.key).any();
        self.pauses.extend(grant.can_wait.then(|| (run.id.root(), None)));
        self.last_number += 1;
        let number = self.last_number;
        self.ledger.reserve(&reserved);
        let billed_if_dropped = request.billed_if_dropped;
        self.in_flight
            .insert(number, InFlight { reserved: reserved.clone(), on_disk, billed_if_dropped });
        let reservation = Some(Reservation::new(number, grant, self.settlement_sink.clone()));
        if on_disk {
            self.store.commit(
                &run.id,
                move |db| spend::reserve(db, number, &reserved),
                move |stored| drop(reply.send(stored.map(|()| reservation).map_err(Into::into))),
            );
        } else {
            drop(reply.send(Ok(reservation)));
        }
    }
}
