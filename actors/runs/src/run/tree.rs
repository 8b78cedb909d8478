//! The tree of live runs: how a run enters it, adds events, is stopped, and leaves it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, Event, Kind, Output, RunError, RunId, lock};
use ghostswarm_store::{Store, journal, journal::SavedRun, runs, runs::RunHeader, spend::Charge};
use tokio::sync::watch;

use super::{
    budgets::Budgets,
    command::CommandSink,
    guard::RunGuard,
    handle::Run,
    live::{ClientOptions, LiveRun},
    policy::{DeadlinePolicy, OnExhausted, PolicyLookup, RunPolicy},
    reservation::Settlement,
    state::{Deadline, Ended, Halt, RunState},
    taint_state::{TAINTED, Taint},
};

pub(super) struct Tree {
    pub live: HashMap<RunId, LiveRun>,
    pub budgets: Budgets,
    /// How many root runs are live.
    pub roots: usize,
    /// How many of the live root runs cannot resume.
    pub unresumable_roots: usize,
    pub store: Store,
    sink: CommandSink,
    policy_of: PolicyLookup,
}

impl Tree {
    pub fn new(budgets: Budgets, store: Store, sink: CommandSink, policy_of: PolicyLookup) -> Self {
        let live = HashMap::new();
        Self { live, budgets, roots: 0, unresumable_roots: 0, store, sink, policy_of }
    }

    pub fn policy(&self, kind: Kind) -> RunPolicy {
        (self.policy_of)(kind)
    }

    /// Makes a run live, either as a new run or from what an earlier execution `saved`.
    pub fn enter(
        &mut self,
        header: RunHeader,
        mut saved: Option<SavedRun>,
        mut client: ClientOptions,
    ) -> RunGuard {
        let (id, created_at, report_to) =
            (header.id.clone(), header.created_at, client.report_to.take());
        let parent = id.parent().and_then(|parent| self.live.get_mut(&parent)).map(|parent| {
            parent.children.insert(id.clone());
            parent.run.state.clone()
        });
        if parent.is_none() {
            self.roots += 1;
            self.unresumable_roots += usize::from(!header.resumable);
        }
        let state = self.open_state(header, parent, saved.as_mut(), client);
        let run = Run { state: Arc::new(state), sink: self.sink.clone() };
        let mut live = LiveRun::new(run.clone(), created_at, report_to);
        if let Some(saved) = saved {
            live.restore(saved);
        } else if run.is_resumable() && run.is_tainted() {
            let id = id.clone();
            self.store.queue(move |db| journal::record_step(db, &id, TAINTED, Some("true")));
        }
        self.live.insert(id, live);
        RunGuard::new(run)
    }

