//! The files that commands keep in the data folder, outside the database.

use std::io;

/// Lets a deletion reach those files too. The method blocks, and works on a full disk.
pub trait CommandFiles: Send + Sync {
    /// Erases lines from the history of what was typed in the terminal.
    fn erase_typed_lines(&self, is_deleted: &dyn Fn(&str) -> bool) -> io::Result<()>;
}
