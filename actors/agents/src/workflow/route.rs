//! Chooses the model pool and node for a goal's calls.

use ghostswarm_protocol::Goal;
use ghostswarm_runs::llm::{PoolName, Route};

/// A goal that has a check is taken for a coding task, and uses the coding pool.
pub(crate) fn route(goal: &Goal) -> Route<'_> {
    let pool = if goal.check.is_some() { PoolName::Coding } else { PoolName::Main };
    Route { pool, node: goal.node.as_deref() }
}
