//! The strategies. Each is a state machine that knows no actor, clock or model.
//!
//! To add one, start from `verify.rs`, which is the shortest:
//!
//! 1. Implement `Strategy` in a new file here, and declare the module below. `advance` requests
//!    workers with `state.sample`, `on_result` records what they reply, and `conclude` builds the
//!    job's result. Prompts are files in `actors/prompts/`.
//! 2. In `strategy.rs` of `ghostswarm_protocol`, add a variant to `StrategyName` and one to
//!    `StrategySpec`, which holds the settings that your strategy uses. The compiler then points to
//!    each `match` that needs it, including `start` in `machine.rs`, which constructs the strategy.
//! 3. A new setting also needs a field in `StrategyFields` and in the server's job request, an
//!    accessor on `StrategySpec`, and an error in `try_from` for the strategies that would ignore
//!    it.
//! 4. Review the rules that name only some strategies, since the compiler cannot point to them:
//!    search for `StrategyName::`. They decide, for example, whether `response_format` is allowed
//!    and whether workers share their taint. `auto.rs` picks only the strategies that it names.
//!    That search misses `STRATEGY_FIELDS` in the binary's `src/cli/eval/plan.rs`, which lists as
//!    strings the strategies that take `check` or `parts`.
//! 5. Add the name to `Choice` in `tools/delegate.rs`, to the server's `views/swarm.js` and
//!    `http/mcp/work.rs`, and to `docs/reference/strategies.md`. A test in `tests/structure`
//!    requires that.
//! 6. Test it with `simulation::simulate`, which scripts the workers' replies and needs no server.
//!    A property test in that file runs every strategy, so give yours any setting that it requires
//!    there. Add the name to `STRATEGIES` in `tests/support/chaos.py` as well.

mod auto;
mod best;
mod cascade;
#[cfg(test)]
mod client_tool_tests;
mod debate;
mod hypothesis;
mod machine;
mod merge;
#[cfg(test)]
mod simulation;
mod strategy;
mod synthesize;
mod tree;
mod verify;
mod vote;

pub(super) use machine::{Decision, Next, StateMachine};
