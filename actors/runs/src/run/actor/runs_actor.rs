//! The `Runs` actor. It owns the live runs, admission and budgets, and puts all the writes of a run
//! in one order.
//!
//! If a handler panics, the run that the message was about fails, and the actor restarts with
//! the rest of its state.

use std::sync::{Arc, Weak};

use actix::{Actor, ActorContext, Addr, Context, Supervised};
use ghostswarm_protocol::{Budget, Event, Owner, RunError, RunId, Work};
use ghostswarm_store::{Store, journal::SavedRun, runs, runs::RunHeader, start_over::StartOver};
use tokio::sync::oneshot;

use crate::{
    run::{
        budgets::Budgets,
        command::CommandSink,
        guard::{Launcher, RunGuard},
        live::ClientOptions,
        options::RunSettings,
        policy::PolicyLookup,
        recovery::{Recovered, ensure_can_start_over, work_to_resume},
        tree::Tree,
    },
    supervise::{Backoff, catch_panic},
};

const START_OVER_WARNING: &str = "This version of ghostswarm cannot replay the run, so its unfinished \
                               work starts again within what is left of its budget.";

/// How a saved run goes on.
enum Resumption {
    Replay,
    /// The run has a `pending_write` if its descendants' files must be removed before their rows.
    StartOver {
        pending_write: Option<StartOver>,
    },
}

pub(in crate::run) struct RunsActor {
    pub(super) tree: Tree,
    pub(super) store: Store,
    pub(super) launcher: Launcher,
    /// The name of this process, if it is a CLI command that runs a temporary server.
    pub(super) holder: Option<Arc<str>>,
    pub(super) max_runs: usize,
    /// The largest budget that the config allows one run.
    pub(super) budget_cap: Budget,
    /// How many runs are admitted and not yet on disk.
    pub(super) storing: usize,
    pub(super) blocked_owners: Vec<Weak<Owner>>,
    pub(super) drain_reply: Option<oneshot::Sender<()>>,
    pub(super) suspend_reply: Option<oneshot::Sender<()>>,
    /// The batches that wait for their children to be suspended.
    pub(super) halting: Vec<(RunId, oneshot::Sender<()>)>,
    /// The runs that an earlier process left unfinished, until the actor has started.
    to_resume: Vec<SavedRun>,
    backoff: Backoff,
}

impl RunsActor {
    pub fn new(
        address: Addr<Self>,
        store: Store,
        recovered: Recovered,
        holder: Option<String>,
        policy_of: PolicyLookup,
        launcher: Launcher,
    ) -> Self {
        let Recovered { ledger, to_resume } = recovered;
        let sink = CommandSink::Local(Arc::new(address.recipient()));
        let budgets = Budgets::new(ledger, store.clone(), sink.for_settlements(), holder.is_some());
        Self {
            tree: Tree::new(budgets, store.clone(), sink, policy_of),
            store,
            launcher,
            holder: holder.map(Into::into),
            max_runs: 0,
            budget_cap: Budget::default(),
            storing: 0,
            blocked_owners: Vec::new(),
            drain_reply: None,
            suspend_reply: None,
            halting: Vec::new(),
            to_resume,
            backoff: Backoff::default(),
        }
    }

    pub fn configure(&mut self, settings: RunSettings) {
        (self.max_runs, self.budget_cap) = (settings.max_runs, settings.budget);
        self.tree.budgets.set_limits(settings.keys);
    }

    /// Runs a handler, and then answers whoever waited for the state that it led to. Every handler
    /// goes through this method. A panic restarts the actor, and fails the run `subject`.
    pub(super) fn supervised(
        &mut self,
        subject: Option<RunId>,
        ctx: &mut Context<Self>,
        handler: impl FnOnce(&mut Self, &mut Context<Self>),
    ) {
        let succeeded = catch_panic(self, ctx, |actor, ctx| {
            handler(actor, ctx);
            actor.notify_waiters();
        });
        if !succeeded && let Some(id) = subject {
            catch_panic(self, ctx, |actor, _| {
                actor.tree.stop(&id, &RunError::internal("the Runs actor panicked"))
            });
        }
    }

