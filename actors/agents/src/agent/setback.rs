//! Noticing that a chat turn failed or was corrected, for a sleep to reflect on. No tool's output
//! is passed on, and so no answer either, which may quote one.

use ghostswarm_memory::own_words;
use ghostswarm_protocol::{ErrorCode, Message, Role, RunError};
use ghostswarm_runs::run::Run;

use crate::tools::Toolbox;

/// How a user's message begins that says the last answer was wrong.
const REBUKES: [&str; 9] = [
    "that's wrong",
    "that is wrong",
    "that's not right",
    "that is not right",
    "that's incorrect",
    "that is incorrect",
    "wrong,",
    "wrong.",
    "incorrect",
];

pub(super) struct Watch<'a> {
    run: &'a Run,
    toolbox: &'a Toolbox,
    task: String,
}

impl<'a> Watch<'a> {
    /// Also notes the turn before, if the user now says that it was wrong.
    pub fn of(run: &'a Run, toolbox: &'a Toolbox, messages: &[Message]) -> Self {
        let mut said = messages
            .iter()
            .rev()
            .filter(|message| message.role == Role::User)
            .map(|message| own_words(&message.content.text()));
        let (task, is_new) = (
            said.next().unwrap_or_default(),
            messages.last().is_some_and(|last| last.role == Role::User),
        );
        if is_new
            && is_rebuke(&task)
            && let Some(before) = said.next()
        {
            toolbox.note_setback(run, before, format!("The user said of the answer: {task}"));
        }
        Self { run, toolbox, task }
    }

    /// A spent budget or a node that is down teaches nothing.
    pub fn failed(&self, error: &RunError) {
        if matches!(error.code, ErrorCode::Stuck | ErrorCode::MaxSteps) {
            self.toolbox.note_setback(self.run, self.task.clone(), error.message.clone());
        }
    }

    pub fn refuted(&self) {
        self.toolbox.note_setback(
            self.run,
            self.task.clone(),
            "A check found its first answer to be wrong.".into(),
        );
    }
}

fn is_rebuke(text: &str) -> bool {
    let start = ghostswarm_protocol::excerpt(text, 40).to_lowercase().replace('’', "'");
    let start = start
        .strip_prefix("no")
        .map_or(&*start, |rest| rest.trim_start_matches([',', '.', '!', ' ']));
    REBUKES.iter().any(|rebuke| start.starts_with(rebuke))
}
