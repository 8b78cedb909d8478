//! The handle over all node pools, and the step that gets one reply out of them.

use std::sync::{Arc, Mutex};

use actix::{Addr, Supervisor};
use futures_util::future::join_all;
use ghostswarm_protocol::{
    ErrorCode, Event, Prompt, Reply, RunError, Tokens, Usage, lock, ports::Fault,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use super::{
    attempts::{Attempts, blame},
    call::{Call, Failure},
    node::{Node, NodeCard, NodeSettings, PoolName, Priority, ToolCalls},
    pool::{Command, Lease, NodePool, NodeStatus, Waiter, Want},
    tokens,
};
use crate::run::{Reservation, ReservationRequest, Run};

const MOST_IMAGES: usize = 50;

/// Where a call should go.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    /// Falls back to `main` when it has no node.
    pub pool: PoolName,
    /// A node chosen by name, whatever its pool.
    pub node: Option<&'a str>,
}

/// What a prompt must keep to, whichever node of a route serves it.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The smallest that is known.
    pub window: Option<Tokens>,
    pub takes_tools: bool,
}

#[derive(Clone)]
pub struct Models(Arc<Shared>, Option<u32>);

struct Shared {
    pools: [Addr<NodePool>; PoolName::ALL.len()],
    nodes: Mutex<Vec<Arc<Node>>>,
}

impl Models {
    pub fn start() -> Self {
        let pools = PoolName::ALL.map(|_| Supervisor::start(|_| NodePool::default()));
        Self(Arc::new(Shared { pools, nodes: Mutex::default() }), None)
    }

    /// The same pools, with calls that prefer the model whose turn this lane is.
    pub fn in_lane(&self, lane: Option<u32>) -> Self {
        Self(self.0.clone(), lane)
    }

    /// Replaces the nodes. Calls in flight end on the node where they began.
    pub fn configure(&self, settings: Vec<NodeSettings>) {
        let mut nodes = lock(&self.0.nodes);
        *nodes =
            settings.into_iter().map(|settings| Arc::new(Node::new(settings, &nodes))).collect();
        for pool in PoolName::ALL {
            let members = nodes.iter().filter(|node| node.settings.pool == pool).cloned().collect();
            self.0.pools[pool as usize].do_send(Command::Configure(members));
        }
    }

    pub async fn status(&self) -> Vec<NodeStatus> {
        let reports = self.0.pools.iter().map(|pool| {
            let (reply, report) = oneshot::channel();
            pool.do_send(Command::Report(reply));
            report
        });
        join_all(reports).await.into_iter().flatten().flatten().collect()
    }

    pub async fn waiting(&self) -> Vec<(PoolName, usize)> {
        join_all(PoolName::ALL.map(async |pool| {
            let (reply, count) = oneshot::channel();
            self.0.pools[pool as usize].do_send(Command::CountWaiting(reply));
            (pool, count.await.unwrap_or_default())
        }))
        .await
    }

    /// Whether any node could serve such a call, so that a request is refused before it is a run.
    pub fn check(&self, route: Route<'_>, prompt: &Prompt, priced: bool) -> Result<(), RunError> {
        let images: usize = prompt.messages.iter().map(|message| message.content.images()).sum();
        if images > MOST_IMAGES && self.needs_descriptions(route) {
            let message = format!("the messages hold {images} images, and may hold {MOST_IMAGES}");
            return Err(RunError::invalid("messages", message));
        }
        self.pool_for(
            route,
            prompt,
            &Want { only: route.node.map(Into::into), priced, ..Want::default() },
        )
        .map(drop)
    }

    pub fn cards(&self) -> Vec<NodeCard> {
        let card = |node: &Arc<Node>| NodeCard {
            name: node.name().clone(),
            pool: node.settings.pool,
            priced: node.settings.price.is_some(),
            takes_tools: node.settings.tool_calls != ToolCalls::Off,
            sees: node.sees(),
        };
        lock(&self.0.nodes).iter().filter(|node| !node.settings.pool.is_media()).map(card).collect()
    }

    /// Whether an image can go to whichever node of the route serves it.
    pub fn sees(&self, route: Route<'_>) -> bool {
        all_see(&self.candidates(route))
    }

    /// Whether pool `vision`, or in its place `main`, can look at an image.
    pub fn can_see(&self) -> bool {
        self.sees(Route { pool: PoolName::Vision, node: None })
    }

    /// Whether the route has nodes that cannot see, and others could describe an image for them.
    pub fn needs_descriptions(&self, route: Route<'_>) -> bool {
        self.can_see() && self.candidates(route).iter().any(|node| !node.sees())
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        lock(&self.0.nodes).clone()
    }

