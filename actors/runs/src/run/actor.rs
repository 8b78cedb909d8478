//! The `Runs` actor. It owns the live runs, admission and budgets, and puts all of a run's writes
//! in one order.
//!
//! If a handler panics, the run that the message was about fails, and the actor restarts with
//! the rest of its state.

use std::sync::Weak;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised, Supervisor};
use chrono::Utc;
use ghostswarm_protocol::{
    Approval, Batch, Budget, Consent, ErrorCode, Event, Kind, Output, Owner, RunError, RunId,
    Usage, Work,
};
use ghostswarm_store::{
    Store, approvals, batches, deliveries, journal, journal::Saved, runs, runs::Header,
};
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    Child, Counts, Ended, Launcher, NewRun, Run, RunGuard, RunSettings, SubmitOptions, Submitted,
    budgets::{Ask, Budgets},
    ledger::Ledger,
    reservation::Settlement,
    tree::{Audience, Live, Tree},
};
use crate::supervise::{Backoff, survives};

type Reply<T> = oneshot::Sender<Result<T, RunError>>;

#[derive(Message)]
#[rtype("()")]
pub(super) enum Command {
    /// A run that lives only as long as its client's connection. The caller launches it.
    Open {
        new: NewRun,
        kind: Kind,
        audience: Audience,
        reply: Reply<RunGuard>,
    },
    Submit(Box<Submission>),
    /// The store's answer to a `Submit`.
    Stored {
        submission: Box<Submission>,
        header: Header,
        stored: Result<Submitted, RunError>,
    },
    Resume(Box<Saved>),
    /// Makes a batch that has ended live again, with the owner and the budget of `new`.
    Reopen {
        id: RunId,
        new: NewRun,
        reply: Reply<()>,
    },
    /// The store's answer to a `Reopen`.
    Reopened {
        stored: Result<Option<Box<Saved>>, RunError>,
        reply: Reply<()>,
    },
    Spawn {
        id: RunId,
        work: Box<Work>,
        child: Option<Box<Child>>,
        report_to: mpsc::UnboundedSender<Box<Ended>>,
    },
    Begin(RunId),
    Emit {
        id: RunId,
        path: Option<String>,
        event: Event,
    },
    Record {
        id: RunId,
        path: String,
        result: String,
    },
    Report {
        id: RunId,
        output: String,
    },
    /// Commits the intent of a side effect. Unanswered while the server drains, or in a halted batch.
    Intend {
        id: RunId,
        path: String,
        reply: Reply<()>,
    },
    AwaitConsent {
        approval: Box<Approval>,
        reply: Reply<Consent>,
    },
    Consented {
        id: RunId,
        approval: String,
        consent: Result<Consent, RunError>,
    },
    Reserve(Ask),
    Settle(Settlement),
    SetBudget {
        id: RunId,
        budget: Budget,
    },
    TopUp {
        id: RunId,
        budget: Budget,
        reply: Reply<()>,
    },
    Affords {
        run: Run,
        each: Usage,
        reply: oneshot::Sender<u64>,
    },
    /// Suspends a halted batch's children once nothing of theirs is in flight, and then answers.
    SuspendChildren {
        id: RunId,
        reply: oneshot::Sender<()>,
    },
    Finish {
        id: RunId,
        result: Result<Output, RunError>,
    },
    Cancel(RunId),
    Watch {
        id: RunId,
        reply: oneshot::Sender<(Run, watch::Receiver<()>)>,
    },
    /// Admits no run of this owner for as long as somebody holds it.
    Bar(Weak<Owner>),
    Configure(RunSettings),
    Count(oneshot::Sender<Counts>),
    /// Admits nothing more, and answers when no call is in flight and no client is attached.
    Drain(oneshot::Sender<()>),
    /// Stops every run, leaves those that can resume unfinished, and answers when none is live.
    Suspend(oneshot::Sender<()>),
}

pub(super) struct Submission {
    pub new: NewRun,
    pub work: Work,
    /// The work as JSON.
    pub recorded: String,
    pub terms: SubmitOptions,
    pub reply: Reply<Submitted>,
}

impl Command {
    fn subject(&self) -> Option<RunId> {
        match self {
            Self::Begin(id) | Self::Emit { id, .. } | Self::Finish { id, .. } => Some(id.clone()),
            Self::Spawn { id, .. } => id.parent(),
            Self::Stored { header, .. } => Some(header.id.clone()),
            Self::Resume(saved) => Some(saved.run.id.clone()),
            _ => None,
        }
    }
}

