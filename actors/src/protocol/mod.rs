//! Plain data that crosses actor, storage and HTTP boundaries. It knows nothing of any of them.

mod batch;
mod chat;
mod error;
mod event;
mod goal;
mod id;
mod media;
mod memory;
mod project;
mod run;
mod schedule;
mod sleep;
mod spend;
mod swarm;
mod team;
mod tool;
mod trace;
mod verdict;

pub use batch::*;
pub use chat::*;
pub use error::*;
pub use event::*;
pub use goal::*;
pub use id::*;
pub use media::*;
pub use memory::*;
pub use project::*;
pub use run::*;
pub use schedule::*;
pub use sleep::*;
pub use spend::*;
pub use swarm::*;
pub use team::*;
pub use tool::*;
pub use trace::*;
pub use verdict::*;
