//! Erasing from the history that `chat` keeps in the data folder.
//!
//! The file is changed in place. This needs no free disk space, and does not disturb a command that
//! is appending to it at the same time.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
};

use ghostswarm_protocol::ports::CommandFiles;

use crate::data_dir::{CHAT_HISTORY, DataDir};

impl CommandFiles for DataDir {
    fn erase_typed_lines(&self, is_deleted: &dyn Fn(&str) -> bool) -> io::Result<()> {
        let Some((mut file, content)) = open(&self.0.join(CHAT_HISTORY))? else { return Ok(()) };
        let content = String::from_utf8_lossy(&content);
        let is_kept = |line: &&str| line.starts_with("#V2") || !is_deleted(unescape(line).trim());
        let kept: String = content.split_inclusive('\n').filter(is_kept).collect();
        if kept.len() < content.len() {
            file.rewind()?;
            file.write_all(kept.as_bytes())?;
            file.set_len(kept.len() as u64)?;
            file.sync_data()?;
        }
        Ok(())
    }
}

/// Turns a line of the history file back into the message that was sent. The line editor escapes
/// backslashes and line breaks, and the user types a backslash before each line break.
fn unescape(line: &str) -> String {
    let parts: Vec<_> = line.split("\\\\").map(|piece| piece.replace("\\n", "\n")).collect();
    parts.join("\\").replace("\\\n", "\n")
}

/// Opens a file for writing and reads all of it. Returns `None` if there is no such file.
fn open(path: &Path) -> io::Result<Option<(File, Vec<u8>)>> {
    if !path.is_file() {
        return Ok(None);
    }
    let (mut file, mut content) = (File::options().read(true).write(true).open(path)?, Vec::new());
    file.read_to_end(&mut content)?;
    Ok(Some((file, content)))
}
