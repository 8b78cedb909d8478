//! The policy of each kind of run: how its budget, deadline and children are treated.

use ghostswarm_protocol::{Batch, Kind};
use ghostswarm_runs::run::{DeadlinePolicy, OnExhausted, RunPolicy};
use ghostswarm_store::batches;

pub(super) fn policy_of(kind: Kind) -> RunPolicy {
    let default = RunPolicy::default();
    match kind {
        Kind::Batch => RunPolicy {
            on_exhausted: OnExhausted::Halt,
            deadline: DeadlinePolicy::PerChild,
            load_children: false,
            cap_budget: Batch::total,
            outlives_command: true,
            independent_children: true,
            start_over_keeps_children: true,
            on_abort: Some(batches::close),
            ..default
        },
        Kind::Swarm => RunPolicy {
            on_exhausted: OnExhausted::AwaitTopUp { route: "/api/swarm/jobs" },
            finish_billed_calls: true,
            ..default
        },
        Kind::Goal => {
            RunPolicy { on_exhausted: OnExhausted::AwaitTopUp { route: "/api/goals" }, ..default }
        }
        // A reply that the budget cut short would be kept, and count against its model for good.
        Kind::Fit => RunPolicy {
            on_exhausted: OnExhausted::FailOnTruncation,
            cap_budget: Batch::total,
            independent_children: true,
            ..default
        },
        Kind::Project => RunPolicy { start_over_keeps_children: true, ..default },
        // Sleep would take a truncated reply for a failed attempt, and never repeat it.
        Kind::Sleep => RunPolicy { on_exhausted: OnExhausted::FailOnTruncation, ..default },
        Kind::Chat | Kind::Worker | Kind::Tool | Kind::Memory | Kind::Speech | Kind::Image => {
            default
        }
    }
}
