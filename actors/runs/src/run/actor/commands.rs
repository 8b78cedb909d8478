//! The handler of the commands that the code inside a run sends to the `Runs` actor.

use actix::{Addr, AsyncContext, Context, Handler};
use chrono::Utc;
use ghostswarm_protocol::{Approval, ApprovalDecision, RunError, RunId, Work};
use ghostswarm_store::{approvals, journal, runs, runs::RunHeader};

use super::runs_actor::RunsActor;
use crate::run::{
    command::{Child, EndSender, Reply, RunCommand},
    live::{ClientOptions, LiveRun},
    messages::ApprovalAnswered,
};

impl Handler<RunCommand> for RunsActor {
    type Result = ();

    fn handle(&mut self, command: RunCommand, ctx: &mut Context<Self>) {
        self.supervised(subject(&command), ctx, |actor, ctx| actor.execute(command, ctx));
    }
}

/// Returns the run that has to fail if the handler of `command` panics.
fn subject(command: &RunCommand) -> Option<RunId> {
    match command {
        RunCommand::Begin(id) | RunCommand::Emit { id, .. } | RunCommand::Finish { id, .. } => {
            Some(id.clone())
        }
        RunCommand::Spawn { id, .. } => id.parent(),
        _ => None,
    }
}

impl RunsActor {
    fn execute(&mut self, command: RunCommand, ctx: &mut Context<Self>) {
        match command {
            RunCommand::Begin(id) => self.tree.begin(id),
            RunCommand::Spawn { id, work, child, report_to } => {
                self.spawn_child(id, *work, child, report_to)
            }
            RunCommand::Emit { id, path, event } => self.tree.emit(id, path, event),
            RunCommand::Record { id, path, result } => {
                self.tree
                    .live
                    .entry(id.clone())
                    .and_modify(|live| live.side_effect_in_flight = false);
                self.store.queue(move |db| journal::record_step(db, &id, &path, Some(&result)));
            }
            RunCommand::Report { id, output } => {
                if self.tree.live.get(&id).is_some_and(|live| live.run.is_stored()) {
                    self.store.queue(move |db| runs::report(db, &id, &output));
                }
            }
            RunCommand::Intend { id, path, reply } => self.record_intent(id, path, reply),
            RunCommand::AwaitApproval { approval, reply } => {
                self.await_approval(*approval, reply, ctx.address())
            }
            RunCommand::Reserve(pending) => self.tree.budgets.reserve(pending),
            RunCommand::Settle(settlement) => self.tree.settle(settlement),
            RunCommand::SetBudget { id, budget } => {
                self.tree.budgets.ledger.set_budget(&id, budget)
            }
            RunCommand::AffordableCount { run, each, reply } => {
                let (ledger, today) = (&self.tree.budgets.ledger, Utc::now().date_naive());
                let _ = reply.send(ledger.affordable_count(&run.owner, &run.id, each, today));
            }
            RunCommand::SuspendChildren { id, reply } => self.halting.push((id, reply)),
            RunCommand::Cancel(id) => self.tree.stop(&id, &RunError::cancelled()),
            RunCommand::Finish { id, result } => self.tree.finish(&id, result),
        }
    }

    fn record_intent(&mut self, id: RunId, path: String, reply: Reply<()>) {
        let may_act =
            |live: &&mut LiveRun| !self.tree.budgets.draining && !live.run.state.is_halted();
        let Some(live) = self.tree.live.get_mut(&id).filter(may_act) else {
            return;
        };
        live.side_effect_in_flight = true;
        self.store.commit(
            live.run.id(),
            move |db| journal::record_intent(db, &id, &path),
            |stored| drop(reply.send(stored.map_err(Into::into))),
        );
    }

    fn await_approval(
        &mut self,
        request: Approval,
        reply: Reply<ApprovalDecision>,
        address: Addr<Self>,
    ) {
        let (id, approval) = (request.run_id.clone(), request.id.clone());
        let Some(live) = self.tree.live.get_mut(&id) else { return };
        // The reply is registered before the write, so that no answer can arrive in between.
        live.open_approvals.insert(approval.clone(), reply);
        if !live.run.is_stored() {
            // The end of an unstored run erases the tool call's arguments from the database, but
            // the write-ahead log still holds them until it is emptied.
            let (unloaded, store) = (live.run.state.unloaded.clone(), self.store.clone());
            actix::spawn(async move {
                unloaded.cancelled().await;
                if let Err(error) = store.empty_log().await {
                    tracing::warn!(
                        "the log still holds a call of a chat that is not stored: {error}"
                    );
                }
            });
        }
        self.store.commit(
            live.run.id(),
            move |db| approvals::ask(db, &request),
            move |stored| {
                if let Some(decision) = stored.map_err(Into::into).transpose() {
                    address.do_send(ApprovalAnswered { id, approval, decision });
                }
            },
        );
    }

    fn spawn_child(
        &mut self,
        id: RunId,
        work: Work,
        child: Option<Box<Child>>,
        report_to: EndSender,
    ) {
        let Some(parent) = id.parent().and_then(|parent| self.tree.live.get_mut(&parent)) else {
            return;
        };
        if parent.run.state.cancel.is_cancelled() {
            return;
        }
        let capped =
            |child: Box<Child>| Child { budget: child.budget.within(self.budget_cap), ..*child };
        let Child { budget, title, saved, deltas } = child.map(capped).unwrap_or_default();
        let client = ClientOptions {
            report_to: Some(report_to),
            delta_sink: deltas,
            ..ClientOptions::default()
        };
        if let Some(saved) = saved.or_else(|| parent.saved_children.remove(&id)) {
            return self.resume(saved, Some(work), client);
        }
        let header = RunHeader {
            id,
            kind: work.kind(),
            version: work.logic_version(),
            owner: parent.run.owner().clone(),
            resumable: parent.run.is_resumable(),
            created_at: Utc::now(),
            budget,
            title: title.filter(|_| parent.run.is_stored()),
        };
        let guard = self.create_run(header, client);
        (self.launcher)(guard, work);
    }
}
