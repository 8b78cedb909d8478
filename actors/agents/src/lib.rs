//! The actors that do the work: agents, tools, swarms, goals, batches, sleep and the cluster.
//!
//! [`runtime::Runtime`] starts them all, and is the entry point.

mod agent;
mod arbiters;
pub mod batch;
pub mod circadian;
pub mod cluster;
pub mod deletion;
pub mod eval;
pub mod fit;
pub mod plan;
pub mod projects;
pub mod runtime;
pub mod schedules;
pub mod services;
pub mod swarm;
pub mod tools;
pub mod workflow;
