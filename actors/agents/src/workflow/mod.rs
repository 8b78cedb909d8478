//! Work that goes on alone: goals, their plans, the advance of a project, and telling a webhook.

mod advance;
mod autogpt;
mod claim;
mod courier;
mod course;
mod foreman;
mod given;
mod goal;
mod planning;
mod progress;
mod pursuer;
mod trail;

pub(crate) use courier::WebhookDispatchers;
pub(crate) use goal::{admit, route};
pub(crate) use pursuer::GoalActor;
