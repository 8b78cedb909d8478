//! The runtime's methods that choose a fit's nodes, and check that a cascade's are unchanged.

use futures_util::future::join_all;
use ghostswarm_protocol::{
    CascadePlan, CascadeStep, ErrorCode, Fit, FitEstimate, FitNode, Owner, RunError, excerpt,
};
use ghostswarm_runs::llm::{PoolName, Route};

use super::Runtime;
use crate::fit;

impl Runtime {
    /// Returns the nodes of these names, or of these models. With no names, it returns one node for
    /// each model that serves swarms.
    pub async fn fit_nodes(&self, names: Option<&[String]>) -> Result<Vec<FitNode>, RunError> {
        let own = self.models.node_summaries();
        let route = |node| Route { pool: PoolName::Swarm, node: Some(node) };
        join_all(own.iter().map(|node| self.models.fetch_prices(route(&*node.name)))).await;
        let known = self.chat_nodes().await;
        let Some(names) = names else {
            let has_own_pool = known.iter().any(|(pool, _)| *pool == PoolName::Swarm);
            let wanted = if has_own_pool { PoolName::Swarm } else { PoolName::Main };
            let mut nodes = Vec::<FitNode>::new();
            for (_, node) in known.into_iter().filter(|(pool, _)| *pool == wanted) {
                let is_same = |it: &FitNode| it.model.is_some() && it.model == node.model;
                if !nodes.iter().any(|it| it.node == node.node || is_same(it)) {
                    nodes.push(node);
                }
            }
            return Ok(nodes);
        };
        let nodes = || known.iter().map(|(_, node)| node);
        let find = |name: &String| {
            let named = nodes().find(|node| node.node == *name);
            let found = named.or_else(|| nodes().find(|node| node.model.as_ref() == Some(name)));
            found.cloned().ok_or_else(|| {
                let known: Vec<_> = nodes().map(|node| &*node.node).collect();
                let (name, known) = (excerpt(name, 80), known.join(", "));
                let message = format!("there is no node `{name}`; the nodes are: {known}");
                RunError::new(ErrorCode::UnknownNode, message).about("nodes")
            })
        };
        names.iter().map(find).collect()
    }

    pub async fn estimate_fit(&self, owner: &Owner, fit: &Fit) -> Result<FitEstimate, RunError> {
        fit::estimate(&self.store, owner, fit).await
    }

    /// Refuses a plan if one of its nodes now serves another model.
    pub(super) async fn check_models(&self, plan: &CascadePlan) -> Result<(), RunError> {
        for (_, FitNode { node, model, .. }) in self.chat_nodes().await {
            let step = plan.steps.iter().find(|step| step.node == node);
            if let Some((fitted, served)) = step.and_then(|step| step.model.as_ref()).zip(model) {
                CascadeStep::check_model(&node, fitted, &served)?;
            }
        }
        Ok(())
    }

    /// Lists this process's nodes, and then those of its remote workers.
    async fn chat_nodes(&self) -> Vec<(PoolName, FitNode)> {
        let mut nodes = Vec::new();
        for served in self.models.served().await {
            let (node, price) = (served.node.to_string(), served.price);
            let node = FitNode { node, model: served.model, priced: price.is_some(), price };
            nodes.push((served.pool, node));
        }
        if self.cluster_server.is_some() {
            let workers = self.workers.remote_workers().await;
            for summary in workers.iter().flat_map(|worker| &worker.info.capabilities.nodes) {
                let (node, model) = (summary.name.to_string(), summary.model.clone());
                nodes.push((
                    summary.pool,
                    FitNode { node, model, priced: summary.priced, price: None },
                ));
            }
        }
        nodes.retain(|(pool, _)| !pool.is_media() && *pool != PoolName::Embedding);
        nodes
    }
}
