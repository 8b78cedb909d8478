//! Records that a chat turn failed or was corrected, so that sleep can draw a lesson from it. The
//! record holds no tool output, and no answer either, since an answer may quote tool output.

use ghostswarm_memory::own_words;
use ghostswarm_protocol::{ErrorCode, Message, Role, RunError};
use ghostswarm_runs::run::Run;

use crate::services::Services;

/// A user's message that begins with one of these says that the last answer was wrong.
const CORRECTION_PREFIXES: [&str; 9] = [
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

pub(super) struct FailureRecorder<'a> {
    run: &'a Run,
    services: &'a Services,
    task: String,
}

impl<'a> FailureRecorder<'a> {
    /// Also records a failure for the previous turn, if the user now says that its answer was
    /// wrong.
    pub fn of(run: &'a Run, services: &'a Services, messages: &[Message]) -> Self {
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
            && is_correction(&task)
            && let Some(before) = said.next()
        {
            services.note_failure_case(run, before, format!("The user said of the answer: {task}"));
        }
        Self { run, services, task }
    }

    /// Records the failure if it was the model's own. A spent budget or a node that is down teaches
    /// nothing.
    pub fn failed(&self, error: &RunError) {
        if matches!(error.code, ErrorCode::Stuck | ErrorCode::MaxSteps) {
            self.services.note_failure_case(self.run, self.task.clone(), error.message.clone());
        }
    }

    pub fn refuted(&self) {
        self.services.note_failure_case(
            self.run,
            self.task.clone(),
            "A check found its first answer to be wrong.".into(),
        );
    }
}

fn is_correction(text: &str) -> bool {
    let start = ghostswarm_protocol::excerpt(text, 40).to_lowercase().replace('’', "'");
    let start = start
        .strip_prefix("no")
        .map_or(&*start, |rest| rest.trim_start_matches([',', '.', '!', ' ']));
    CORRECTION_PREFIXES.iter().any(|prefix| start.starts_with(prefix))
}
