//! The `NodePool` actor. It owns one pool's rotation, concurrency limits and breakers, and the
//! calls that wait for a node. It hands out slots, and replies do not pass through it.
//!
//! If it panics, it restarts with its nodes and an empty queue, and the callers who waited ask
//! again.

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
    supervise::{Backoff, catch_panic},
};

/// Says which nodes may serve a call, and which of them are preferred.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeSelector {
    /// Restricts the call to the node of this name.
    pub only: Option<Arc<str>>,
    /// Restricts the call to the nodes of this model.
    pub model: Option<String>,
    /// The node that has served the turn so far. It is preferred while it works, because it has the
    /// prompt in its cache and understands what it added to its own replies.
    pub preferred: Option<Arc<str>>,
    /// This is `None` for chat and embedding calls.
    pub modality: Option<Modality>,
    /// Whether the node must have a price, because the run has a budget in dollars.
    pub priced: bool,
    /// The nodes on which this call has failed. Other nodes are preferred.
    pub tried: Vec<Arc<str>>,
    /// The nodes that must not be tried again.
    pub excluded: Vec<Arc<str>>,
    /// Picks one of the pool's distinct models, whose nodes are preferred.
    pub model_index: Option<u32>,
}

impl NodeSelector {
    pub fn allows(&self, node: &Node) -> bool {
        let price = self.modality.map_or(Some(node.price()), |modality| node.price_of(modality));
        self.only.as_ref().is_none_or(|name| name == node.name())
            && (self.model.is_none() || self.model == node.known_model())
            && price.is_some_and(|price| !self.priced || price.is_some())
            && !self.excluded.contains(node.name())
    }
}

/// What a call showed about its node's health. The pool receives it when the slot is dropped.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HealthReport {
    /// This is `None` if the outcome says nothing about the node, and leaves its breaker alone.
    pub healthy: Option<bool>,
    /// The server asked for no calls until this time.
    pub cooldown_until: Option<Instant>,
}

/// One of a node's slots. Dropping it gives the slot back.
pub(super) struct NodeSlot {
    pub node: Arc<Node>,
    pub cooldown_until: Option<Instant>,
    pub health: HealthReport,
    trial: bool,
    pool: Addr<NodePool>,
}

impl NodeSlot {
    /// Tells the pool that the node may have more slots than it knew.
    pub fn slots_changed(&self) {
        self.pool.do_send(Command::Serve);
    }

    pub fn suspect(&self) -> Suspect {
        Suspect { node: self.node.clone(), pool: self.pool.clone() }
    }
}

/// A node that refused a call, while it is not yet known whether the node or the call was at fault.
pub(super) struct Suspect {
    node: Arc<Node>,
    pool: Addr<NodePool>,
}

impl Suspect {
    /// Counts the refusal against the node's breaker.
    pub fn blame(self) {
        self.pool.do_send(Command::Blame(self.node));
    }
}

