//! The `[[agents]]` tables.

use ghostswarm_protocol::NamedAgent;
use ghostswarm_runs::llm::PoolName;

use super::{Config, tools::check_tool};

impl Config {
    /// The nodes and the MCP servers must have been added.
    pub(super) fn add_agent(&mut self, agent: NamedAgent) -> Result<(), String> {
        agent.validate()?;
        let NamedAgent { name, node, tools, .. } = &agent;
        if self.agents.iter().any(|other| other.name == *name) {
            return Err(format!("two agents are named `{name}`"));
        }
        let nodes = self.nodes.iter().filter(|node| node.table.pool != PoolName::Embedding);
        let nodes = nodes.filter(|node| !node.table.pool.is_media());
        let nodes: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
        if let Some(node) = node.as_deref().filter(|node| !nodes.contains(node)) {
            let known = match nodes[..] {
                [] => "there is none in the file, or --upstream-url has replaced them".into(),
                _ => format!("the nodes that can chat are: {}", nodes.join(", ")),
            };
            return Err(format!("agent `{name}` names the unknown node `{node}`; {known}"));
        }
        for tool in tools.iter().flatten() {
            check_tool(tool, &self.mcp_servers).map_err(|why| format!("agent `{name}`: {why}"))?;
        }
        self.agents.push(agent);
        Ok(())
    }
}
