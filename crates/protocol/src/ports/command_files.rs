//! The files that commands keep in the data folder, outside the database.

use std::io;

use crate::{Owner, RunId};

/// Lets a deletion reach those files too. Both methods block, and work on a full disk.
pub trait CommandFiles: Send + Sync {
    /// Erases the copies of answers that evaluations keep. `is_deleted` gets each answer's run and,
    /// if known, its owner.
    fn erase_answers(&self, is_deleted: &dyn Fn(&RunId, Option<&Owner>) -> bool) -> io::Result<()>;

    /// Erases lines from the history of what was typed in the terminal.
    fn erase_typed_lines(&self, is_deleted: &dyn Fn(&str) -> bool) -> io::Result<()>;
}
