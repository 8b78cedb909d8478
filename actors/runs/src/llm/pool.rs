//! The `NodePool` actor. It owns one pool's rotation, concurrency limits and breakers, and the
//! calls that wait for a node. It hands out leases; tokens do not pass through it.
//!
//! If it panics, it restarts with its nodes and without its queue, and those who waited ask again.

use std::{collections::BTreeSet, sync::Arc};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised};
use ghostswarm_protocol::{Modality, RunId};
use serde::Serialize;
use tokio::{sync::oneshot, time::Instant};
use utoipa::ToSchema;

use super::{
    breaker::{Breaker, BreakerState},
    node::{Node, PoolName, Priority},
};
use crate::{
    fair::FairQueue,
    supervise::{Backoff, survives},
};

/// Which nodes can serve a call.
#[derive(Clone, Debug, Default)]
pub(super) struct Want {
    pub only: Option<Arc<str>>,
    /// `None` for a prompt, or a text to embed.
    pub modality: Option<Modality>,
    pub priced: bool,
    /// Nodes that have failed this call. Others come first.
    pub tried: Vec<Arc<str>>,
    /// Nodes that are not to be tried again.
    pub excluded: Vec<Arc<str>>,
    /// Picks one of the pool's different models, whose nodes come first.
    pub lane: Option<u32>,
}

impl Want {
    pub fn allows(&self, node: &Node) -> bool {
        let price =
            self.modality.map_or(Some(node.settings.price), |modality| node.price_of(modality));
        self.only.as_ref().is_none_or(|name| name == node.name())
            && price.is_some_and(|price| !self.priced || price.is_some())
            && !self.excluded.contains(node.name())
    }
}

/// What a call showed of its node's health.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Verdict {
    pub healthy: Option<bool>,
    /// The server asked to be left alone until then.
    pub rest_until: Option<Instant>,
}

/// One of a node's slots. Dropping it gives the slot back.
pub(super) struct Lease {
    pub node: Arc<Node>,
    pub rests_until: Option<Instant>,
    pub verdict: Verdict,
    trial: bool,
    pool: Addr<NodePool>,
}

