//! Workspaces, and running code on them in containers.
//!
//! The server holds the files (`workspace`). The `pool` leases a `container`, in which `runner.py`
//! is process 1. A `call` talks to the runner over a `connection`: it sends the files that differ
//! (`transfer`), runs the code, and fetches what changed.

mod call;
mod connection;
mod container;
mod execution;
mod handle;
mod health;
mod image;
mod pool;
mod probe;
mod queue;
mod settings;
mod slots;
#[cfg(test)]
mod tests;
mod transfer;
mod workspace;

pub use execution::{Executed, Execution, Language, SandboxError};
pub use handle::Sandbox;
pub use health::{SandboxState, SandboxStatus};
pub use image::DEFAULT_IMAGE;
pub use probe::remove_leftovers;
pub use settings::SandboxSettings;
pub use workspace::{
    ChangeBatch, Changes, FileEntry, Mirror, Unsaved, Workspace, WorkspaceError, Workspaces,
};
