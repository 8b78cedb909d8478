//! Erasing from the files that `eval` and `chat` keep in the data folder.
//!
//! The files are changed in place. This needs no free disk space, and does not disturb a command
//! that is appending to them at the same time.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

use ghostswarm_protocol::{Owner, RunId, ports::CommandFiles};

use crate::{
    cli::eval::journal,
    data_dir::{CHAT_HISTORY, DataDir, unless_missing},
};

impl CommandFiles for DataDir {
    fn erase_answers(&self, is_deleted: &dyn Fn(&RunId, Option<&Owner>) -> bool) -> io::Result<()> {
        for entry in
            unless_missing(fs::read_dir(self.0.join(journal::FOLDER)))?.into_iter().flatten()
        {
            let Some((mut file, content)) = open(&entry?.path())? else { continue };
            let mut start = 0;
            for line in content.split(|byte| *byte == b'\n') {
                if let Some(mut erased) = journal::without_answer(line, is_deleted) {
                    erased.resize(line.len(), b' ');
                    file.seek(SeekFrom::Start(start as u64))?;
                    file.write_all(&erased)?;
                }
                start += line.len() + 1;
            }
            file.sync_data()?;
        }
        Ok(())
    }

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
