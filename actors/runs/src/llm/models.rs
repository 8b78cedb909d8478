//! The handle for all node pools. It routes a call to a pool, and answers questions about the
//! nodes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Addr, Supervisor};
use futures_util::future::join_all;
use ghostswarm_protocol::{ErrorCode, Price, Prompt, RunError, Tokens, Usage, lock};
use strum::{EnumCount, VariantArray};
use tokio::{sync::oneshot, time::timeout};

use super::{
    node::{Node, NodeSettings, NodeSummary, PoolName, Priority, ToolCalls},
    output_limit::DEFAULT_OUTPUT,
    pool::{Command, NodePool, NodeSelector, NodeSlot, NodeStatus, Waiter},
    tokens,
};
use crate::run::Run;

const MAX_IMAGES: usize = 50;
/// How long a request waits for a server to name its model or its price.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a call should go.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    /// The pool to call. If it has no node, the call goes to `main`.
    pub pool: PoolName,
    /// A node chosen by name, whatever its pool. If no node has the name, it is that of a model,
    /// and any of that model's nodes may serve the call.
    pub node: Option<&'a str>,
}

/// The limits that a prompt must respect, whichever node of a route serves it.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The smallest context window known among the route's nodes.
    pub window: Option<Tokens>,
    pub takes_tools: bool,
}

/// A node, with the name of its model if that is known.
#[derive(Clone, Debug)]
pub struct ServedModel {
    pub node: Arc<str>,
    pub pool: PoolName,
    pub model: Option<String>,
    pub price: Option<Price>,
}

#[derive(Clone)]
pub struct Models {
    shared: Arc<Shared>,
    model_index: Option<u32>,
    preferred_node: Option<Arc<str>>,
}

struct Shared {
    pools: [Addr<NodePool>; PoolName::COUNT],
    nodes: Mutex<Vec<Arc<Node>>>,
}

impl Models {
    pub fn start() -> Self {
        let pools = std::array::from_fn(|_| Supervisor::start(|_| NodePool::default()));
        Self {
            shared: Arc::new(Shared { pools, nodes: Mutex::default() }),
            model_index: None,
            preferred_node: None,
        }
    }

    /// Returns a handle whose calls prefer one of a pool's distinct models, chosen by `model_index`
    /// modulo their number. A swarm uses this to spread its samples over the models.
    pub fn with_model_index(&self, model_index: Option<u32>) -> Self {
        Self { model_index, ..self.clone() }
    }

    /// Returns a handle whose calls go to this node as long as it works, if their route allows it.
    pub fn preferring(&self, node: Option<&str>) -> Self {
        Self { preferred_node: node.map(Into::into), ..self.clone() }
    }

    /// Replaces the nodes. Calls in flight end on the node where they began.
    pub fn configure(&self, settings: Vec<NodeSettings>) {
        let mut nodes = lock(&self.shared.nodes);
        *nodes =
            settings.into_iter().map(|settings| Arc::new(Node::new(settings, &nodes))).collect();
        for &pool in PoolName::VARIANTS {
            let members = nodes.iter().filter(|node| node.settings.pool == pool).cloned().collect();
            self.shared.pools[pool as usize].do_send(Command::Configure(members));
        }
    }

    pub async fn status(&self) -> Vec<NodeStatus> {
        let reports = self.shared.pools.iter().map(|pool| {
            let (reply, report) = oneshot::channel();
            pool.do_send(Command::Report(reply));
            report
        });
        join_all(reports).await.into_iter().flatten().flatten().collect()
    }

    pub async fn waiting(&self) -> Vec<(PoolName, usize)> {
        join_all(PoolName::VARIANTS.iter().map(async |&pool| {
            let (reply, count) = oneshot::channel();
            self.shared.pools[pool as usize].do_send(Command::CountWaiting(reply));
            (pool, count.await.unwrap_or_default())
        }))
        .await
    }

    /// Checks that some node could serve the prompt, so that a request can be refused before it
    /// becomes a run.
    pub fn check(&self, route: Route<'_>, prompt: &Prompt, priced: bool) -> Result<(), RunError> {
        let images: usize = prompt.messages.iter().map(|message| message.content.images()).sum();
        if images > MAX_IMAGES && self.needs_descriptions(route) {
            let message = format!("the messages hold {images} images, and may hold {MAX_IMAGES}");
            return Err(RunError::invalid("messages", message));
        }
        self.pool_for(route, prompt, &self.selector(route, priced)).map(drop)
    }