    /// Opens a run's account in the ledger, and builds its state with what it inherits from
    /// `parent`.
    fn open_state(
        &mut self,
        header: RunHeader,
        parent: Option<Arc<RunState>>,
        saved: Option<&mut SavedRun>,
        client: ClientOptions,
    ) -> RunState {
        let RunHeader { id, kind, owner, resumable, budget, created_at, .. } = header;
        let mut policy = self.policy(kind);
        let mut deadline = Deadline::of(budget, created_at)
            .filter(|_| policy.deadline == DeadlinePolicy::FromCreation);
        let mut halt_reason = (policy.on_exhausted == OnExhausted::Halt).then(Halt::default);
        let (mut progress_sink, mut resumed) = (client.delta_sink.clone(), saved.is_some());
        let mut trace = client.trace.or_else(|| saved.as_ref()?.trace());
        let mut start_over_id = saved.as_ref().and_then(|saved| saved.start_over_id());
        let mut stored = Arc::new(AtomicBool::new(!client.unstored));
        if let Some(parent) = &parent {
            stored.clone_from(&parent.stored);
            progress_sink.clone_from(&parent.progress_sink);
            halt_reason.clone_from(&parent.halt_reason);
            trace = parent.trace;
            if parent.policy.on_exhausted == OnExhausted::FailOnTruncation {
                policy.on_exhausted = OnExhausted::FailOnTruncation;
            }
            if parent.policy.deadline == DeadlinePolicy::PerChild {
                deadline = Deadline::of(budget, Utc::now());
            }
            deadline = deadline.into_iter().chain(parent.deadline).min_by_key(|limit| limit.at);
            resumed |= parent.resumed;
            start_over_id = start_over_id.or_else(|| parent.start_over_id.clone());
        }
        let spent = saved.as_ref().map(|saved| saved.run.usage).unwrap_or_default();
        let was_paused = saved.as_ref().is_some_and(|saved| saved.run.error.is_some());
        let takes_top_ups = resumable
            && id.is_root()
            && matches!(policy.on_exhausted, OnExhausted::AwaitTopUp { .. });
        self.budgets.ledger.open(id.clone(), budget, spent, takes_top_ups);
        let taint_parent = parent.filter(|parent| !parent.policy.independent_children);
        let parent_taint = taint_parent.as_ref().map(|parent| &parent.taint);
        RunState {
            needs_price: self.budgets.ledger.needs_price(&owner.key, &id),
            taint: Taint::new(parent_taint, saved.map(|saved| &mut saved.steps)),
            taint_parent,
            id,
            kind,
            policy,
            owner,
            resumable,
            resumed,
            start_over_id,
            stored,
            trace,
            deadline,
            cancel: Default::default(),
            halt_reason,
            claimed: false.into(),
            replay: Mutex::default(),
            delta_sink: client.delta_sink,
            progress_sink,
            deltas_sent: 0.into(),
            notes: Arc::default(),
            slot_released: Default::default(),
            paused: takes_top_ups.then(|| watch::Sender::new(was_paused)),
            ended: Default::default(),
            unloaded: Default::default(),
            followers: Default::default(),
        }
    }

    pub fn begin(&mut self, id: RunId) {
        let Some(live) = self.live.get_mut(&id) else { return };
        // A run begins again if its remote worker is lost, even in the middle of a side effect.
        let attempt = live.attempt + u32::from(live.has_begun);
        (live.attempt, live.has_begun, live.side_effect_in_flight) = (attempt, true, false);
        self.emit(id.clone(), None, Event::Started { attempt });
        self.store.queue(move |db| runs::begin(db, &id, attempt));
    }

    pub fn emit(&mut self, id: RunId, path: Option<String>, event: Event) {
        if !id.is_root()
            && matches!(event, Event::ApprovalNeeded { .. } | Event::ApprovalAnswered { .. })
        {
            self.emit(id.root(), None, event.clone());
        }
        if let Event::Warning { message } = &event {
            // Each call of a run may repeat a warning.
            if self
                .live
                .get(&id)
                .is_some_and(|live| lock(&live.run.state.notes).warnings.contains(message))
            {
                return;
            }
            self.note_warning(&id, message);
        }
        self.record(id, path, event);
    }

    /// Notes a run's warning, and adds it to the events of each ancestor that does not have it yet.
    fn note_warning(&mut self, id: &RunId, message: &str) {
        for run in std::iter::successors(Some(id.clone()), RunId::parent) {
            let is_new =
                self.live.get(&run).is_some_and(|live| lock(&live.run.state.notes).warn(message));
            if is_new && run != *id {
                self.record(run, None, Event::Warning { message: message.into() });
            }
        }
    }

    fn record(&mut self, id: RunId, path: Option<String>, event: Event) {
        let Some(live) = self.live.get_mut(&id) else { return };
        // A run that is being suspended will resume, so its events about being stopped are dropped.
        let suspended = live.run.is_resumable()
            && live.stop_reason.as_ref().is_some_and(|why| why.code == ErrorCode::ShuttingDown);
        let is_withheld = !live.run.is_stored() && !matches!(event, Event::Started { .. });
        if is_withheld || (suspended && path.is_none()) {
            return;
        }
        live.last_seq += 1;
        let (seq, time) = (live.last_seq, Utc::now());
        self.store
            .queue(move |db| journal::record_event(db, &id, seq, time, path.as_deref(), &event));
        live.changed.send_replace(());
    }

    /// Stops a run and its descendants. Each one ends with `why`, unless it already has a result.
    pub fn stop(&mut self, id: &RunId, why: &RunError) {
        let Some(live) = self.live.get_mut(id) else { return };
        live.stop_reason.get_or_insert_with(|| why.clone());
        live.run.state.cancel.cancel();
        if live.run.state.claim() {
            return self.finish(id, Err(why.clone()));
        }
        self.stop_children(id, why);
    }