    pub fn limits(&self, route: Route<'_>) -> Limits {
        let nodes = self.candidates(route);
        let takes_tools = nodes.iter().all(|node| node.settings.tool_calls != ToolCalls::Off);
        Limits { window: nodes.iter().filter_map(|node| node.window()).min(), takes_tools }
    }

    /// The most that one call would reserve for this prompt, with `more` tokens in it.
    pub fn dearest_call(&self, route: Route<'_>, prompt: &Prompt, more: Tokens) -> Usage {
        let prompt = tokens::cautious(prompt) + more;
        let most = |node: Arc<Node>| {
            let output = node.settings.max_output_tokens.min(node.window().unwrap_or(Tokens::MAX));
            Usage::of_call(prompt, output, node.settings.price, true)
        };
        let calls = self.candidates(route).into_iter().map(most);
        calls.max_by_key(|call| (call.usd, call.total_tokens)).unwrap_or_default()
    }

    /// The route's window, after asking the nodes that have never been asked.
    pub async fn window(&self, route: Route<'_>) -> Option<Tokens> {
        let nodes = self.candidates(route);
        let asking = nodes
            .iter()
            .filter(|node| node.window().is_none() && !node.learned().asked)
            .map(async |node| {
                let profile = node.settings.model.profile().await.ok();
                let mut learned = node.learned();
                (learned.asked, learned.profile) = (true, profile.or(learned.profile.take()));
            });
        if !join_all(asking).await.is_empty() {
            // They may have more slots than their pools knew.
            self.0.pools.iter().for_each(|pool| pool.do_send(Command::Serve));
        }
        self.limits(route).window
    }

    pub(super) fn candidates(&self, route: Route<'_>) -> Vec<Arc<Node>> {
        let nodes = lock(&self.0.nodes);
        let pool = if nodes.iter().any(|node| node.settings.pool == route.pool) {
            route.pool
        } else {
            PoolName::Main
        };
        let serves = |node: &&Arc<Node>| {
            route.node.map_or(node.settings.pool == pool, |name| is_named(node, name))
        };
        nodes.iter().filter(serves).cloned().collect()
    }

    /// One reply, as the step `path` of `run`: replayed, or reserved, called and recorded.
    pub async fn complete(
        &self,
        run: &Run,
        path: &str,
        route: Route<'_>,
        prompt: &Prompt,
    ) -> Result<Reply, RunError> {
        self.reply(run, path, route, prompt, true).await
    }

    /// The same, for a reply that the run's client is not to see.
    pub async fn complete_aside(
        &self,
        run: &Run,
        path: &str,
        route: Route<'_>,
        prompt: &Prompt,
    ) -> Result<Reply, RunError> {
        self.reply(run, path, route, prompt, false).await
    }

    async fn reply(
        &self,
        run: &Run,
        path: &str,
        route: Route<'_>,
        prompt: &Prompt,
        aloud: bool,
    ) -> Result<Reply, RunError> {
        if let Some(reply) = run.recorded(path)? {
            return Ok(reply);
        }
        let mut call = Call::new(run, path, prompt, aloud);
        let mut attempts = Attempts::new(
            Want { only: route.node.map(Into::into), priced: run.needs_price(), ..Want::default() },
            run.is_resumable(),
            run.is_resumed(),
        );
        // Budget that was waited for without a lease, and the node that it is priced for.
        let mut reserved: Option<(ReservationRequest, Reservation)> = None;
        loop {
            let mut want = attempts.want.clone();
            want.only = reserved.as_ref().map(|(claim, _)| claim.node.clone()).or(want.only);
            let mut lease = match self.lease(run, route, prompt, want).await {
                Ok(lease) => lease,
                Err(_) if reserved.take().is_some() => continue,
                Err(error) if run.can_halt() && attempts.found_no_node(&error) => {
                    return run.halt_here(attempts.last_error.unwrap_or(error)).await;
                }
                Err(error) => return Err(attempts.last_error.unwrap_or(error)),
            };
            let node = lease.node.name().clone();
            if let Some(ready_at) = attempts.hold_off(&node, lease.rests_until, Instant::now()) {
                drop((lease, reserved.take()));
                sleep_until(ready_at).await;
                continue;
            }
            let error = match call.make(&lease, reserved.take()).await {
                Ok(reply) => {
                    lease.verdict.healthy = Some(true);
                    return Ok(reply);
                }
                Err(Failure::NoRoom(claim)) => {
                    // Waiting with the lease would keep other keys off the node.
                    drop(lease);
                    reserved = Some((claim.clone(), run.reserve(claim).await?));
                    continue;
                }
                Err(Failure::Refused(error)) if run.needs_price() => {
                    // Another node may be cheaper.
                    attempts.rule_out(&node, error);
                    continue;
                }
                Err(Failure::CutOff) => continue,
                Err(Failure::Pinched(error)) if run.can_halt() => {
                    drop(lease);
                    return run.halt_here(error).await;
                }
                Err(Failure::Refused(error) | Failure::Pinched(error)) => return Err(error),
                Err(Failure::Node(error)) if call.learns_from(&lease.node, &error.fault) => {
                    continue;
                }
                Err(Failure::Node(error)) => error,
            };
            lease.verdict = attempts.note(&node, &error, Instant::now());
            tracing::warn!(%node, fault = ?error.fault, "a model call failed");
            tracing::debug!(%node, "{error}");
            run.emit(Event::CallFailed { node: node.to_string(), error: blame(&node, &error) });
            if call.heard || matches!(error.fault, Fault::Rejected { .. }) {
                return Err(blame(&node, &error));
            }
        }
    }

