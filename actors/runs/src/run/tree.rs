//! The runs that have not ended: how one enters, logs events, is stopped, and leaves.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::Duration,
};

use actix::Addr;
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Budget, Consent, Delta, ErrorCode, Event, Kind, Output, RunError, RunId, Status, TraceParent,
    observe::{EndedRun, Observation, observe},
};
use ghostswarm_store::{Store, approvals, batches, journal, journal::Saved, runs, runs::Header};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::sync::DropGuard;

use super::{
    Ended, Run, RunGuard,
    actor::RunsActor,
    budgets::Budgets,
    halt::Halt,
    handle::{Deadline, Replay, Shared},
    relay::Keeper,
    reservation::Settlement,
    taint::{TAINTED, Taint},
};

/// Who hears from a run.
#[derive(Default)]
pub(super) struct Audience {
    pub listener: Option<mpsc::Sender<Delta>>,
    /// Boxed, since a channel starts with room for 32.
    pub report_to: Option<mpsc::UnboundedSender<Box<Ended>>>,
    pub trace: Option<TraceParent>,
    /// The store does not, beyond the run's status and usage.
    pub unstored: bool,
}

pub(super) struct Live {
    pub run: Run,
    /// Touched at each event, and closed when the run leaves.
    pub changed: watch::Sender<()>,
    /// Children that an earlier execution left unfinished, until the replay asks for them.
    pub saved_children: HashMap<RunId, Saved>,
    /// Its open approvals, by id.
    pub asking: HashMap<String, oneshot::Sender<Result<Consent, RunError>>>,
    /// A side effect of it has begun and has no result yet. They run one at a time.
    pub in_effect: bool,
    gone: DropGuard,
    kind: Kind,
    created_at: DateTime<Utc>,
    attempt: u32,
    last_seq: u64,
    last_place: u32,
    has_begun: bool,
    children: HashSet<RunId>,
    report_to: Option<mpsc::UnboundedSender<Box<Ended>>>,
    /// Why it is being stopped.
    stop: Option<RunError>,
    /// How it ended, while its children are still stopping.
    result: Option<Result<Output, RunError>>,
}

pub(super) struct Tree {
    pub live: HashMap<RunId, Live>,
    pub budgets: Budgets,
    /// Root runs that are live, and how many of them cannot resume.
    pub roots: usize,
    pub fleeting_roots: usize,
    pub store: Store,
    runs: Addr<RunsActor>,
}

impl Tree {
    pub fn new(budgets: Budgets, store: Store, runs: Addr<RunsActor>) -> Self {
        Self { live: HashMap::new(), budgets, roots: 0, fleeting_roots: 0, store, runs }
    }

    /// Makes a run live, afresh or from where an earlier execution left it.
    pub fn enter(
        &mut self,
        header: Header,
        mut saved: Option<Saved>,
        audience: Audience,
    ) -> RunGuard {
        let Header { id, kind, owner, resumable, budget, created_at, .. } = header;
        // A batch whose time is spent pauses, so neither it nor its rows may fail of that.
        let mut deadline = deadline(budget, created_at).filter(|_| kind != Kind::Batch);
        let mut halt = (kind == Kind::Batch).then(Halt::default);
        let (mut narrator, mut resumed) = (audience.listener.clone(), saved.is_some());
        let mut trace = audience.trace.or_else(|| saved.as_ref()?.trace());
        let mut stored = Arc::new(AtomicBool::new(!audience.unstored));
        if let Some(parent) = id.parent().and_then(|parent| self.live.get_mut(&parent)) {
            stored.clone_from(&parent.run.0.stored);
            narrator.clone_from(&parent.run.0.narrator);
            parent.children.insert(id.clone());
            halt.clone_from(&parent.run.0.halt);
            trace = parent.run.trace();
            if parent.kind == Kind::Batch {
                // The time that a row was suspended for is not its own.
                deadline = self::deadline(budget, Utc::now());
            }
            deadline = deadline
                .into_iter()
                .chain(parent.run.0.deadline)
                .min_by_key(|deadline| deadline.at);
            resumed |= parent.run.is_resumed();
        } else {
            self.roots += 1;
            self.fleeting_roots += usize::from(!resumable);
        }
        let spent = saved.as_ref().map(|saved| saved.run.usage).unwrap_or_default();
        let takes_top_ups = resumable && id.is_root() && matches!(kind, Kind::Swarm | Kind::Goal);
        let was_paused = saved.as_ref().is_some_and(|saved| saved.run.error.is_some());
        self.budgets.ledger.open(id.clone(), budget, spent, takes_top_ups);
        let needs_price = self.budgets.ledger.needs_price(&owner.key, &id);
        let parent = id.parent().and_then(|parent| self.live.get(&parent)).map(|it| &it.run);
        let taint = Taint::new(parent, saved.as_mut().map(|saved| &mut saved.steps));
        let run = Run(Arc::new(Shared {
            id: id.clone(),
            kind,
            owner,
            resumable,
            resumed,
            stored,
            needs_price,
            trace,
            deadline,
            cancel: Default::default(),
            halt,
            claimed: false.into(),
            replay: Mutex::default(),
            listener: audience.listener,
            narrator,
            spoken: 0.into(),
            taint,
            parked: Default::default(),
            paused: takes_top_ups.then(|| watch::Sender::new(was_paused)),
            ended: Default::default(),
            gone: Default::default(),
            followers: Default::default(),
            keeper: Keeper::Here(self.runs.clone()),
        }));
        let mut live = Live {
            run: run.clone(),
            changed: watch::Sender::new(()),
            saved_children: HashMap::new(),
            asking: HashMap::new(),
            in_effect: false,
            gone: run.0.gone.clone().drop_guard(),
            kind,
            created_at,
            attempt: 1,
            last_seq: 0,
            last_place: 0,
            has_begun: false,
            children: HashSet::new(),
            report_to: audience.report_to,
            stop: None,
            result: None,
        };
        if let Some(saved) = saved {
            live.restore(saved);
        } else if resumable && run.is_tainted() {
            let id = id.clone();
            self.store.queue(move |db| journal::record_step(db, &id, TAINTED, Some("true")));
        }
        self.live.insert(id, live);
        RunGuard::new(run)
    }