    fn notify_waiters(&mut self) {
        self.tree.apply_pauses();
        for (_, reply) in self.halting.extract_if(.., |(id, _)| self.tree.suspend_children(id)) {
            let _ = reply.send(());
        }
        let is_idle =
            self.storing + self.tree.unresumable_roots + self.tree.budgets.calls_in_flight() == 0;
        self.drain_reply
            .take_if(|_| is_idle && !self.tree.live.values().any(|live| live.side_effect_in_flight))
            .map(|reply| reply.send(()));
        self.suspend_reply.take_if(|_| self.tree.live.is_empty()).map(|reply| reply.send(()));
    }

    /// Makes a new run live. Its row is queued for the store, and the run does not wait for that.
    pub(super) fn create_run(&mut self, header: RunHeader, client: ClientOptions) -> RunGuard {
        let (row, holder) = (header.clone(), self.holder.clone());
        self.store.queue(move |db| runs::insert(db, &row, holder.as_deref(), None));
        self.tree.enter(header, None, client)
    }

    /// Makes a saved run live, and launches it. A child's `work` comes from its parent's replay,
    /// and a root run's work is read from its own record.
    pub(super) fn resume(
        &mut self,
        mut saved: SavedRun,
        work: Option<Work>,
        client: ClientOptions,
    ) {
        let prepared = work_to_resume(&mut saved, work)
            .and_then(|work| Ok((self.start_over_if_outdated(&mut saved, &work)?, work)));
        let mut guard = self.tree.enter(saved.header(), Some(saved), client);
        let id = guard.run().id().clone();
        match prepared {
            Ok((Resumption::Replay, work)) => (self.launcher)(guard, work),
            Ok((Resumption::StartOver { pending_write }, work)) => {
                tracing::info!(run = %id, "starting again, because its logic has changed");
                self.tree.emit(id, None, Event::Warning { message: START_OVER_WARNING.into() });
                guard.start_over = pending_write;
                (self.launcher)(guard, work)
            }
            Err(error) => self.tree.stop(&id, &error),
        }
    }

    /// Clears the record of a run that was started under other logic, so that it can start over.
    fn start_over_if_outdated(
        &self,
        saved: &mut SavedRun,
        work: &Work,
    ) -> Result<Resumption, RunError> {
        let version = work.logic_version();
        if saved.version == version {
            return Ok(Resumption::Replay);
        }
        let keeps_children = self.tree.policy(work.kind()).start_over_keeps_children;
        ensure_can_start_over(saved, keeps_children)?;
        let (change, discarded_children) = StartOver::of(saved, version, keeps_children);
        let may_have_unloaded_children = !self.tree.policy(work.kind()).load_children;
        if discarded_children || (may_have_unloaded_children && !keeps_children) {
            return Ok(Resumption::StartOver { pending_write: Some(change) });
        }
        // The store keeps writes in order, so nothing of the new attempt is on disk before this.
        self.store.queue(move |db| change.write(db));
        Ok(Resumption::StartOver { pending_write: None })
    }
}

impl Actor for RunsActor {
    type Context = Context<Self>;

    /// Resumes the unfinished runs before the first message is handled, so that every caller
    /// finds them live. After a restart the list is empty.
    fn started(&mut self, ctx: &mut Context<Self>) {
        // actix also calls this when it drops an actor that it has never polled, as when the
        // process fails to start. The runs must then stay on disk as they are.
        if ctx.state().stopping() {
            return;
        }
        for saved in std::mem::take(&mut self.to_resume) {
            tracing::info!(run = %saved.run.id, "resuming");
            self.supervised(Some(saved.run.id.clone()), ctx, |actor, _| {
                actor.resume(saved, None, ClientOptions::default())
            });
        }
    }
}

impl Supervised for RunsActor {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.backoff.pause(ctx);
    }
}
