//! `Assign`, the message that carries an assignment to the pool, and from there to a worker.

use std::sync::Arc;

use actix::Message;
use ghostswarm_protocol::Assignment;
use ghostswarm_runs::run::RunGuard;

use super::requirements::Requirements;
use crate::services::Services;

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Assign {
    pub guard: RunGuard,
    pub assignment: Assignment,
    /// The services to use instead of the worker's own, if the run belongs to another server.
    pub services: Option<Services>,
    /// How many remote workers were lost while they had this assignment.
    pub losses: u32,
    /// The remote workers whose nodes have failed this assignment.
    pub failed_on: Vec<Arc<str>>,
}

impl Assign {
    pub fn new(guard: RunGuard, assignment: Assignment) -> Self {
        Self { guard, assignment, services: None, losses: 0, failed_on: Vec::new() }
    }

    pub(super) fn requirements(&self) -> Requirements<'_> {
        Requirements::of(self.guard.run(), &self.assignment)
    }
}
