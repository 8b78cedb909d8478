//! [`Runs`], the handle through which outside code starts, cancels and awaits runs.

use std::{sync::Arc, time::Duration};

use actix::{Addr, Handler, Message};
use futures_util::future::join_all;
use ghostswarm_protocol::{
    ApprovalDecision, Budget, Event, Kind, Output, Owner, RunError, RunId, ToolResult, TraceParent,
    Usage, Work,
};
use ghostswarm_store::{
    Store, approvals,
    runs::{Idempotency, Scope},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use super::{
    actor::RunsActor,
    attached::Attached,
    guard::{Launcher, RunGuard},
    handle::Run,
    live::ClientOptions,
    messages::{
        ApprovalAnswered, BlockOwner, Call, Cancel, Configure, Drain, GetCounts, Open, ReopenBatch,
        Submit, Suspend, TopUp, Watch,
    },
    options::{AttachOptions, Counts, NewRun, RunSettings, SubmitOptions, Submitted},
    state::Ended,
};

/// How many deltas may queue up for a slow client before the model has to wait.
const DELTA_BUFFER: usize = 64;
/// Stopping a run only drops its future, so this timeout is reached only if an arbiter is stuck.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(2);

/// A cheap, cloneable handle to the `Runs` actor.
#[derive(Clone)]
pub struct Runs {
    pub(super) actor: Addr<RunsActor>,
    pub(super) store: Store,
}

impl Runs {
    pub fn configure(&self, settings: RunSettings) {
        self.actor.do_send(Configure(settings));
    }

    /// Starts a run that lives only as long as the returned [`Attached`] is held.
    pub async fn attach(
        &self,
        new: NewRun,
        work: Work,
        options: AttachOptions,
    ) -> Result<Attached, RunError> {
        let (guard, launcher, attached) = self.open(new, work.kind(), options).await?;
        launcher(guard, work);
        Ok(attached)
    }

    /// Executes `work` as a run in a task of its own, and cancels the run if this future is
    /// dropped. Once the run's end is on disk, this returns the `T` from `work`, which is not
    /// stored.
    pub async fn run_attached<T: 'static>(
        &self,
        new: NewRun,
        kind: Kind,
        trace: Option<TraceParent>,
        work: impl AsyncFnOnce(&Run) -> Result<(T, Output), RunError> + 'static,
    ) -> Result<(RunId, Usage, Result<T, RunError>), RunError> {
        let options = AttachOptions { trace, ..Default::default() };
        let (guard, _, attached) = self.open(new, kind, options).await?;
        let (sender, mut receiver) = oneshot::channel();
        actix::spawn(guard.drive(async move |run| {
            let (value, output) = run.with_deadline(work(run)).await?;
            drop(sender.send(value));
            Ok(output)
        }));
        let Ended { id, usage, result } = attached.ended().await;
        let lost = |_| RunError::internal("a run's result was lost");
        Ok((id, usage, result.and_then(|_| receiver.try_recv().map_err(lost))))
    }

    async fn open(
        &self,
        new: NewRun,
        kind: Kind,
        AttachOptions { streaming, unstored, trace, warnings }: AttachOptions,
    ) -> Result<(RunGuard, Launcher, Attached), RunError> {
        let (delta_sink, deltas) = streaming.then(|| mpsc::channel(DELTA_BUFFER)).unzip();
        let (report_to, end) = mpsc::unbounded_channel();
        let client = ClientOptions { delta_sink, report_to: Some(report_to), trace, unstored };
        let (mut guard, launcher) = self.call(Open { new, kind, client }).await??;
        guard.held_by_caller = false;
        warnings.into_iter().for_each(|message| guard.run().emit(Event::Warning { message }));
        let notes = guard.run().state.notes.clone();
        let (id, actor) = (guard.run().id().clone(), Some(self.actor.clone()));
        Ok((guard, launcher, Attached { id, deltas, end, actor, notes, store: self.store.clone() }))
    }

    /// Executes `work` as a run of its own, in the caller's task.
    pub async fn run_inline<T>(
        &self,
        new: NewRun,
        kind: Kind,
        work: impl AsyncFnOnce(&Run) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let (guard, _) = self.call(Open { new, kind, client: ClientOptions::default() }).await??;
        let mut result = Err(RunError::cancelled());
        let body = async |run: &Run| {
            result = run.with_deadline(work(run)).await;
            result.as_ref().map(|_| Output::Tool(ToolResult::text(""))).map_err(Clone::clone)
        };
        guard.drive(body).await;
        result
    }

    /// Ends an owner's runs, and admits no new run of theirs until the returned value is dropped.
    pub async fn block_owner(&self, owner: &Owner) -> Result<Arc<Owner>, RunError> {
        let blocked = Arc::new(owner.clone());
        self.actor.do_send(BlockOwner(Arc::downgrade(&blocked)));
        // The second pass catches a job that was admitted, but was not live yet in the first.
        for _ in 0..2 {
            self.counts().await?;
            let unfinished = self.store.unfinished_runs(owner).await?;
            join_all(unfinished.iter().map(|(id, _)| self.cancel_to_delete(id))).await;
        }
        Ok(blocked)
    }

    /// Returns the run that this idempotency key started before, if there is one. `submit` checks
    /// the key again, in case two requests race.
    pub async fn find_submitted(
        &self,
        owner: &Owner,
        idempotency: Option<&Idempotency>,
    ) -> Result<Option<Submitted>, RunError> {
        let Some(idempotency) = idempotency.cloned() else { return Ok(None) };
        let owner = owner.clone();
        let earlier =
            self.store.read(move |db| Submitted::find_earlier(db, &owner, Some(&idempotency)));
        earlier.await?.transpose()
    }

    /// Starts a run that outlives its client and a restart. Returns once the run is on disk.
    pub async fn submit(
        &self,
        new: NewRun,
        work: Work,
        options: SubmitOptions,
    ) -> Result<Submitted, RunError> {
        let work_json = ghostswarm_protocol::to_json(&work);
        self.call(Submit { new, work, work_json, options }).await?
    }

    /// Lets a batch that has ended continue with its unfinished rows. Returns once that is on disk.
    pub async fn reopen_batch(&self, id: RunId, new: NewRun) -> Result<(), RunError> {
        self.call(ReopenBatch { id, new }).await?
    }

    /// Raises the limits that `budget` names for a job or a goal, and lets the run continue if it
    /// waits. Returns once the new budget is on disk.
    pub async fn top_up(&self, id: RunId, budget: Budget) -> Result<(), RunError> {
        self.call(TopUp { id, budget }).await?
    }

    /// Stops a run and its descendants. Returns once they have ended, or as soon as the store
    /// turns out to be unable to record that.
    pub async fn cancel(&self, id: &RunId) {
        self.actor.do_send(Cancel(id.clone()));
        tokio::select! {
            () = self.until_unloaded(id) => {}
            _ = self.store.until_unwritable() => {}
        }
    }

    /// Stops a run and its descendants before a deletion. Unlike [`Self::cancel`], this waits for
    /// their last writes even on a full disk, so that none of those lands after the deletion.
    pub async fn cancel_to_delete(&self, id: &RunId) {
        self.actor.do_send(Cancel(id.clone()));
        let commit_held_writes = async {
            loop {
                self.store.until_unwritable().await;
                if self.store.delete(|_| Ok(())).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = self.until_unloaded(id) => {}
            () = commit_held_writes => {}
        }
    }

    /// Waits until a run is not live, because it has ended or the server is shutting down.
    pub async fn until_unloaded(&self, id: &RunId) {
        if let Some((run, _)) = self.watch(id).await {
            run.state.unloaded.cancelled().await;
        }
    }

    /// Waits until a run is paused for a top-up, or is no longer live.
    pub async fn until_paused_or_unloaded(&self, id: &RunId) {
        let Some((run, _)) = self.watch(id).await else { return };
        let Some(paused) = &run.state.paused else { return run.state.unloaded.cancelled().await };
        let mut paused = paused.subscribe();
        run.state.unloaded.run_until_cancelled(paused.wait_for(|paused| *paused)).await;
    }

    /// Answers an approval, and returns the answer that counts, which is the first one given.
    /// Returns `None` if `scope` has no such approval, or if its run ended before any answer.
    pub async fn answer_approval(
        &self,
        scope: Scope,
        approval: String,
        decision: ApprovalDecision,
    ) -> Result<Option<ApprovalDecision>, RunError> {
        let (actor, approval_id) = (self.actor.clone(), approval.clone());
        let (reply, first_answer) = oneshot::channel();
        // The store's writer thread notifies the run, because the caller may disconnect meanwhile.
        self.store.commit_now(
            move |db| approvals::answer(db, &scope, &approval_id, &decision),
            move |stored| {
                if let Ok(Some((id, decision))) = stored.clone() {
                    actor.do_send(ApprovalAnswered { id, approval, decision: Ok(decision) });
                }
                drop(reply.send(stored));
            },
        );
        Ok(first_answer
            .await
            .map_err(|_| RunError::internal("an answer was lost"))??
            .map(|(_, decision)| decision))
    }

    pub async fn counts(&self) -> Result<Counts, RunError> {
        self.call(GetCounts).await
    }

    /// Gives the calls in flight `grace` to end, and then stops every run. Resumable runs stay
    /// unfinished on disk, and resume at the next start.
    pub async fn shut_down(&self, grace: Duration) {
        let _ = timeout(grace, self.call(Drain)).await;
        let _ = timeout(SUSPEND_TIMEOUT, self.call(Suspend)).await;
        self.store.flush().await;
    }

    pub(super) async fn watch(&self, id: &RunId) -> Option<(Run, watch::Receiver<()>)> {
        self.call(Watch(id.clone())).await.ok().flatten()
    }

    async fn call<M>(&self, request: M) -> Result<M::Result, RunError>
    where
        M: Message<Result: Send> + Send + 'static,
        RunsActor: Handler<Call<M>> + actix::Actor<Context = actix::Context<RunsActor>>,
    {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(Call { request, reply });
        answer.await.map_err(|_| RunError::internal("the Runs actor did not answer"))
    }
}