    /// Asks the servers of the route's nodes that have no price whether they list one.
    pub async fn fetch_prices(&self, route: Route<'_>) {
        let mut nodes = self.candidates(route);
        nodes.retain(|node| node.price().is_none() && node.learned().model_info.is_none());
        let _ = timeout(DISCOVERY_TIMEOUT, self.fetch_model_info(&nodes)).await;
    }

    /// Lists the nodes with their models. A server is asked only if the config names no model.
    pub async fn served(&self) -> Vec<ServedModel> {
        let mut nodes = self.nodes();
        nodes.retain(|node| node.is_listed());
        let unnamed: Vec<_> =
            nodes.iter().filter(|node| node.known_model().is_none()).cloned().collect();
        let _ = timeout(DISCOVERY_TIMEOUT, self.fetch_model_info(&unnamed)).await;
        let served = |node: &Arc<Node>| ServedModel {
            node: node.name().clone(),
            pool: node.settings.pool,
            model: node.known_model(),
            price: node.price(),
        };
        nodes.iter().map(served).collect()
    }

    pub fn node_summaries(&self) -> Vec<NodeSummary> {
        let summary = |node: &Arc<Node>| NodeSummary {
            name: node.name().clone(),
            model: node.known_model(),
            pool: node.settings.pool,
            priced: node.price().is_some(),
            takes_tools: node.settings.tool_calls != ToolCalls::Off,
            accepts_images: node.accepts_images(),
        };
        lock(&self.shared.nodes)
            .iter()
            .filter(|node| !node.settings.pool.is_media())
            .map(summary)
            .collect()
    }

    /// Whether every node of the route accepts images.
    pub fn accepts_images(&self, route: Route<'_>) -> bool {
        all_accept_images(&self.candidates(route))
    }

    /// Whether every node of the route reads a PDF's pages as images.
    pub fn accepts_pdfs(&self, route: Route<'_>) -> bool {
        let nodes = self.candidates(route);
        !nodes.is_empty()
            && nodes.iter().all(|node| node.accepts_images() || node.settings.model.takes_pdfs())
    }

    /// Whether pool `vision` accepts images, or `main` does if `vision` has no node.
    pub fn can_see(&self) -> bool {
        self.accepts_images(Route { pool: PoolName::Vision, node: None })
    }

    /// Whether the route has nodes that accept no images, while other nodes could describe images
    /// for them.
    pub fn needs_descriptions(&self, route: Route<'_>) -> bool {
        self.can_see() && self.candidates(route).iter().any(|node| !node.accepts_images())
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        lock(&self.shared.nodes).clone()
    }

    pub fn limits(&self, route: Route<'_>) -> Limits {
        let nodes = self.candidates(route);
        let takes_tools = nodes.iter().all(|node| node.settings.tool_calls != ToolCalls::Off);
        Limits { window: nodes.iter().filter_map(|node| node.window()).min(), takes_tools }
    }

    /// The number of distinct models among the route's nodes.
    pub fn model_count(&self, route: Route<'_>) -> usize {
        let names = self.candidates(route).into_iter().map(|node| node.model_name());
        names.collect::<std::collections::BTreeSet<_>>().len()
    }

    /// The most that one call would reserve for this prompt plus `more` prompt tokens.
    pub fn max_call_cost(&self, route: Route<'_>, prompt: &Prompt, more: Tokens) -> Usage {
        let (of_client, size) = (prompt.max_tokens, tokens::upper_bound(prompt) + more);
        let most = |node: Arc<Node>| {
            // A call of a swarm gets more than the default only where the budget can spare it.
            let wanted = of_client.or(node.settings.max_output_tokens).unwrap_or(DEFAULT_OUTPUT);
            let limits = node.output_limit().into_iter().chain(node.window());
            let output = limits.fold(wanted, Tokens::min);
            Usage::of_call(size, output, node.highest_price(prompt), true)
        };
        let calls = self.candidates(route).into_iter().map(most);
        calls.max_by_key(|call| (call.usd, call.total_tokens)).unwrap_or_default()
    }

    /// Returns the route's context window, after fetching the `ModelInfo` of nodes not yet asked.
    pub async fn window(&self, route: Route<'_>) -> Option<Tokens> {
        let mut nodes = self.candidates(route);
        nodes.retain(|node| node.window().is_none() && !node.learned().model_info_requested);
        self.fetch_model_info(&nodes).await;
        nodes.iter().for_each(|node| node.learned().model_info_requested = true);
        self.limits(route).window
    }

