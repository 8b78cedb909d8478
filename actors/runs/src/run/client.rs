//! The handle through which the outside starts, cancels and awaits runs.

use std::{collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

use actix::Addr;
use futures_util::future::join_all;
use ghostswarm_protocol::{
    Budget, Consent, Delta, ErrorCode, KeyLimits, Kind, Output, Owner, RunError, RunId, ToolResult,
    TraceParent, Work,
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, StoreError, approvals,
    journal::Saved,
    runs,
    runs::{Idempotency, Scope},
};
use serde::Serialize;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use utoipa::ToSchema;

use super::{
    Ended, Holders, Launcher, Run, RunGuard,
    actor::{Command, RunsActor, Submission},
    recovery::{Recovered, recover},
    tree::Audience,
};

/// Deltas that may wait for a slow client before the model is made to wait.
const DELTAS_AHEAD: usize = 64;
/// Stopping a run only drops its future, so this is reached only if an arbiter is stuck.
const SUSPEND_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct RunSettings {
    pub max_runs: usize,
    /// Caps the budget of each new root run, or in a batch of each row.
    pub budget: Budget,
    pub keys: HashMap<Arc<str>, KeyLimits>,
}

#[derive(Clone, Debug)]
pub struct NewRun {
    pub owner: Owner,
    pub budget: Budget,
    pub title: Option<String>,
}

/// For a run that lives only as long as its client's connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttachOptions {
    pub streaming: bool,
    /// Only its status and usage are stored.
    pub unstored: bool,
    pub trace: Option<TraceParent>,
}

/// More writes for the transaction that accepts a run. If they fail, there is no run.
pub type OnSubmit = Box<dyn Fn(&ghostswarm_store::Tx, &RunId) -> store::Result<()> + Send>;

/// What is stored with a run that outlives its client.
#[derive(Default)]
pub struct SubmitOptions {
    pub idempotency: Option<Idempotency>,
    /// The URL that is told of its end.
    pub webhook: Option<String>,
    pub along: Option<OnSubmit>,
    pub trace: Option<TraceParent>,
}

#[derive(Clone, Debug)]
pub struct Submitted {
    pub id: RunId,
    /// The idempotency key was seen before, and this is the run that it started then.
    pub repeated: bool,
}

