//! The config: its file format, its checks, and the flags and variables that override it.

mod circadian;
mod cluster;
mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod keys;
mod memory;
mod nodes;
mod providers;
mod resolved;
mod secrets;
mod slack;
mod sources;
mod speech;
mod tools;
mod values;

pub use self::{
    cluster::ClusterSettings,
    file::{Server, Swarm},
    keys::{ADMIN, Key},
    memory::EmbedderName,
    nodes::Node,
    resolved::Config,
    sources::ConfigSources,
};