    /// Stops a batch's children as a shutdown would, unless that would waste a call in flight or
    /// leave a side effect's outcome unknown. Returns `true` once no child is live.
    pub fn suspend_children(&mut self, id: &RunId) -> bool {
        let is_below = |run: &RunId| run.lineage().any(|above| above == id.as_str());
        let is_busy = self.budgets.callers().any(is_below)
            || self.live.iter().any(|(run, live)| live.side_effect_in_flight && is_below(run));
        if !is_busy {
            self.stop_children(id, &RunError::shutting_down());
        }
        self.live.get(id).is_none_or(|batch| batch.children.is_empty())
    }

    fn stop_children(&mut self, id: &RunId, why: &RunError) {
        let children = self.live.get(id).map(|live| live.children.clone()).unwrap_or_default();
        children.iter().for_each(|child| self.stop(child, why));
    }

    /// Takes a run's result. The run leaves the tree after its children, so that its usage
    /// includes all of theirs.
    pub fn finish(&mut self, id: &RunId, result: Result<Output, RunError>) {
        let Some(live) = self.live.get_mut(id) else { return };
        let lets_calls_finish = live.run.policy().finish_billed_calls
            && live.run.can_halt()
            && live.stop_reason.is_none()
            && result.is_ok();
        live.result = Some(result.map_err(|error| live.stop_reason.clone().unwrap_or(error)));
        if lets_calls_finish {
            self.stop_children_after_their_calls(id);
        } else {
            self.stop_children(id, &RunError::cancelled());
        }
        self.leave_if_ready(id);
    }

    /// Stops the children of a batch's row, but lets their billed calls end and report their cost.
    /// A dropped call holds its whole reservation, and a few of those in each row would use up the
    /// batch's budget. Nobody waits for a single row, so the delay does no harm.
    fn stop_children_after_their_calls(&mut self, id: &RunId) {
        for child in self.live.get(id).map(|live| live.children.clone()).unwrap_or_default() {
            match self.live.get_mut(&child).filter(|_| self.budgets.has_billed_call(&child)) {
                Some(live) => {
                    live.stop_reason = live.stop_reason.take().or(Some(RunError::cancelled()))
                }
                None => self.stop(&child, &RunError::cancelled()),
            }
        }
    }

    /// Charges a call's cost, and stops its run if the run was kept alive only for that call.
    pub fn settle(&mut self, settlement: Settlement) {
        let has_answered = settlement.usage.completion_tokens > 0;
        let Some(Charge { run: id, model, .. }) = self.budgets.settle(settlement) else { return };
        if let Some(root) = self.live.get(&id.root()).filter(|_| has_answered) {
            lock(&root.run.state.notes).answered(model);
        }
        if let Some(live) = self.live.get(&id)
            && !live.run.state.cancel.is_cancelled()
            && let Some(why) = live.stop_reason.clone()
        {
            self.stop(&id, &why);
        }
    }

    fn leave_if_ready(&mut self, id: &RunId) {
        let childless = self.live.get_mut(id).filter(|live| live.children.is_empty());
        let Some(result) = childless.and_then(|live| live.result.take()) else { return };
        let Some(live) = self.live.remove(id) else { return };
        let ended = Ended { id: id.clone(), usage: self.budgets.ledger.close(id), result };
        let parent_id = id.parent();
        let position = match parent_id.as_ref().and_then(|parent| self.live.get_mut(parent)) {
            Some(parent) => {
                parent.children.remove(id);
                parent.last_child_position += 1;
                parent.last_child_position
            }
            None => {
                self.roots -= 1;
                self.unresumable_roots -= usize::from(!live.run.is_resumable());
                0
            }
        };
        let shutting_down =
            ended.result.as_ref().is_err_and(|error| error.code == ErrorCode::ShuttingDown);
        if !(shutting_down && live.run.is_resumable()) {
            live.commit_end(&self.store, position, ended);
        }
        if let Some(parent) = parent_id {
            self.leave_if_ready(&parent);
        }
    }
}