    async fn fetch_model_info(&self, nodes: &[Arc<Node>]) {
        join_all(nodes.iter().map(async |node| {
            if let Ok(model_info) = node.settings.model.model_info().await {
                node.learned().model_info = Some(model_info);
                // The node may have more slots than its pool knew of, so queued calls may start.
                self.shared.pools[node.settings.pool as usize].do_send(Command::Serve);
            }
        }))
        .await;
    }

    pub(super) fn candidates(&self, route: Route<'_>) -> Vec<Arc<Node>> {
        let nodes = lock(&self.shared.nodes);
        let pool = if nodes.iter().any(|node| node.settings.pool == route.pool) {
            route.pool
        } else {
            PoolName::Main
        };
        match route.node {
            Some(name) => named(&nodes, name).cloned().collect(),
            None => nodes.iter().filter(|node| node.settings.pool == pool).cloned().collect(),
        }
    }

    /// Returns the selector for a chat call on this route.
    pub(super) fn selector(&self, route: Route<'_>, priced: bool) -> NodeSelector {
        let is_node = |name: &&str| lock(&self.shared.nodes).iter().any(|it| is_named(it, name));
        NodeSelector {
            only: route.node.filter(is_node).map(Into::into),
            model: route.node.filter(|name| !is_node(name)).map(Into::into),
            preferred: self.preferred_node.clone(),
            priced,
            ..NodeSelector::default()
        }
    }

    /// Waits for a slot on a node. Returns `None` if the pool's nodes changed or the pool
    /// restarted, in which case the caller routes the call again.
    pub(super) async fn acquire(
        &self,
        pool: PoolName,
        priority: Priority,
        run: &Run,
        selector: NodeSelector,
    ) -> Option<NodeSlot> {
        let (reply, node_slot) = oneshot::channel();
        let waiter =
            Waiter { selector: NodeSelector { model_index: self.model_index, ..selector }, reply };
        self.shared.pools[pool as usize].do_send(Command::Acquire {
            priority,
            job: run.id().root(),
            waiter,
        });
        node_slot.await.ok()
    }

    /// Chooses the pool for a chat prompt, and fails if none of its nodes matches `selector`.
    pub(super) fn pool_for(
        &self,
        route: Route<'_>,
        prompt: &Prompt,
        selector: &NodeSelector,
    ) -> Result<PoolName, RunError> {
        let nodes = lock(&self.shared.nodes);
        let members = |pool| nodes.iter().filter(move |node| node.settings.pool == pool);
        let own = if members(route.pool).next().is_some() { route.pool } else { PoolName::Main };
        let pool = match route.node {
            Some(name) => {
                let chat_nodes = nodes.iter().filter(|node| !node.settings.pool.is_media());
                // A model's nodes may be in several pools, which are then tried in turn.
                let usable = named(&nodes, name).min_by_key(|node| {
                    let is_other = selector.preferred.as_ref() != Some(node.name());
                    (!selector.allows(node), selector.tried.contains(node.name()), is_other)
                });
                usable.ok_or_else(|| unknown_node(name, chat_nodes))?.settings.pool
            }
            None if !prompt.has_images() || all_accept_images(members(own)) => own,
            None if members(PoolName::Vision).next().is_none()
                && all_accept_images(members(PoolName::Main)) =>
            {
                PoolName::Main
            }
            None => PoolName::Vision,
        };
        if members(pool).any(|node| selector.allows(node)) {
            return Ok(pool);
        }
        let unpriced = NodeSelector { priced: false, ..selector.clone() };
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

/// Whether `node` is the chat node called `name`.
fn is_named(node: &Node, name: &str) -> bool {
    &**node.name() == name && !node.settings.pool.is_media()
}

/// Yields the chat node called `name`, or else the chat nodes whose model is called that.
fn named<'a>(nodes: &'a [Arc<Node>], name: &'a str) -> impl Iterator<Item = &'a Arc<Node>> {
    let is_node = nodes.iter().any(|node| is_named(node, name));
    nodes.iter().filter(move |node| {
        let pool = node.settings.pool;
        if is_node {
            is_named(node, name)
        } else {
            !pool.is_media()
                && pool != PoolName::Embedding
                && node.known_model().is_some_and(|model| model == name)
        }
    })
}

fn all_accept_images<'a>(nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> bool {
    nodes.into_iter().map(|node| node.accepts_images()).reduce(|a, b| a && b).unwrap_or_default()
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