impl Lease {
    /// Tells the pool that the node may have more slots than it knew.
    pub fn slots_changed(&self) {
        self.pool.do_send(Command::Serve);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.do_send(Command::Release {
            node: self.node.clone(),
            verdict: self.verdict,
            trial: self.trial,
        });
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct NodeStatus {
    pub name: String,
    pub pool: PoolName,
    /// Null until the node is first used.
    pub model: Option<String>,
    pub breaker: BreakerState,
    /// Calls that failed in a row.
    pub failures: u32,
    pub in_flight: usize,
    pub max_concurrent: usize,
    pub context_tokens: Option<u64>,
    pub warning: Option<String>,
}

pub(super) struct Waiter {
    pub want: Want,
    /// Dropped unanswered when no node of this pool can serve it any more.
    pub reply: oneshot::Sender<Lease>,
}

#[derive(Message)]
#[rtype("()")]
pub(super) enum Command {
    /// The jobs of each priority take turns.
    Acquire {
        priority: Priority,
        job: RunId,
        waiter: Waiter,
    },
    Release {
        node: Arc<Node>,
        verdict: Verdict,
        trial: bool,
    },
    Serve,
    Configure(Vec<Arc<Node>>),
    Report(oneshot::Sender<Vec<NodeStatus>>),
    CountWaiting(oneshot::Sender<usize>),
}

struct Member {
    node: Arc<Node>,
    in_flight: usize,
    breaker: Breaker,
    rests_until: Option<Instant>,
}

impl Member {
    fn has_room(&self) -> bool {
        self.in_flight < self.node.slots()
    }

    /// Takes a slot back. True if the verdict may send waiting calls to other nodes.
    fn release(&mut self, node: &Node, verdict: Verdict, trial: bool, now: Instant) -> bool {
        self.in_flight = self.in_flight.saturating_sub(1);
        if !self.node.is_same_server(node) {
            return false;
        }
        self.rests_until = self.rests_until.max(verdict.rest_until);
        let before = self.breaker.state(now);
        if trial {
            self.breaker.end_trial();
        }
        match verdict.healthy {
            Some(true) => self.breaker.succeed(),
            Some(false) => self.breaker.fail(now),
            None => {}
        }
        let breaker = self.breaker.state(now);
        if breaker != before {
            tracing::warn!(node = %node.name(), ?breaker, "a node's breaker changed");
        }
        breaker != before || trial || verdict.rest_until.is_some()
    }

    /// Lower is better. A call waits for a busy node of the best rank rather than take a worse.
    fn rank(&self, want: &Want, now: Instant) -> (bool, bool, bool) {
        let resting = self.rests_until.is_some_and(|until| now < until);
        (!self.breaker.admits(now), resting, want.tried.contains(self.node.name()))
    }
}

#[derive(Default)]
pub(super) struct NodePool {
    members: Vec<Member>,
    next: usize,
    /// By priority.
    waiting: [FairQueue<Waiter>; 3],
    backoff: Backoff,
}

/// The next node in rotation that is of the best rank and has room. Where every breaker is open,
/// that is still a node: refusing to try would only prolong an outage.
fn choose(members: &[Member], next: usize, want: &Want, now: Instant) -> Option<usize> {
    let allowed = || {
        (0..members.len())
            .map(|offset| (next + offset) % members.len())
            .filter(|&index| want.allows(&members[index].node))
    };
    let best = allowed().map(|index| members[index].rank(want, now)).min()?;
    let fit = || allowed().filter(|&index| members[index].rank(want, now) == best);
    let model = want.lane.filter(|_| members.len() > 1).and_then(|lane| {
        let models: BTreeSet<_> = fit().map(|index| members[index].node.model_name()).collect();
        let turn = lane as usize % models.len();
        models.into_iter().nth(turn)
    });
    fit().find(|&index| {
        let member = &members[index];
        member.has_room() && model.as_ref().is_none_or(|model| *model == member.node.model_name())
    })
}

impl NodePool {
    /// Between commands no waiter can be served, so each looks only at what it has changed.
    fn obey(&mut self, command: Command, ctx: &mut Context<Self>) {
        let now = Instant::now();
        match command {
            Command::Acquire { priority, job, waiter } => {
                match choose(&self.members, self.next, &waiter.want, now) {
                    Some(index) => self.grant(index, waiter, now, ctx),
                    None if self.members.iter().any(|member| waiter.want.allows(&member.node)) => {
                        self.waiting[priority as usize].push(job, waiter)
                    }
                    None => {}
                }
            }
            Command::Release { node, verdict, trial } => {
                let Some(index) =
                    self.members.iter().position(|member| member.node.name() == node.name())
                else {
                    return;
                };
                let rank_changed = self.members[index].release(&node, verdict, trial, now);
                self.serve(|members| rank_changed || members[index].has_room(), now, ctx);
            }
            Command::Serve => self.serve(|_| true, now, ctx),
            Command::Configure(nodes) => {
                self.configure(nodes);
                self.serve(|_| true, now, ctx);
            }
            Command::Report(reply) => {
                let listed = self.members.iter().filter(|member| member.node.is_listed());
                drop(reply.send(listed.map(|member| status(member, now)).collect()))
            }
            Command::CountWaiting(reply) => {
                let waiting = self.waiting.iter().flat_map(FairQueue::iter);
                let _ = reply.send(waiting.filter(|waiter| !waiter.reply.is_closed()).count());
            }
        }
    }

    fn serve(
        &mut self,
        worth_trying: impl Fn(&[Member]) -> bool,
        now: Instant,
        ctx: &mut Context<Self>,
    ) {
        while worth_trying(&self.members) && self.members.iter().any(Member::has_room) {
            let chosen = |waiter: &Waiter| choose(&self.members, self.next, &waiter.want, now);
            let ready = |waiter: &Waiter| waiter.reply.is_closed() || chosen(waiter).is_some();
            let Some(waiter) = self.waiting.iter_mut().find_map(|queue| queue.take(ready)) else {
                return;
            };
            if let Some(index) = chosen(&waiter).filter(|_| !waiter.reply.is_closed()) {
                self.grant(index, waiter, now, ctx);
            }
        }
    }

    fn grant(&mut self, index: usize, waiter: Waiter, now: Instant, ctx: &mut Context<Self>) {
        self.next = index + 1;
        let member = &mut self.members[index];
        member.in_flight += 1;
        drop(waiter.reply.send(Lease {
            node: member.node.clone(),
            rests_until: member.rests_until,
            verdict: Verdict::default(),
            trial: member.breaker.start(now),
            pool: ctx.address(),
        }));
    }

    fn configure(&mut self, nodes: Vec<Arc<Node>>) {
        let mut before = std::mem::take(&mut self.members);
        for node in nodes {
            let earlier = before.extract_if(.., |member| member.node.name() == node.name()).next();
            self.members.push(match earlier {
                Some(member) if member.node.is_same_server(&node) => Member { node, ..member },
                // Calls in flight still take up its slots.
                earlier => Member {
                    node,
                    in_flight: earlier.map_or(0, |member| member.in_flight),
                    breaker: Breaker::default(),
                    rests_until: None,
                },
            });
        }
        for queue in &mut self.waiting {
            queue.retain(|waiter| {
                self.members.iter().any(|member| waiter.want.allows(&member.node))
            });
        }
    }
}

fn status(member: &Member, now: Instant) -> NodeStatus {
    let node = &member.node;
    let (max_concurrent, context_tokens) = (node.slots(), node.window());
    let learned = node.learned();
    NodeStatus {
        name: node.name().to_string(),
        pool: node.settings.pool,
        model: learned.profile.as_ref().map(|profile| profile.model.clone()),
        breaker: member.breaker.state(now),
        failures: member.breaker.failures,
        in_flight: member.in_flight,
        max_concurrent,
        context_tokens,
        warning: learned.warning.clone(),
    }
}

impl Actor for NodePool {
    type Context = Context<Self>;
}

impl Supervised for NodePool {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        self.waiting = Default::default();
        self.backoff.pause(ctx);
    }
}

impl Handler<Command> for NodePool {
    type Result = ();

    fn handle(&mut self, command: Command, ctx: &mut Context<Self>) {
        survives(self, ctx, |pool, ctx| pool.obey(command, ctx));
    }
}