pub(super) struct RunsActor {
    tree: Tree,
    store: Store,
    launcher: Launcher,
    /// Set in a command's own runtime, of whose runs only a batch can resume.
    holder: Option<std::sync::Arc<str>>,
    max_runs: usize,
    cap: Budget,
    /// Jobs that are admitted and not yet on disk.
    storing: usize,
    barred: Vec<Weak<Owner>>,
    drained: Option<oneshot::Sender<()>>,
    suspended: Option<oneshot::Sender<()>>,
    /// Batches that wait for their children to be suspended.
    halting: Vec<(RunId, oneshot::Sender<()>)>,
    backoff: Backoff,
}

impl RunsActor {
    pub fn supervised(
        store: Store,
        ledger: Ledger,
        launcher: Launcher,
        holder: Option<String>,
    ) -> Addr<Self> {
        Supervisor::start(|ctx: &mut Context<Self>| Self {
            tree: Tree::new(
                Budgets::new(ledger, store.clone(), ctx.address(), holder.is_some()),
                store.clone(),
                ctx.address(),
            ),
            store,
            launcher,
            holder: holder.map(Into::into),
            max_runs: 0,
            cap: Budget::default(),
            storing: 0,
            barred: Vec::new(),
            drained: None,
            suspended: None,
            halting: Vec::new(),
            backoff: Backoff::default(),
        })
    }

    fn obey(&mut self, command: Command, ctx: &mut Context<Self>) {
        match command {
            Command::Open { new, kind, audience, reply } => {
                drop(reply.send(self.admit(&new, kind, false).map(|header| {
                    let mut ticket = self.start(header, audience);
                    ticket.with_caller = true;
                    ticket
                })))
            }
            Command::Submit(submission) => self.submit(submission, ctx.address()),
            Command::Stored { submission, header, stored } => {
                self.stored(*submission, header, stored)
            }
            Command::Resume(saved) => self.resume(*saved, None, Audience::default()),
            Command::Reopen { id, new, reply } => self.reopen(id, &new, reply, ctx.address()),
            Command::Reopened { stored, reply } => {
                self.storing -= 1;
                drop(reply.send(stored.map(|saved| {
                    if let Some(saved) = saved {
                        self.resume(*saved, None, Audience::default());
                    }
                })));
            }
            Command::Spawn { id, work, child, report_to } => {
                self.spawn(id, *work, child, report_to)
            }
            Command::Begin(id) => self.tree.begin(id),
            Command::Emit { id, path, event } => self.tree.emit(id, path, event),
            Command::Record { id, path, result } => {
                self.tree.live.entry(id.clone()).and_modify(|live| live.in_effect = false);
                self.store.queue(move |db| journal::record_step(db, &id, &path, Some(&result)));
            }
            Command::Report { id, output } => {
                if self.tree.live.get(&id).is_some_and(|live| live.run.is_stored()) {
                    self.store.queue(move |db| runs::report(db, &id, &output));
                }
            }
            Command::Intend { id, path, reply } => self.intend(id, path, reply),
            Command::AwaitConsent { approval, reply } => {
                self.await_consent(*approval, reply, ctx.address())
            }
            Command::Consented { id, approval, consent } => {
                if let Some(reply) =
                    self.tree.live.get_mut(&id).and_then(|live| live.asking.remove(&approval))
                {
                    drop(reply.send(consent));
                }
            }
            Command::Reserve(ask) => self.tree.budgets.reserve(ask),
            Command::Settle(settlement) => self.tree.settle(settlement),
            Command::TopUp { id, budget, reply } => self.tree.top_up(id, budget, self.cap, reply),
            Command::SetBudget { id, budget } => self.tree.budgets.ledger.set_budget(&id, budget),
            Command::Affords { run, each, reply } => {
                let (ledger, today) = (&self.tree.budgets.ledger, Utc::now().date_naive());
                let _ = reply.send(ledger.affords(&run.owner().key, run.id(), each, today));
            }
            Command::SuspendChildren { id, reply } => self.halting.push((id, reply)),
            Command::Finish { id, result } => self.tree.finish(&id, result),
            Command::Cancel(id) => self.tree.stop(&id, &RunError::cancelled()),
            Command::Watch { id, reply } => {
                self.tree
                    .live
                    .get(&id)
                    .map(|live| reply.send((live.run.clone(), live.changed.subscribe())));
            }
            Command::Bar(owner) => {
                self.barred.retain(|bar| bar.strong_count() > 0);
                self.barred.push(owner);
            }
            Command::Configure(settings) => {
                (self.max_runs, self.cap) = (settings.max_runs, settings.budget);
                self.tree.budgets.set_limits(settings.keys);
            }
            Command::Count(reply) => drop(reply.send(Counts {
                unfinished: self.tree.roots,
                max: self.max_runs,
                calls_in_flight: self.tree.budgets.calls_in_flight(),
            })),
            Command::Drain(drained) => {
                self.tree.budgets.draining = true;
                self.drained = Some(drained);
            }
            Command::Suspend(suspended) => {
                let roots: Vec<_> =
                    self.tree.live.keys().filter(|id| id.is_root()).cloned().collect();
                roots.iter().for_each(|id| self.tree.stop(id, &RunError::shutting_down()));
                self.suspended = Some(suspended);
            }
        }
        self.tree.apply_pauses();
        for (_, reply) in self.halting.extract_if(.., |(id, _)| self.tree.suspend_children(id)) {
            let _ = reply.send(());
        }
        let quiet =
            self.storing + self.tree.fleeting_roots + self.tree.budgets.calls_in_flight() == 0;
        self.drained
            .take_if(|_| quiet && !self.tree.live.values().any(|live| live.in_effect))
            .map(|drained| drained.send(()));
        self.suspended.take_if(|_| self.tree.live.is_empty()).map(|suspended| suspended.send(()));
    }

