//! The strategies. Each is a state machine that knows no actor, clock or model.
//!
//! To add one, start from `verify.rs`, which is the shortest:
//!
//! 1. Implement `Strategy` in a new file here. `advance` requests workers with `state.sample`,
//!    `on_result` records what they reply, and `conclude` builds the job's result.
//! 2. Add a variant to `StrategyName` and to `StrategySpec` in `ghostswarm_protocol`. The second
//!    holds the settings that only your strategy uses.
//! 3. Construct the strategy in `start`, in `machine.rs`. The compiler points to any other `match`.
//! 4. Test it with `simulation::simulate`, which scripts the workers' replies and needs no server.

pub(super) mod auto;
mod debate;
mod hypothesis;
mod machine;
mod merge;
#[cfg(test)]
mod simulation;
mod strategy;
mod tree;
mod verify;
mod vote;

pub(super) use machine::{Next, StateMachine, Step};
