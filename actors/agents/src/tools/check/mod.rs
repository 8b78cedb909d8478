//! The check runner. It runs a user's check on a swarm's candidate, a goal's result or an answer
//! given during sleep, in a workspace that it creates and removes itself.
//!
//! A pass means that the tests ran as they were given, and to their end. `given` restores what an
//! agent has changed in them, and the guards that `launcher` installs fail code that exits early.

mod given;
mod launcher;
mod roles;
mod runner;
mod test_files;
mod workspace;

pub use runner::CheckRunner;

pub(crate) use self::{
    given::{UNDONE_FOLDER, undo_edits},
    runner::{Changes, CheckedChanges},
    workspace::CheckWorkspace,
};
