//! What an assignment requires of the process that runs it, and whether a process can provide that.

use ghostswarm_protocol::{Assignment, ErrorCode, Prompt, RunError, excerpt};
use ghostswarm_runs::{
    llm::{NodeSummary, PoolName, Route},
    run::Run,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{services::Services, tools::runs_code};

/// Returns the model pool that serves a job's workers.
pub(crate) fn pool_for(has_check: bool) -> PoolName {
    if has_check { PoolName::Coding } else { PoolName::Swarm }
}

#[derive(Clone, Copy)]
pub(crate) struct Requirements<'a> {
    route: Route<'a>,
    images: bool,
    price: bool,
    tools: bool,
    sandbox: bool,
}

impl<'a> Requirements<'a> {
    pub fn new(
        route: Route<'a>,
        prompt: &Prompt,
        tools: &[String],
        has_check: bool,
        price: bool,
    ) -> Self {
        let images = prompt.has_images();
        Self {
            route,
            images,
            price,
            tools: !tools.is_empty(),
            sandbox: has_check || runs_code(tools),
        }
    }

    pub fn of(run: &Run, work: &'a Assignment) -> Self {
        let route = Route { pool: pool_for(work.coding), node: work.node.as_deref() };
        Self::new(route, &work.prompt, &work.tools, work.check.is_some(), run.needs_price())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Abilities)]
pub struct Capabilities {
    pub nodes: Vec<NodeSummary>,
    /// Whether the process can run code.
    pub sandbox: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Missing {
    Node,
    Price,
    Tools,
    Sandbox,
}

impl Capabilities {
    pub(crate) fn of(Services { models, sandbox, .. }: &Services) -> Self {
        Self { nodes: models.node_summaries(), sandbox: sandbox.unavailable().is_none() }
    }

    /// Whether a process with these capabilities meets the requirements.
    pub(crate) fn meet(&self, requirements: Requirements<'_>) -> bool {
        self.missing(requirements).is_none()
    }

    /// Returns why the remote worker with these capabilities cannot meet the requirements, if it
    /// cannot.
    pub(super) fn refusal(&self, requirements: Requirements<'_>, worker: &str) -> Option<RunError> {
        let lacks = |code, what: &str| {
            RunError::new(code, format!("no worker can serve this: `{worker}`, for one, {what}"))
        };
        Some(match (self.missing(requirements)?, requirements.route.node) {
            (Missing::Node, Some(name)) => {
                let known: Vec<_> = self.nodes.iter().map(|node| &*node.name).collect();
                let (name, known) = (excerpt(name, 80), known.join(", "));
                let what = format!("has no node `{name}`; its nodes are: {known}");
                lacks(ErrorCode::UnknownNode, &what).about("node")
            }
            (Missing::Node, None) => {
                let pool =
                    if requirements.images { PoolName::Vision } else { requirements.route.pool };
                let what = format!("has no node for pool {}", ghostswarm_protocol::to_json(&pool));
                lacks(ErrorCode::NoNode, &what)
            }
            (Missing::Price, _) => lacks(
                ErrorCode::NoPrice,
                "has no price for its node, and a money budget applies; set `usd_per_million` in its config",
            ),
            (Missing::Tools, _) => {
                lacks(ErrorCode::InvalidRequest, "has a node that cannot use tools").about("tools")
            }
            (Missing::Sandbox, _) => {
                lacks(ErrorCode::InvalidRequest, "has no sandbox; run `ghostswarm doctor` there")
            }
        })
    }

    /// Returns the pool that `Models` would choose in that process.
    fn pool_for(&self, wanted: PoolName, images: bool) -> PoolName {
        let members = |pool| self.nodes.iter().filter(move |node| node.pool == pool);
        let has = |pool| members(pool).next().is_some();
        let own = if has(wanted) { wanted } else { PoolName::Main };
        let fits = |pool: &PoolName| {
            !images || has(*pool) && members(*pool).all(|node| node.accepts_images)
        };
        [own, PoolName::Vision, PoolName::Main].into_iter().find(fits).unwrap_or(PoolName::Vision)
    }

    fn missing(
        &self,
        Requirements { route, images, price, tools, sandbox }: Requirements<'_>,
    ) -> Option<Missing> {
        let pool = self.pool_for(route.pool, images);
        let serves =
            |node: &&NodeSummary| route.node.map_or(node.pool == pool, |name| &*node.name == name);
        let nodes = || self.nodes.iter().filter(serves);
        let checks = [
            (nodes().next().is_none(), Missing::Node),
            (price && !nodes().any(|node| node.priced), Missing::Price),
            (tools && !nodes().all(|node| node.takes_tools), Missing::Tools),
            (sandbox && !self.sandbox, Missing::Sandbox),
        ];
        checks.into_iter().find_map(|(applies, missing)| applies.then_some(missing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_falls_back_to_main_but_a_named_node_and_vision_do_not() {
        let node = |name: &str, pool, priced| NodeSummary {
            name: name.into(),
            model: None,
            pool,
            priced,
            takes_tools: priced,
            accepts_images: false,
        };
        let nodes = vec![node("paid", PoolName::Main, true), node("free", PoolName::Swarm, false)];
        let mut capabilities = Capabilities { nodes, sandbox: false };
        let plain = |pool, node| Requirements {
            route: Route { pool, node },
            images: false,
            price: false,
            tools: false,
            sandbox: false,
        };
        let swarm = plain(PoolName::Swarm, None);
        for (requirements, missing) in [
            (swarm, None),
            (Requirements { price: true, ..swarm }, Some(Missing::Price)),
            (Requirements { tools: true, ..swarm }, Some(Missing::Tools)),
            (Requirements { sandbox: true, ..swarm }, Some(Missing::Sandbox)),
            (Requirements { price: true, ..plain(PoolName::Coding, None) }, None),
            (Requirements { tools: true, ..plain(PoolName::Swarm, Some("paid")) }, None),
            (plain(PoolName::Swarm, Some("other")), Some(Missing::Node)),
            (Requirements { images: true, ..swarm }, Some(Missing::Node)),
        ] {
            assert_eq!(capabilities.missing(requirements), missing);
        }
        capabilities.nodes[1].accepts_images = true;
        assert!(capabilities.meet(Requirements { images: true, ..swarm }));
    }
}
