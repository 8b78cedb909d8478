//! What an assignment needs of the process that takes it, and whether a process has that.

use ghostswarm_protocol::{Assignment, ErrorCode, Prompt, RunError, excerpt};
use ghostswarm_runs::{
    llm::{NodeCard, PoolName, Route},
    run::Run,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::worker::{Assign, pool_for};
use crate::{services::Services, tools::runs_code};

#[derive(Clone, Copy)]
pub(crate) struct Needs<'a> {
    route: Route<'a>,
    images: bool,
    price: bool,
    tools: bool,
    sandbox: bool,
}

impl<'a> Needs<'a> {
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

impl Assign {
    pub(super) fn needs(&self) -> Needs<'_> {
        Needs::of(self.ticket.run(), &self.assignment)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Abilities {
    pub nodes: Vec<NodeCard>,
    /// It can run code.
    pub sandbox: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lack {
    Node,
    Price,
    Tools,
    Sandbox,
}

impl Abilities {
    pub(crate) fn of(Services { models, sandbox, .. }: &Services) -> Self {
        Self { nodes: models.cards(), sandbox: sandbox.unavailable().is_none() }
    }

    pub(crate) fn meet(&self, needs: Needs<'_>) -> bool {
        self.lack(needs).is_none()
    }

    /// Why the remote worker with these cannot serve.
    pub(super) fn refusal(&self, needs: Needs<'_>, worker: &str) -> Option<RunError> {
        let lacks = |code, what: &str| {
            RunError::new(code, format!("no worker can serve this: `{worker}`, for one, {what}"))
        };
        Some(match (self.lack(needs)?, needs.route.node) {
            (Lack::Node, Some(name)) => {
                let known: Vec<_> = self.nodes.iter().map(|node| &*node.name).collect();
                let (name, known) = (excerpt(name, 80), known.join(", "));
                let what = format!("has no node `{name}`; its nodes are: {known}");
                lacks(ErrorCode::UnknownNode, &what).about("node")
            }
            (Lack::Node, None) => {
                let pool = if needs.images { PoolName::Vision } else { needs.route.pool };
                let what = format!("has no node for pool {}", ghostswarm_protocol::to_json(&pool));
                lacks(ErrorCode::NoNode, &what)
            }
            (Lack::Price, _) => lacks(
                ErrorCode::NoPrice,
                "has no price for its node, and a money budget applies; set `usd_per_million` in its config",
            ),
            (Lack::Tools, _) => {
                lacks(ErrorCode::InvalidRequest, "has a node that cannot use tools").about("tools")
            }
            (Lack::Sandbox, _) => {
                lacks(ErrorCode::InvalidRequest, "has no sandbox; run `ghostswarm doctor` there")
            }
        })
    }

    /// The pool that `Models` would choose.
    fn pool_for(&self, wanted: PoolName, images: bool) -> PoolName {
        let members = |pool| self.nodes.iter().filter(move |node| node.pool == pool);
        let has = |pool| members(pool).next().is_some();
        let own = if has(wanted) { wanted } else { PoolName::Main };
        let fits = |pool: &PoolName| !images || has(*pool) && members(*pool).all(|node| node.sees);
        [own, PoolName::Vision, PoolName::Main].into_iter().find(fits).unwrap_or(PoolName::Vision)
    }

    fn lack(&self, Needs { route, images, price, tools, sandbox }: Needs<'_>) -> Option<Lack> {
        let pool = self.pool_for(route.pool, images);
        let serves =
            |node: &&NodeCard| route.node.map_or(node.pool == pool, |name| &*node.name == name);
        let nodes = || self.nodes.iter().filter(serves);
        let lacks = [
            (nodes().next().is_none(), Lack::Node),
            (price && !nodes().any(|node| node.priced), Lack::Price),
            (tools && !nodes().all(|node| node.takes_tools), Lack::Tools),
            (sandbox && !self.sandbox, Lack::Sandbox),
        ];
        lacks.into_iter().find_map(|(applies, lack)| applies.then_some(lack))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_falls_back_to_main_but_a_name_and_sight_do_not() {
        let card = |name: &str, pool, priced| NodeCard {
            name: name.into(),
            pool,
            priced,
            takes_tools: priced,
            sees: false,
        };
        let nodes = vec![card("paid", PoolName::Main, true), card("free", PoolName::Swarm, false)];
        let mut abilities = Abilities { nodes, sandbox: false };
        let plain = |pool, node| Needs {
            route: Route { pool, node },
            images: false,
            price: false,
            tools: false,
            sandbox: false,
        };
        let swarm = plain(PoolName::Swarm, None);
        for (needs, lack) in [
            (swarm, None),
            (Needs { price: true, ..swarm }, Some(Lack::Price)),
            (Needs { tools: true, ..swarm }, Some(Lack::Tools)),
            (Needs { sandbox: true, ..swarm }, Some(Lack::Sandbox)),
            (Needs { price: true, ..plain(PoolName::Coding, None) }, None),
            (Needs { tools: true, ..plain(PoolName::Swarm, Some("paid")) }, None),
            (plain(PoolName::Swarm, Some("other")), Some(Lack::Node)),
            (Needs { images: true, ..swarm }, Some(Lack::Node)),
        ] {
            assert_eq!(abilities.lack(needs), lack);
        }
        abilities.nodes[1].sees = true;
        assert!(abilities.meet(Needs { images: true, ..swarm }));
    }
}