impl Submitted {
    pub(super) fn earlier(
        db: &ghostswarm_store::Tx,
        owner: &Owner,
        given: Option<&Idempotency>,
    ) -> store::Result<Option<Result<Self, RunError>>> {
        let Some(given) = given else { return Ok(None) };
        Ok(runs::first_use(db, owner, &given.key)?.map(|(id, fingerprint)| {
            if fingerprint == given.fingerprint {
                return Ok(Self { id, repeated: true });
            }
            let message = format!("this Idempotency-Key started run {id} with a different request; use a new key for new work");
            Err(RunError::new(ErrorCode::IdempotencyConflict, message))
        }))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
#[schema(as = RunCounts)]
pub struct Counts {
    /// Root runs that are accepted and have not ended.
    pub unfinished: usize,
    pub max: usize,
    pub calls_in_flight: usize,
}

#[derive(Clone)]
pub struct Runs {
    pub(super) actor: Addr<RunsActor>,
    pub(super) store: Store,
    launcher: Launcher,
}

impl Runs {
    /// Starts the actor, and resumes what an earlier server left unfinished. Also gives the runs
    /// that could not resume.
    pub async fn start(
        store: Store,
        settings: RunSettings,
        holders: Holders,
        launcher: Launcher,
    ) -> Result<(Self, Vec<Saved>), StoreError> {
        let own = holders.own.clone();
        let Recovered { ledger, to_resume, interrupted } = recover(&store, holders).await?;
        let runs = Self {
            actor: RunsActor::supervised(store.clone(), ledger, launcher.clone(), own),
            store,
            launcher,
        };
        runs.configure(settings);
        for saved in to_resume {
            tracing::info!(run = %saved.run.id, "resuming");
            runs.actor.do_send(Command::Resume(Box::new(saved)));
        }
        Ok((runs, interrupted))
    }

    pub fn configure(&self, settings: RunSettings) {
        self.actor.do_send(Command::Configure(settings));
    }

    /// Starts a run that lives only as long as the result is held.
    pub async fn attach(
        &self,
        new: NewRun,
        work: Work,
        options: AttachOptions,
    ) -> Result<Attached, RunError> {
        let (ticket, attached) = self.open(new, work.kind(), options).await?;
        (self.launcher)(ticket, work);
        Ok(attached)
    }

    /// Does `work` as a run that is cancelled if this is dropped. Gives what it made, which is not
    /// stored, once its end is on disk.
    pub async fn attend<T: 'static>(
        &self,
        new: NewRun,
        kind: Kind,
        trace: Option<TraceParent>,
        work: impl AsyncFnOnce(&Run) -> Result<(T, Output), RunError> + 'static,
    ) -> Result<(RunId, Result<T, RunError>), RunError> {
        let ((ticket, attached), (give, mut given)) = (
            self.open(new, kind, AttachOptions { trace, ..Default::default() }).await?,
            oneshot::channel(),
        );
        actix::spawn(ticket.drive(async move |run| {
            let (made, output) = run.in_time(work(run)).await?;
            drop(give.send(made));
            Ok(output)
        }));
        let Ended { id, result, .. } = attached.ended().await;
        let lost = |_| RunError::internal("a run's result was lost");
        Ok((id, result.and_then(|_| given.try_recv().map_err(lost))))
    }

    async fn open(
        &self,
        new: NewRun,
        kind: Kind,
        AttachOptions { streaming, unstored, trace }: AttachOptions,
    ) -> Result<(RunGuard, Attached), RunError> {
        let (listener, deltas) = streaming.then(|| mpsc::channel(DELTAS_AHEAD)).unzip();
        let (report_to, end) = mpsc::unbounded_channel();
        let audience = Audience { listener, report_to: Some(report_to), trace, unstored };
        let mut ticket = self.ask(|reply| Command::Open { new, kind, audience, reply }).await??;
        ticket.with_caller = false;
        let (id, runs) = (ticket.run().id().clone(), Some(self.actor.clone()));
        Ok((ticket, Attached { id, deltas, end, runs, store: self.store.clone() }))
    }

    /// Does `work` as a run of its own, in the caller's task.
    pub async fn within<T>(
        &self,
        new: NewRun,
        kind: Kind,
        work: impl AsyncFnOnce(&Run) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let ticket = self
            .ask(|reply| Command::Open { new, kind, audience: Audience::default(), reply })
            .await??;
        let mut result = Err(RunError::cancelled());
        let body = async |run: &Run| {
            result = run.in_time(work(run)).await;
            result.as_ref().map(|_| Output::Tool(ToolResult::text(""))).map_err(Clone::clone)
        };
        ticket.drive(body).await;
        result
    }

    /// Ends an owner's runs, and admits none of theirs until the result is dropped.
    pub async fn bar(&self, owner: &Owner) -> Result<Arc<Owner>, RunError> {
        let bar = Arc::new(owner.clone());
        self.actor.do_send(Command::Bar(Arc::downgrade(&bar)));
        // Twice, for a job that was admitted and is not live yet.
        for _ in 0..2 {
            self.counts().await?;
            let unfinished = self.store.unfinished_runs(owner).await?;
            join_all(unfinished.iter().map(|(id, _)| self.cancel_to_delete(id))).await;
        }
        Ok(bar)
    }

    /// The run that this key started before, if any. `submit` checks again, for races.
    pub async fn repeat(
        &self,
        owner: &Owner,
        idempotency: Option<&Idempotency>,
    ) -> Result<Option<Submitted>, RunError> {
        let Some((owner, given)) = idempotency.map(|given| (owner.clone(), given.clone())) else {
            return Ok(None);
        };
        self.store.read(move |db| Submitted::earlier(db, &owner, Some(&given))).await?.transpose()
    }

    /// Starts a run that outlives its client and a restart. Returns once it is on disk.
    pub async fn submit(
        &self,
        new: NewRun,
        work: Work,
        terms: SubmitOptions,
    ) -> Result<Submitted, RunError> {
        let recorded = ghostswarm_protocol::to_json(&work);
        self.ask(|reply| {
            Command::Submit(Box::new(Submission { new, work, recorded, terms, reply }))
        })
        .await?
    }

    /// Lets a batch that has ended go on with the rows that are not done. Returns once that is on disk.
    pub async fn reopen_batch(&self, id: RunId, new: NewRun) -> Result<(), RunError> {
        self.ask(|reply| Command::Reopen { id, new, reply }).await?
    }

    /// Stops a run and all its children, and returns once they have ended, or that cannot be stored.
    pub async fn cancel(&self, id: &RunId) {
        self.actor.do_send(Command::Cancel(id.clone()));
        tokio::select! {
            () = self.until_gone(id) => {}
            _ = self.store.until_unwritable() => {}
        }
    }

    /// The same, but on a full disk too it returns only once their last writes are committed, so that
    /// none lands after a deletion.
    pub async fn cancel_to_delete(&self, id: &RunId) {
        self.actor.do_send(Command::Cancel(id.clone()));
        let commit_held_writes = async {
            loop {
                self.store.until_unwritable().await;
                if self.store.delete(|_| Ok(())).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = self.until_gone(id) => {}
            () = commit_held_writes => {}
        }
    }

    /// Returns once a run is not live: it has ended, or the server is shutting down.
    pub async fn until_gone(&self, id: &RunId) {
        if let Ok((run, _)) = self.ask(|reply| Command::Watch { id: id.clone(), reply }).await {
            run.0.gone.cancelled().await;
        }
    }

    /// Answers an approval, and gives the answer that stands: the first one. `None` if there is
    /// no such approval in `scope`, or its run has ended without it.
    pub async fn consent(
        &self,
        scope: Scope,
        approval: String,
        consent: Consent,
    ) -> Result<Option<Consent>, RunError> {
        let (runs, asked, (reply, standing)) =
            (self.actor.clone(), approval.clone(), oneshot::channel());
        // The run is told from the writer's thread, since the caller may hang up meanwhile.
        self.store.commit_now(
            move |db| approvals::answer(db, &scope, &asked, &consent),
            move |stored| {
                if let Ok(Some((id, consent))) = stored.clone() {
                    runs.do_send(Command::Consented { id, approval, consent: Ok(consent) });
                }
                drop(reply.send(stored));
            },
        );
        Ok(standing
            .await
            .map_err(|_| RunError::internal("an answer was lost"))??
            .map(|(_, consent)| consent))
    }

    pub async fn counts(&self) -> Result<Counts, RunError> {
        self.ask(Command::Count).await
    }

    /// Gives calls in flight `grace` to end, then stops every run. Jobs stay on disk to resume.
    pub async fn shut_down(&self, grace: Duration) {
        let _ = timeout(grace, self.ask(Command::Drain)).await;
        let _ = timeout(SUSPEND_WITHIN, self.ask(Command::Suspend)).await;
        self.store.flush().await;
    }

    pub(super) async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, RunError> {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(command(reply));
        answer.await.map_err(|_| RunError::internal("the Runs actor did not answer"))
    }
}

/// A run that is tied to a connection. Dropping this cancels it.
pub struct Attached {
    pub id: RunId,
    deltas: Option<mpsc::Receiver<Delta>>,
    end: mpsc::UnboundedReceiver<Box<Ended>>,
    /// `None` once there is nothing left to cancel.
    runs: Option<Addr<RunsActor>>,
    store: Store,
}

impl Attached {
    /// Returns once its start is on disk, after which its id outlives a crash.
    pub async fn recorded(&self) {
        self.store.flush().await;
    }

    /// The next delta, or after the last of them the run's end. Safe to cancel.
    pub async fn next(&mut self) -> ControlFlow<Ended, Delta> {
        let deltas = async { self.deltas.as_mut()?.recv().await };
        tokio::select! {
            biased;
            Some(delta) = deltas => ControlFlow::Continue(delta),
            ended = self.end.recv() => {
                self.runs = None;
                let lost = || Ended { id: self.id.clone(), usage: Default::default(), result: Err(RunError::internal("the run was lost")) };
                ControlFlow::Break(ended.map_or_else(lost, |ended| *ended))
            }
            // A job can wait for room on the disk, but a client cannot.
            error = self.store.until_unwritable() => {
                let (id, usage) = (self.id.clone(), Default::default());
                ControlFlow::Break(Ended { id, usage, result: Err(error.into()) })
            }
        }
    }

    pub async fn ended(mut self) -> Ended {
        loop {
            if let ControlFlow::Break(ended) = self.next().await {
                return ended;
            }
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some(runs) = &self.runs {
            runs.do_send(Command::Cancel(self.id.clone()));
        }
    }
}