impl Drop for NodeSlot {
    fn drop(&mut self) {
        self.pool.do_send(Command::Release {
            node: self.node.clone(),
            health: self.health,
            trial: self.trial,
        });
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct NodeStatus {
    pub name: String,
    pub pool: PoolName,
    /// The model's name, which is null until the node is first used.
    pub model: Option<String>,
    pub breaker: BreakerState,
    /// The number of consecutive failed calls.
    pub failures: u32,
    pub in_flight: usize,
    pub max_concurrent: usize,
    pub context_tokens: Option<u64>,
    pub warning: Option<String>,
}

pub(super) struct Waiter {
    pub selector: NodeSelector,
    /// The pool drops this sender if none of its nodes can serve the call any more.
    pub reply: oneshot::Sender<NodeSlot>,
}

#[derive(Message)]
#[rtype("()")]
pub(super) enum Command {
    /// Requests a slot. Within each priority, the jobs take turns.
    Acquire {
        priority: Priority,
        job: RunId,
        waiter: Waiter,
    },
    Release {
        node: Arc<Node>,
        health: HealthReport,
        trial: bool,
    },
    Blame(Arc<Node>),
    /// Grants slots to queued calls, after a node may have gained slots.
    Serve,
    Configure(Vec<Arc<Node>>),
    Report(oneshot::Sender<Vec<NodeStatus>>),
    CountWaiting(oneshot::Sender<usize>),
}

struct Member {
    node: Arc<Node>,
    in_flight: usize,
    breaker: Breaker,
    cooldown_until: Option<Instant>,
}

impl Member {
    fn has_free_slot(&self) -> bool {
        self.in_flight < self.node.slots()
    }

    /// Records what a call showed. Returns whether the node's rank may have changed, in which case
    /// waiting calls may now go to other nodes.
    fn report(&mut self, node: &Node, health: HealthReport, trial: bool, now: Instant) -> bool {
        if !self.node.is_same_server(node) {
            return false;
        }
        self.cooldown_until = self.cooldown_until.max(health.cooldown_until);
        let before = self.breaker.state(now);
        if trial {
            self.breaker.end_trial();
        }
        match health.healthy {
            Some(true) => self.breaker.succeed(),
            Some(false) => self.breaker.fail(now),
            None => {}
        }
        let breaker = self.breaker.state(now);
        if breaker != before {
            tracing::warn!(node = %node.name(), ?breaker, "a node's breaker changed");
        }
        breaker != before || trial || health.cooldown_until.is_some()
    }

    /// A lower rank is better. A call waits for a busy node of the best rank rather than take a
    /// worse one.
    fn rank(&self, selector: &NodeSelector, now: Instant) -> [bool; 4] {
        let is_cooling_down = self.cooldown_until.is_some_and(|until| now < until);
        let name = self.node.name();
        let is_other = selector.preferred.as_ref() != Some(name);
        [!self.breaker.admits(now), is_cooling_down, selector.tried.contains(name), is_other]
    }
}

#[derive(Default)]
pub(super) struct NodePool {
    members: Vec<Member>,
    next: usize,
    /// One queue for each `Priority`, the highest first.
    waiting: [FairQueue<Waiter>; 3],
    backoff: Backoff,
}

/// Chooses the next node in rotation that has the best rank and a free slot. It chooses a node even
/// if every breaker is open, because refusing to try would only prolong an outage.
fn choose(members: &[Member], next: usize, selector: &NodeSelector, now: Instant) -> Option<usize> {
    let allowed = || {
        (0..members.len())
            .map(|offset| (next + offset) % members.len())
            .filter(|&index| selector.allows(&members[index].node))
    };
    let best = allowed().map(|index| members[index].rank(selector, now)).min()?;
    let best_ranked = || allowed().filter(|&index| members[index].rank(selector, now) == best);
    let model = selector.model_index.filter(|_| members.len() > 1).and_then(|model_index| {
        let models: BTreeSet<_> =
            best_ranked().map(|index| members[index].node.model_name()).collect();
        let turn = model_index as usize % models.len();
        models.into_iter().nth(turn)
    });
    best_ranked().find(|&index| {
        let member = &members[index];
        member.has_free_slot()
            && model.as_ref().is_none_or(|model| *model == member.node.model_name())
    })
}

impl NodePool {
    /// Between commands no queued call can be served, so each command examines only what it
    /// changed.
    fn handle_command(&mut self, command: Command, ctx: &mut Context<Self>) {
        let now = Instant::now();
        match command {
            Command::Acquire { priority, job, waiter } => {
                match choose(&self.members, self.next, &waiter.selector, now) {
                    Some(index) => self.grant(index, waiter, now, ctx),
                    None if self
                        .members
                        .iter()
                        .any(|member| waiter.selector.allows(&member.node)) =>
                    {
                        self.waiting[priority as usize].push(job, waiter)
                    }
                    None => {}
                }
            }
            Command::Release { node, health, trial } => {
                let Some(index) =
                    self.members.iter().position(|member| member.node.name() == node.name())
                else {
                    return;
                };
                let member = &mut self.members[index];
                member.in_flight = member.in_flight.saturating_sub(1);
                let rank_changed = member.report(&node, health, trial, now);
                self.serve(|members| rank_changed || members[index].has_free_slot(), now, ctx);
            }
            Command::Blame(node) => {
                let health = HealthReport { healthy: Some(false), cooldown_until: None };
                let member = self.members.iter_mut().find(|it| it.node.name() == node.name());
                if member.is_some_and(|member| member.report(&node, health, false, now)) {
                    self.serve(|_| true, now, ctx);
                }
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
        while worth_trying(&self.members) && self.members.iter().any(Member::has_free_slot) {
            let chosen = |waiter: &Waiter| choose(&self.members, self.next, &waiter.selector, now);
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
        drop(waiter.reply.send(NodeSlot {
            node: member.node.clone(),
            cooldown_until: member.cooldown_until,
            health: HealthReport::default(),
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
                // The node's server has changed, but the calls in flight still occupy its slots.
                earlier => Member {
                    node,
                    in_flight: earlier.map_or(0, |member| member.in_flight),
                    breaker: Breaker::default(),
                    cooldown_until: None,
                },
            });
        }
        for queue in &mut self.waiting {
            queue.retain(|waiter| {
                self.members.iter().any(|member| waiter.selector.allows(&member.node))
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
        model: learned.model_info.as_ref().map(|model_info| model_info.model.clone()),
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
        catch_panic(self, ctx, |pool, ctx| pool.handle_command(command, ctx));
    }
}
