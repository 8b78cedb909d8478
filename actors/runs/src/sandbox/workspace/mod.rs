//! The files of an owner or a run, held by the server.
//!
//! A stored file is never changed in place, only replaced by a rename. So a reader sees one whole
//! version, and copies of a workspace can share files through hard links.

mod conflicts;
mod disk;
mod error;
mod fill;
mod handle;
mod id;
mod location;
mod locks;
mod mirror;
mod overlay;
mod path;
mod pending;
mod quota;
mod taint;
#[cfg(test)]
mod tests;
mod tree;
mod workspaces;

pub(super) use self::{
    error::CONFLICT,
    handle::blocking,
    id::WorkspaceId,
    path::MAX_PATH_BYTES,
    pending::{PendingChanges, Saved},
    tree::{EntryKind, MAX_ENTRIES, Tree, Version, bytes_in},
};
pub use self::{
    error::WorkspaceError,
    handle::Workspace,
    mirror::{ChangeBatch, Mirror},
    quota::{Changes, Unsaved},
    tree::FileEntry,
    workspaces::Workspaces,
};