    fn admit(&self, new: &NewRun, kind: Kind, resumable: bool) -> Result<Header, RunError> {
        if self.tree.budgets.draining {
            return Err(RunError::shutting_down());
        }
        self.store.writable()?;
        if self.barred.iter().filter_map(Weak::upgrade).any(|owner| *owner == new.owner) {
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
        Ok(Header {
            id: RunId::fresh(),
            kind,
            owner: new.owner.clone(),
            resumable,
            created_at: Utc::now(),
            budget: match kind {
                Kind::Batch => Batch::total(new.budget, self.cap),
                _ => new.budget.within(self.cap),
            },
            title: new.title.clone(),
        })
    }

    /// Starts a run without waiting for its record.
    fn start(&mut self, header: Header, audience: Audience) -> RunGuard {
        let (row, holder) = (header.clone(), self.holder.clone());
        self.store.queue(move |db| runs::insert(db, &row, holder.as_deref(), None));
        self.tree.enter(header, None, audience)
    }

    fn submit(&mut self, mut submission: Box<Submission>, runs: Addr<Self>) {
        let kind = submission.work.kind();
        let resumable = self.holder.is_none() || kind == Kind::Batch;
        let header = match self.admit(&submission.new, kind, resumable) {
            Ok(header) => header,
            Err(error) => return drop(submission.reply.send(Err(error))),
        };
        self.storing += 1;
        let (row, holder) = (header.clone(), self.holder.clone());
        let recorded = std::mem::take(&mut submission.recorded);
        let SubmitOptions { idempotency, webhook, along, trace } =
            std::mem::take(&mut submission.terms);
        submission.terms.trace = trace;
        self.store.commit_now(
            move |db| {
                if let Some(earlier) = Submitted::earlier(db, &row.owner, idempotency.as_ref())? {
                    return Ok(earlier);
                }
                runs::insert(db, &row, holder.as_deref(), idempotency.as_ref())?;
                journal::record_step(db, &row.id, journal::WORK, Some(&recorded))?;
                if let Some(trace) = trace.as_ref().map(ghostswarm_protocol::to_json) {
                    journal::record_step(db, &row.id, journal::TRACE, Some(&trace))?;
                }
                webhook.iter().try_for_each(|url| deliveries::set_webhook(db, &row.id, url))?;
                along.iter().try_for_each(|write| write(db, &row.id))?;
                Ok(Ok(Submitted { id: row.id.clone(), repeated: false }))
            },
            move |stored| {
                runs.do_send(Command::Stored {
                    submission,
                    header,
                    stored: stored.unwrap_or_else(|error| Err(error.into())),
                })
            },
        );
    }

    fn stored(
        &mut self,
        submission: Submission,
        header: Header,
        stored: Result<Submitted, RunError>,
    ) {
        self.storing -= 1;
        if stored.as_ref().is_ok_and(|stored| !stored.repeated) {
            let audience = Audience { trace: submission.terms.trace, ..Audience::default() };
            (self.launcher)(self.tree.enter(header, None, audience), submission.work);
        }
        drop(submission.reply.send(stored));
    }

    fn reopen(&mut self, id: RunId, new: &NewRun, reply: Reply<()>, runs: Addr<Self>) {
        if let Err(error) = self.admit(new, Kind::Batch, true) {
            return drop(reply.send(Err(error)));
        }
        self.storing += 1;
        let (budget, holder) = (new.budget, self.holder.clone());
        self.store.commit_now(
            move |db| batches::reopen(db, &id, budget, holder.as_deref()),
            move |stored| {
                let stored = stored.map(|saved| saved.map(Box::new)).map_err(Into::into);
                runs.do_send(Command::Reopened { stored, reply });
            },
        );
    }

    fn intend(&mut self, id: RunId, path: String, reply: Reply<()>) {
        let may_act = |live: &&mut Live| !self.tree.budgets.draining && !live.run.is_halted();
        let Some(live) = self.tree.live.get_mut(&id).filter(may_act) else {
            return;
        };
        live.in_effect = true;
        self.store.commit(
            live.run.id(),
            move |db| journal::record_step(db, &id, &path, None),
            |stored| drop(reply.send(stored.map_err(Into::into))),
        );
    }

    fn await_consent(&mut self, asked: Approval, reply: Reply<Consent>, runs: Addr<Self>) {
        let (id, approval) = (asked.run_id.clone(), asked.id.clone());
        let Some(live) = self.tree.live.get_mut(&id) else { return };
        // Before the write, so that no answer can come in between.
        live.asking.insert(approval.clone(), reply);
        if !live.run.is_stored() {
            // The run's end blanks the call's arguments, which the log then still holds.
            let (gone, store) = (live.run.0.gone.clone(), self.store.clone());
            actix::spawn(async move {
                gone.cancelled().await;
                if let Err(error) = store.empty_log().await {
                    tracing::warn!(
                        "the log still holds a call of a chat that is not stored: {error}"
                    );
                }
            });
        }
        self.store.commit(
            live.run.id(),
            move |db| approvals::ask(db, &asked),
            move |stored| {
                if let Some(consent) = stored.map_err(Into::into).transpose() {
                    runs.do_send(Command::Consented { id, approval, consent });
                }
            },
        );
    }

    fn spawn(
        &mut self,
        id: RunId,
        work: Work,
        child: Option<Box<Child>>,
        report_to: mpsc::UnboundedSender<Box<Ended>>,
    ) {
        let Some(parent) = id.parent().and_then(|parent| self.tree.live.get_mut(&parent)) else {
            return;
        };
        if parent.run.0.cancel.is_cancelled() {
            return;
        }
        let audience = Audience { report_to: Some(report_to), ..Audience::default() };
        let capped = |child: Box<Child>| Child { budget: child.budget.within(self.cap), ..*child };
        let Child { budget, title, saved } = child.map(capped).unwrap_or_default();
        if let Some(saved) = saved.or_else(|| parent.saved_children.remove(&id)) {
            return self.resume(saved, Some(work), audience);
        }
        let header = Header {
            id,
            kind: work.kind(),
            owner: parent.run.owner().clone(),
            resumable: parent.run.is_resumable(),
            created_at: Utc::now(),
            budget,
            title: title.filter(|_| parent.run.is_stored()),
        };
        let ticket = self.start(header, audience);
        (self.launcher)(ticket, work);
    }

    /// A child's work comes from its parent's replay, and a root's from its own record.
    fn resume(&mut self, mut saved: Saved, work: Option<Work>, audience: Audience) {
        let work = super::recovery::work_to_resume(&mut saved, work);
        let ticket = self.tree.enter(saved.header(), Some(saved), audience);
        match work {
            Ok(work) => (self.launcher)(ticket, work),
            Err(error) => self.tree.stop(ticket.run().id(), &error),
        }
    }
}

impl Actor for RunsActor {
    type Context = Context<Self>;
}

impl Supervised for RunsActor {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.backoff.pause(ctx);
    }
}

impl Handler<Command> for RunsActor {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        let subject = command.subject();
        if !survives(self, ctx, |runs, ctx| runs.obey(command, ctx))
            && let Some(id) = subject
        {
            survives(self, ctx, |runs, _| {
                runs.tree.stop(&id, &RunError::internal("the Runs actor panicked"))
            });
        }
    }
}
