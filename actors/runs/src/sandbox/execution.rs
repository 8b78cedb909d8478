//! A request to run code in the sandbox, and its result and errors.

use std::time::Duration;

use ghostswarm_protocol::excerpt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workspace::{CONFLICT, Unsaved, WorkspaceError};

pub(super) const MAX_CODE_BYTES: usize = 1 << 20;
/// The exit code that a shell reports for a killed process.
pub(super) const KILLED: i32 = 137;
const MAX_UNSAVED_NAMED: usize = 10;
const LONGEST_NAME_SHOWN: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Python,
    Bash,
}

#[derive(Clone, Debug)]
pub struct Execution {
    pub language: Language,
    pub code: String,
    /// This can shorten the configured time-out, but never lengthen it.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Executed {
    /// Standard output and error, in the order written.
    pub output: String,
    /// If a signal ended the code, this is 128 plus the signal's number. It is 137 after a
    /// time-out.
    pub exit_code: i32,
    pub timed_out: bool,
    /// Whether the middle of `output` was replaced by a note.
    pub truncated: bool,
    pub out_of_memory: bool,
    /// Whether the code was refused a process or a thread.
    pub out_of_processes: bool,
    /// A guarded file that was written to or moved, even if it was then put back.
    pub altered: Option<String>,
    /// Files that are new or changed in the workspace, sorted.
    pub changed: Vec<String>,
    pub deleted: Vec<String>,
    pub unsaved: Vec<Unsaved>,
}

impl Executed {
    /// Whether a change was not saved because another call had written the same file.
    pub fn has_conflict(&self) -> bool {
        self.unsaved.iter().any(|file| file.reason == CONFLICT)
    }

    /// Returns one sentence for each thing that the model must know and `output` does not show.
    pub fn notes(&self) -> Vec<String> {
        let limits = [
            (self.timed_out, "The code ran out of time and was killed."),
            (self.out_of_memory, "The code ran out of memory and was killed. Hold less at once."),
            (self.out_of_processes, "The code reached the limit on processes and threads."),
        ];
        let limits = limits.into_iter().filter(|(hit, _)| *hit).map(|(_, note)| note.to_owned());
        let unsaved = self.unsaved.iter().take(MAX_UNSAVED_NAMED).map(|file| {
            format!("Not saved: {:?}: {}.", excerpt(&file.path, LONGEST_NAME_SHOWN), file.reason)
        });
        let more = self.unsaved.len().saturating_sub(MAX_UNSAVED_NAMED);
        let more = (more > 0).then(|| format!("{more} more were not saved."));
        limits.chain(unsaved).chain(more).collect()
    }
}

/// The reason why an execution has no result. The code may have run only if this is `Lost`.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("code cannot run now: {0}")]
    Unavailable(String),
    #[error("every container is busy (`sandbox.max_containers`); try again later")]
    Busy,
    #[error("the code is longer than {MAX_CODE_BYTES} bytes; put its data in a file")]
    CodeTooLong,
    #[error("the container was lost while the code ran, and its changes were not saved; try again")]
    Lost,
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
}

/// Joins the kept head and tail of `total` bytes of output, with a note in place of the missing
/// middle. Also returns whether anything is missing.
pub(super) fn join_output(head: &[u8], tail: &[u8], total: u64) -> (String, bool) {
    match total.saturating_sub((head.len() + tail.len()) as u64) {
        0 => (String::from_utf8_lossy(&[head, tail].concat()).into_owned(), false),
        cut => {
            let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
            // The cuts may have fallen inside a character.
            let head = head.trim_end_matches(char::REPLACEMENT_CHARACTER);
            let tail = tail.trim_start_matches(char::REPLACEMENT_CHARACTER);
            let note = format!("[{cut} bytes of output cut here; write long output to a file]");
            (format!("{head}\n{note}\n{tail}"), true)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_split_between_head_and_tail_is_whole_again_or_left_out() {
        let (head, tail) = "aéb".as_bytes().split_at(2);
        assert_eq!(join_output(head, tail, 4), ("aéb".into(), false));
        let (text, truncated) = join_output(head, tail, 104);
        assert!(truncated && text.starts_with("a\n[100 bytes") && text.ends_with("]\nb"), "{text}");
    }

    #[test]
    fn notes_name_the_limit_and_only_a_few_of_many_unsaved_files() {
        let unsaved = vec![Unsaved { path: "x".into(), reason: "too large".into() }; 500];
        let notes = Executed { out_of_memory: true, unsaved, ..Default::default() }.notes();
        assert!(notes[0].contains("out of memory"));
        assert_eq!(notes[1 + MAX_UNSAVED_NAMED..], ["490 more were not saved."]);
    }
}
