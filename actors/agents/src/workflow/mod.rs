//! Background work: goals, their plans, runs that advance a project, and webhook delivery.

mod advance;
mod autogpt;
mod compaction;
mod completion;
mod goal;
mod goal_actor;
mod goal_policy;
mod original_tests;
mod planner;
mod progress;
mod route;
mod task_graph;
mod webhook_dispatcher;

pub(crate) use goal::admit;
pub(crate) use goal_actor::GoalActor;
pub(crate) use route::route;
pub(crate) use webhook_dispatcher::WebhookDispatchers;
