//! The handlers with which the `Runs` actor admits root runs: attached, submitted and reopened.

use std::sync::Weak;

use actix::{Addr, AsyncContext, Context, Handler, Message};
use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, Kind, Owner, RunError, RunId, TraceParent, Work};
use ghostswarm_store::{batches, deliveries, journal, journal::SavedRun, runs, runs::RunHeader};

use super::runs_actor::RunsActor;
use crate::run::{
    command::Reply,
    live::ClientOptions,
    messages::{BlockOwner, Call, Open, ReopenBatch, Submit},
    options::{NewRun, SubmitOptions, Submitted},
};

/// The store's answer to a [`Submit`].
#[derive(Message)]
#[rtype("()")]
struct SubmitStored {
    header: RunHeader,
    work: Work,
    trace: Option<TraceParent>,
    stored: Result<Submitted, RunError>,
    reply: Reply<Submitted>,
}

/// The store's answer to a [`ReopenBatch`]. There is no saved run if the batch had not ended.
#[derive(Message)]
#[rtype("()")]
struct ReopenStored {
    stored: Result<Option<SavedRun>, RunError>,
    reply: Reply<()>,
}

impl RunsActor {
    fn check_admission(&self, owner: &Owner) -> Result<(), RunError> {
        if self.tree.budgets.draining {
            return Err(RunError::shutting_down());
        }
        self.store.writable()?;
        if self.blocked_owners.iter().filter_map(Weak::upgrade).any(|blocked| *blocked == *owner) {
            return Err(RunError::new(
                ErrorCode::Cancelled,
                "this user is being forgotten; try again shortly",
            ));
        }
        if self.tree.roots + self.storing >= self.max_runs {
            let message = format!(
                "the server holds its limit of {} unfinished runs (`server.max_runs`); try again shortly",
                self.max_runs
            );
            return Err(RunError::new(ErrorCode::TooManyRuns, message));
        }
        Ok(())
    }

    fn admit(&self, new: NewRun, kind: Kind, resumable: bool) -> Result<RunHeader, RunError> {
        self.check_admission(&new.owner)?;
        Ok(RunHeader {
            id: RunId::fresh(),
            kind,
            version: kind.logic_version(),
            owner: new.owner,
            resumable,
            created_at: Utc::now(),
            budget: (self.tree.policy(kind).cap_budget)(new.budget, self.budget_cap),
            title: new.title,
        })
    }

    fn submit(&mut self, request: Submit, reply: Reply<Submitted>, address: Addr<Self>) {
        let Submit { new, work, work_json, options } = request;
        let SubmitOptions { idempotency, webhook, on_submit, trace } = options;
        let kind = work.kind();
        let resumable = self.holder.is_none() || self.tree.policy(kind).outlives_command;
        let header = match self.admit(new, kind, resumable) {
            Ok(header) => RunHeader { version: work.logic_version(), ..header },
            Err(error) => return drop(reply.send(Err(error))),
        };
        self.storing += 1;
        let (row, holder) = (header.clone(), self.holder.clone());
        self.store.commit_now(
            move |db| {
                let idempotency = idempotency.as_ref();
                if let Some(earlier) = Submitted::find_earlier(db, &row.owner, idempotency)? {
                    return Ok(earlier);
                }
                runs::insert(db, &row, holder.as_deref(), idempotency)?;
                journal::record_step(db, &row.id, journal::WORK, Some(&work_json))?;
                if let Some(trace) = trace.as_ref().map(ghostswarm_protocol::to_json) {
                    journal::record_step(db, &row.id, journal::TRACE, Some(&trace))?;
                }
                webhook.iter().try_for_each(|url| deliveries::set_webhook(db, &row.id, url))?;
                on_submit.iter().try_for_each(|write| write(db, &row.id))?;
                Ok(Ok(Submitted { id: row.id.clone(), repeated: false }))
            },
            move |stored| {
                let stored = stored.unwrap_or_else(|error| Err(error.into()));
                address.do_send(SubmitStored { header, work, trace, stored, reply });
            },
        );
    }

    fn reopen_batch(&mut self, request: ReopenBatch, reply: Reply<()>, address: Addr<Self>) {
        let ReopenBatch { id, new } = request;
        if let Err(error) = self.check_admission(&new.owner) {
            return drop(reply.send(Err(error)));
        }
        self.storing += 1;
        let (budget, holder) = (new.budget, self.holder.clone());
        self.store.commit_now(
            move |db| batches::reopen(db, &id, budget, holder.as_deref()),
            move |stored| {
                address.do_send(ReopenStored { stored: stored.map_err(Into::into), reply })
            },
        );
    }
}

impl Handler<Call<Open>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { request, reply }: Call<Open>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            let Open { new, kind, client } = request;
            drop(reply.send(actor.admit(new, kind, false).map(|header| {
                let mut guard = actor.create_run(header, client);
                guard.held_by_caller = true;
                (guard, actor.launcher.clone())
            })));
        });
    }
}

impl Handler<Call<Submit>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { request, reply }: Call<Submit>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, ctx| actor.submit(request, reply, ctx.address()));
    }
}

impl Handler<SubmitStored> for RunsActor {
    type Result = ();

    fn handle(&mut self, message: SubmitStored, ctx: &mut Context<Self>) {
        let SubmitStored { header, work, trace, stored, reply } = message;
        self.supervised(Some(header.id.clone()), ctx, |actor, _| {
            actor.storing -= 1;
            if stored.as_ref().is_ok_and(|stored| !stored.repeated) {
                let client = ClientOptions { trace, ..ClientOptions::default() };
                (actor.launcher)(actor.tree.enter(header, None, client), work);
            }
            drop(reply.send(stored));
        });
    }
}

impl Handler<Call<ReopenBatch>> for RunsActor {
    type Result = ();

    fn handle(&mut self, Call { request, reply }: Call<ReopenBatch>, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, ctx| actor.reopen_batch(request, reply, ctx.address()));
    }
}

impl Handler<ReopenStored> for RunsActor {
    type Result = ();

    fn handle(&mut self, ReopenStored { stored, reply }: ReopenStored, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            actor.storing -= 1;
            drop(reply.send(stored.map(|saved| {
                if let Some(saved) = saved {
                    actor.resume(saved, None, ClientOptions::default());
                }
            })));
        });
    }
}

impl Handler<BlockOwner> for RunsActor {
    type Result = ();

    fn handle(&mut self, BlockOwner(owner): BlockOwner, ctx: &mut Context<Self>) {
        self.supervised(None, ctx, |actor, _| {
            actor.blocked_owners.retain(|blocked| blocked.strong_count() > 0);
            actor.blocked_owners.push(owner);
        });
    }
}
