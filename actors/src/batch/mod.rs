//! Batches: one run, one budget, and one job for each row.

use crate::{
    agent::Kit,
    protocol::Batch,
    run::{Runs, Ticket},
};

#[derive(Clone)]
pub struct Batches;

impl Batches {
    pub(crate) fn start(_: Kit, _: crate::swarm::Workers, _: crate::arbiters::Arbiters) -> Self {
        Self
    }

    pub(crate) fn attach(&self, _: Runs) {}

    pub(crate) fn launch(&self, _: Ticket, _: Batch) {}
}
