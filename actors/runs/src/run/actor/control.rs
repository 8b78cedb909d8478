//! The handlers with which callers inspect and control the live runs, and shut the actor down.

use actix::{Context, Handler};
use ghostswarm_protocol::RunError;

use super::runs_actor::RunsActor;
use crate::run::{
    messages::{
        ApprovalAnswered, Call, Cancel, Configure, Drain, GetCounts, Suspend, TopUp, Watch,
    },
    options::Counts,
};

impl Handler<Call<Watch>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { request: Watch(id), reply }: Call<Watch>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            let live = actor.tree.live.get(&id);
            drop(reply.send(live.map(|live| (live.run.clone(), live.changed.subscribe()))));
        });
    }
}

impl Handler<Call<GetCounts>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { reply, .. }: Call<GetCounts>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            let _ = reply.send(Counts {
                unfinished: actor.tree.roots,
                max: actor.max_runs,
                calls_in_flight: actor.tree.budgets.calls_in_flight(),
            });
        });
    }
}

impl Handler<Cancel> for RunsActor {
    type Result = ();

    fn handle(&mut self, Cancel(id): Cancel, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| actor.tree.stop(&id, &RunError::cancelled()));
    }
}

impl Handler<Call<TopUp>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { request, reply }: Call<TopUp>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            actor.tree.top_up(request.id, request.budget, actor.budget_cap, reply)
        });
    }
}

impl Handler<ApprovalAnswered> for RunsActor {
    type Result = ();

    fn handle(&mut self, message: ApprovalAnswered, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            let ApprovalAnswered { id, approval, decision } = message;
            let live = actor.tree.live.get_mut(&id);
            if let Some(reply) = live.and_then(|live| live.open_approvals.remove(&approval)) {
                drop(reply.send(decision));
            }
        });
    }
}

impl Handler<Configure> for RunsActor {
    type Result = ();

    fn handle(&mut self, Configure(settings): Configure, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| actor.configure(settings));
    }
}

impl Handler<Call<Drain>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { reply, .. }: Call<Drain>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            actor.tree.budgets.draining = true;
            actor.drain_reply = Some(reply);
        });
    }
}

impl Handler<Call<Suspend>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { reply, .. }: Call<Suspend>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            let roots: Vec<_> = actor.tree.live.keys().filter(|id| id.is_root()).cloned().collect();
            roots.iter().for_each(|id| actor.tree.stop(id, &RunError::shutting_down()));
            actor.suspend_reply = Some(reply);
        });
    }
}
