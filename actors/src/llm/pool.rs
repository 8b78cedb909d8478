//! The `NodePool` actor. It owns one pool's rotation, concurrency limits and breakers, and the
//! calls that wait for a node. It hands out leases; tokens do not pass through it.
//!
//! If it panics, it restarts with its nodes and without its queue, and those who waited ask again.

use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised};
use serde::Serialize;
use tokio::{sync::oneshot, time::Instant};
use utoipa::ToSchema;

use super::{
    breaker::{Breaker, BreakerState},
    node::{Node, PoolName},
};
use crate::{
    fair::FairQueue,
    protocol::RunId,
    supervise::{Backoff, survives},
};

/// Which nodes can serve a call.
#[derive(Clone, Debug, Default)]
pub(super) struct Want {
    pub only: Option<Arc<str>>,
    pub priced: bool,
    /// Nodes that have failed this call. Others come first.
    pub tried: Vec<Arc<str>>,
    /// Nodes that are not to be tried again.
    pub excluded: Vec<Arc<str>>,
}

impl Want {
    pub fn allows(&self, node: &Node) -> bool {
        self.only.as_ref().is_none_or(|name| name == node.name())
            && (!self.priced || node.settings.price.is_some())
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
    /// Plain chat goes ahead of swarm workers, and the jobs of each take turns.
    Acquire {
        for_worker: bool,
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
    waiting: [FairQueue<Waiter>; 2],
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
    allowed().find(|&index| members[index].rank(want, now) == best && members[index].has_room())
}

impl NodePool {
    fn obey(&mut self, command: Command, ctx: &mut Context<Self>) {
        let now = Instant::now();
        match command {
            Command::Acquire { for_worker, job, waiter } => {
                if self.members.iter().any(|member| waiter.want.allows(&member.node)) {
                    self.waiting[usize::from(for_worker)].push(job, waiter);
                }
            }
            Command::Release { node, verdict, trial } => self.release(&node, verdict, trial, now),
            Command::Serve => {}
            Command::Configure(nodes) => self.configure(nodes),
            Command::Report(reply) => {
                drop(reply.send(self.members.iter().map(|member| status(member, now)).collect()))
            }
        }
        while self.members.iter().any(Member::has_room) && self.serve_one(now, ctx).is_some() {}
    }

    fn serve_one(&mut self, now: Instant, ctx: &mut Context<Self>) -> Option<()> {
        let Self { members, next, waiting, .. } = self;
        let ready = |waiter: &Waiter| {
            waiter.reply.is_closed() || choose(members, *next, &waiter.want, now).is_some()
        };
        let waiter = waiting.iter_mut().find_map(|queue| queue.take(ready))?;
        if !waiter.reply.is_closed() {
            let index = choose(members, *next, &waiter.want, now)?;
            *next = index + 1;
            let member = &mut members[index];
            member.in_flight += 1;
            drop(waiter.reply.send(Lease {
                node: member.node.clone(),
                rests_until: member.rests_until,
                verdict: Verdict::default(),
                trial: member.breaker.start(now),
                pool: ctx.address(),
            }));
        }
        Some(())
    }

    fn release(&mut self, node: &Node, verdict: Verdict, trial: bool, now: Instant) {
        let Some(member) = self.members.iter_mut().find(|member| member.node.is_same_server(node))
        else {
            return;
        };
        member.in_flight = member.in_flight.saturating_sub(1);
        member.rests_until = member.rests_until.max(verdict.rest_until);
        let before = member.breaker.state(now);
        if trial {
            member.breaker.end_trial();
        }
        match verdict.healthy {
            Some(true) => member.breaker.succeed(),
            Some(false) => member.breaker.fail(now),
            None => {}
        }
        let breaker = member.breaker.state(now);
        if breaker != before {
            tracing::warn!(node = %node.name(), ?breaker, "a node's breaker changed");
        }
    }

    fn configure(&mut self, nodes: Vec<Arc<Node>>) {
        let mut before = std::mem::take(&mut self.members);
        for node in nodes {
            self.members.push(
                match before.iter().position(|member| member.node.is_same_server(&node)) {
                    Some(index) => Member { node, ..before.swap_remove(index) },
                    None => Member {
                        node,
                        in_flight: 0,
                        breaker: Breaker::default(),
                        rests_until: None,
                    },
                },
            );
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