    async fn lease(
        &self,
        run: &Run,
        route: Route<'_>,
        prompt: &Prompt,
        want: Want,
    ) -> Result<Lease, RunError> {
        loop {
            let pool = self.pool_for(route, prompt, &want)?;
            if let Some(lease) = self.acquire(pool, route.pool.priority(), run, want.clone()).await
            {
                return Ok(lease);
            }
        }
    }

    /// `None` means that the nodes have changed.
    pub(super) async fn acquire(
        &self,
        pool: PoolName,
        priority: Priority,
        run: &Run,
        want: Want,
    ) -> Option<Lease> {
        let (reply, lease) = oneshot::channel();
        let waiter = Waiter { want: Want { lane: self.1, ..want }, reply };
        self.0.pools[pool as usize].do_send(Command::Acquire {
            priority,
            job: run.id().root(),
            waiter,
        });
        lease.await.ok()
    }

    fn pool_for(
        &self,
        route: Route<'_>,
        prompt: &Prompt,
        want: &Want,
    ) -> Result<PoolName, RunError> {
        let nodes = lock(&self.0.nodes);
        let members = |pool| nodes.iter().filter(move |node| node.settings.pool == pool);
        let own = if members(route.pool).next().is_some() { route.pool } else { PoolName::Main };
        let pool = match route.node {
            Some(name) => {
                let chatting = nodes.iter().filter(|node| !node.settings.pool.is_media());
                let named = nodes.iter().find(|node| is_named(node, name));
                named.ok_or_else(|| unknown_node(name, chatting))?.settings.pool
            }
            None if !prompt.has_images() || all_see(members(own)) => own,
            None if members(PoolName::Vision).next().is_none()
                && all_see(members(PoolName::Main)) =>
            {
                PoolName::Main
            }
            None => PoolName::Vision,
        };
        if members(pool).any(|node| want.allows(node)) {
            return Ok(pool);
        }
        let unpriced = Want { priced: false, ..want.clone() };
        Err(match members(pool).find(|node| unpriced.allows(node)) {
            Some(node) => RunError::no_price(node.name()),
            None if pool == PoolName::Vision => RunError::invalid(
                "messages",
                "the messages hold an image, and no node can see; add a node with `pool = \"vision\"` to the config, or set `vision = true` on those of `main` if they can",
            ),
            None => RunError::new(
                ErrorCode::NoNode,
                "pool `main` has no node; add one to the config, or start with --upstream-url",
            ),
        })
    }
}

/// Whether a prompt for the node of that name can go to this one.
fn is_named(node: &Node, name: &str) -> bool {
    &**node.name() == name && !node.settings.pool.is_media()
}

fn all_see<'a>(nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> bool {
    nodes.into_iter().map(|node| node.sees()).reduce(|a, b| a && b).unwrap_or_default()
}

pub(super) fn unknown_node<'a>(
    name: &str,
    nodes: impl IntoIterator<Item = &'a Arc<Node>>,
) -> RunError {
    let known: Vec<_> = nodes.into_iter().map(|node| &**node.name()).collect();
    let message = format!(
        "there is no node `{}`; the nodes are: {}",
        ghostswarm_protocol::excerpt(name, 80),
        known.join(", ")
    );
    RunError::new(ErrorCode::UnknownNode, message).about("node")
}