    pub fn begin(&mut self, id: RunId) {
        let Some(live) = self.live.get_mut(&id) else { return };
        // It begins again if a remote worker is lost, even within a side effect.
        let attempt = live.attempt + u32::from(live.has_begun);
        (live.attempt, live.has_begun, live.in_effect) = (attempt, true, false);
        self.emit(id.clone(), None, Event::Started { attempt });
        self.store.queue(move |db| runs::begin(db, &id, attempt));
    }

    pub fn emit(&mut self, id: RunId, path: Option<String>, event: Event) {
        if !id.is_root()
            && matches!(event, Event::ApprovalNeeded { .. } | Event::ApprovalAnswered { .. })
        {
            self.emit(id.root(), None, event.clone());
        }
        let Some(live) = self.live.get_mut(&id) else { return };
        // What is said of being stopped is untrue of a run that will go on.
        let suspended = live.run.is_resumable()
            && live.stop.as_ref().is_some_and(|why| why.code == ErrorCode::ShuttingDown);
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

    /// Stops a run and all below it. Each ends with `why`, unless it has a result already.
    pub fn stop(&mut self, id: &RunId, why: &RunError) {
        let Some(live) = self.live.get_mut(id) else { return };
        live.stop.get_or_insert_with(|| why.clone());
        live.run.0.cancel.cancel();
        if live.run.claim() {
            return self.finish(id, Err(why.clone()));
        }
        self.stop_children(id, why);
    }

    /// Stops a batch's children as a shutdown would, but not while that would waste a call or
    /// leave a side effect unknown. True once they have all left.
    pub fn suspend_children(&mut self, id: &RunId) -> bool {
        let is_below = |run: &RunId| run.lineage().any(|above| above == id.as_str());
        let is_busy = self.budgets.callers().any(is_below)
            || self.live.iter().any(|(run, live)| live.in_effect && is_below(run));
        if !is_busy {
            self.stop_children(id, &RunError::shutting_down());
        }
        self.live.get(id).is_none_or(|batch| batch.children.is_empty())
    }

    fn stop_children(&mut self, id: &RunId, why: &RunError) {
        let children = self.live.get(id).map(|live| live.children.clone()).unwrap_or_default();
        children.iter().for_each(|child| self.stop(child, why));
    }

    /// Takes a run's result. It leaves once its children have, so that its usage is whole.
    pub fn finish(&mut self, id: &RunId, result: Result<Output, RunError>) {
        let Some(live) = self.live.get_mut(id) else { return };
        let is_finished_row = live.kind == Kind::Swarm
            && live.run.can_halt()
            && live.stop.is_none()
            && result.is_ok();
        live.result = Some(result.map_err(|error| live.stop.clone().unwrap_or(error)));
        if is_finished_row {
            self.stop_children_after_their_calls(id);
        } else {
            self.stop_children(id, &RunError::cancelled());
        }
        self.leave_if_ready(id);
    }

    /// A dropped call holds its whole reservation, and a few of those in each row would use up a
    /// batch's budget. Nobody waits for one row, so such calls may end and report their cost.
    fn stop_children_after_their_calls(&mut self, id: &RunId) {
        for child in self.live.get(id).map(|live| live.children.clone()).unwrap_or_default() {
            match self.live.get_mut(&child).filter(|_| self.budgets.has_billed_call(&child)) {
                Some(live) => live.stop = live.stop.take().or(Some(RunError::cancelled())),
                None => self.stop(&child, &RunError::cancelled()),
            }
        }
    }

    /// Books a call's cost, and stops its run if only that call kept it going.
    pub fn settle(&mut self, settlement: Settlement) {
        if let Some(id) = self.budgets.settle(settlement)
            && let Some(live) = self.live.get(&id).filter(|live| !live.run.0.cancel.is_cancelled())
            && let Some(why) = live.stop.clone()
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
        let place = match parent_id.as_ref().and_then(|parent| self.live.get_mut(parent)) {
            Some(parent) => {
                parent.children.remove(id);
                parent.last_place += 1;
                parent.last_place
            }
            None => {
                self.roots -= 1;
                self.fleeting_roots -= usize::from(!live.run.is_resumable());
                0
            }
        };
        let shutting_down =
            ended.result.as_ref().is_err_and(|error| error.code == ErrorCode::ShuttingDown);
        if !(shutting_down && live.run.is_resumable()) {
            self.commit_end(live, place, ended);
        }
        if let Some(parent) = parent_id {
            self.leave_if_ready(&parent);
        }
    }

    fn commit_end(&self, live: Live, place: u32, mut ended: Ended) {
        let (id, time) = (ended.id.clone(), Utc::now());
        let output = ended
            .result
            .as_ref()
            .ok()
            .filter(|_| live.run.is_stored())
            .map(ghostswarm_protocol::to_json);
        let error = ended.result.as_ref().err().map(|error| match live.run.is_stored() {
            true => error.clone(),
            false => {
                RunError::new(error.code, "its message is not stored, since it may quote the chat")
            }
        });
        tell_of_end(&live, &ended);
        let (has_orphans, was_asking) = (!live.saved_children.is_empty(), !live.asking.is_empty());
        let is_batch_cut_short = live.kind == Kind::Batch && error.is_some();
        let on_disk = live.run.0.ended.clone();
        let Live { run, report_to, changed, gone, .. } = live;
        self.store.commit(
            run.id(),
            move |db| {
                if is_batch_cut_short {
                    runs::abandon(db, &id, time, &RunError::cancelled())?;
                    batches::close(db, &id)?;
                }
                runs::end(db, &id, place, time, output.as_deref(), error.as_ref())?;
                if was_asking {
                    approvals::withdraw(db, &id)?;
                }
                if has_orphans {
                    runs::abandon(db, &id, time, &RunError::cancelled())
                } else {
                    Ok(())
                }
            },
            move |stored| {
                match stored {
                    Ok(()) => on_disk.cancel(),
                    Err(error) => ended.result = Err(error.into()),
                }
                drop((changed, gone));
                if let Some(report_to) = report_to {
                    let _ = report_to.send(Box::new(ended));
                }
            },
        );
    }
}

impl Live {
    fn restore(&mut self, saved: Saved) {
        (self.attempt, self.last_seq) = (saved.attempt + 1, saved.last_seq);
        let mut replay =
            Replay { steps: saved.steps, event_paths: saved.event_paths, children: HashMap::new() };
        for (id, child) in saved.children {
            if child.run.ended_at.is_none() {
                self.saved_children.insert(id, child);
                continue;
            }
            self.last_place = self.last_place.max(child.place);
            let missing = || RunError::cannot_resume("a child's result is missing");
            let ended = Ended {
                id: id.clone(),
                usage: child.run.usage,
                result: child.run.error.map_or_else(|| child.run.output.ok_or_else(missing), Err),
            };
            replay.children.insert(id, (child.place, ended));
        }
        *ghostswarm_protocol::lock(&self.run.0.replay) = replay;
    }
}

fn deadline(budget: Budget, since: DateTime<Utc>) -> Option<Deadline> {
    let allowed = Duration::try_from_secs_f64(budget.seconds?).ok()?;
    let used = (Utc::now() - since).to_std().unwrap_or_default();
    Some(Deadline { at: Instant::now().checked_add(allowed.saturating_sub(used))?, allowed })
}

/// An error's message may quote a prompt, so only its code is logged.
fn tell_of_end(live: &Live, &Ended { ref id, usage, ref result }: &Ended) {
    let Live { kind, created_at, attempt, .. } = *live;
    let (status, trace) = (Status::after(result.as_ref().err()), live.run.trace());
    let error = result.as_ref().err().map(|error| error.code);
    let ended = EndedRun { id, trace, kind, created_at, attempt, status, error, usage };
    observe(Observation::RunEnded(ended));
    let (kind, status, error) = (kind.as_str(), status.as_str(), error.map(tracing::field::debug));
    if id.is_root() {
        tracing::info!(run = %id, kind, status, error, tokens = usage.total_tokens, "run ended");
    } else {
        tracing::debug!(run = %id, kind, status, error, tokens = usage.total_tokens, "run ended");
    }
}
