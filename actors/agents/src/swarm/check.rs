//! Running a job's check on a worker's candidate.

use ghostswarm_protocol::{
    Check, Checked, Event, RunError, StopReason, Tokens, VoteCount, excerpt,
};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use super::{
    answer::{Answer, concludes},
    crew::{Outcome, SwarmState, WorkerResult},
    desks,
    reading::last_code_block,
    wording::{quoted, shortened},
};
use crate::{services::Services, tools::CheckRunner};

const INSTRUCTIONS: &str = include_str!("../../../prompts/candidate.md");
const SHOWN_OUTPUT_CHARS: usize = 6000;

/// Refuses a check that could not run here and now.
pub(crate) async fn admit(check: &Check, services: &Services) -> Result<(), RunError> {
    check_form(check)?;
    CheckRunner::from(check).admit(services).await
}

/// Refuses a check that could run nowhere, or whose answer would replace one of its files.
pub(crate) fn check_form(check: &Check) -> Result<(), RunError> {
    let normal = |param, path| {
        Workspace::normal_path(path).map_err(|error| RunError::invalid(param, error.to_string()))
    };
    let answer = normal("check.answer_file", &check.answer_file)? + "/";
    for path in check.files.keys() {
        let own = normal("check.files", path)? + "/";
        if own.starts_with(&answer) || answer.starts_with(&own) {
            let message = format!("`check.answer_file` clashes with {path:?} in `check.files`");
            return Err(RunError::invalid("check.answer_file", message));
        }
    }
    CheckRunner::from(check).check_form()
}

/// Tells a worker what will be done with its reply. The check's files stay unseen.
pub(super) fn briefing(Check { command, answer_file, .. }: &Check) -> String {
    quoted("check", &format!("Answer file: {answer_file}\nCommand: {command}")) + INSTRUCTIONS
}

/// How to answer, for a model that is asked outside any job: for this check, or else briefly.
pub(crate) fn briefing_for(check: Option<&Check>) -> String {
    check.map_or_else(|| super::wording::BALLOT.into(), briefing)
}

/// A reply's last code block, or else its answer, or else all its lines as they are.
pub(crate) fn candidate(reply: &str, truncated: bool) -> Option<String> {
    match last_code_block(reply) {
        Some((code, closed)) => (closed || !truncated).then_some(code),
        None if !truncated && reply.trim().contains('\n') && !concludes(reply) => {
            Some(format!("{}\n", reply.trim_start_matches(['\r', '\n']).trim_end()))
        }
        None => Answer::of(reply, truncated).map(|answer| answer.spelling),
    }
}

/// Checks a candidate in a workspace and a container that nothing else has used. Both are thrown
/// away, so after a crash it can be done again.
pub(super) async fn run(
    worker: &Run,
    services: &Services,
    check: &Check,
    candidate: String,
) -> Result<Checked, RunError> {
    // After a crash the copy is found through its run, so that must be on disk first.
    services.store.flush().await;
    let source = worker.id().parent().map(|job| desks::source(services, worker, &job));
    let answer = (check.answer_file.as_str(), candidate.as_str());
    CheckRunner::from(check).run_on_answer(worker, services, source.as_ref(), answer).await
}

/// A candidate that was checked.
pub(super) struct Attempt {
    report: WorkerResult,
    pub candidate: String,
    pub checked: Checked,
}

impl Attempt {
    /// `None` if the reply held no candidate.
    pub fn of(report: &WorkerResult) -> Option<Self> {
        let (checked, candidate) =
            (report.check.clone()?, candidate(&report.text, report.truncated)?);
        Some(Self { report: report.clone(), candidate, checked })
    }

    pub fn event(&self) -> Event {
        let Checked { passed, output, .. } = &self.checked;
        let worker = self.report.worker.clone();
        Event::Checked { worker, passed: *passed, output: output.clone() }
    }

    /// What the check said, for a later worker.
    pub fn feedback(&self, most: Tokens) -> String {
        quoted("check_output", &shortened(&self.checked.output, most))
    }

    /// As the job's result. One that failed says so before anything else.
    pub fn outcome(&self, reason: StopReason, crew: &SwarmState) -> Outcome {
        let Self { report, candidate, checked } = self;
        let answer = candidate.trim_end().to_owned();
        let mut output = crew.output(answer.clone(), report.text.clone(), reason);
        if checked.passed {
            (output.votes, output.agreement) = (vec![VoteCount { answer, count: 1 }], 1.0);
        } else {
            output.text = format!(
                "No candidate passed the check. The last was:\n\n{}\n\nThe check said:\n{}",
                report.text.trim(),
                excerpt(&checked.output, SHOWN_OUTPUT_CHARS)
            );
        }
        Outcome { output, authors: vec![report.worker.clone()] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_without_a_fence_is_taken_whole() {
        for code in [
            "def f(x):\n    answer: int = 2*x\n",
            "def f(x):\n    return x * 2.\n",
            "x = 4\nprint(\"Final answer:\", x)\n",
        ] {
            assert_eq!(candidate(code, false).as_deref(), Some(code));
        }
        for reply in ["42", "Add.\nFinal answer: 42\nBye", "Add.\nSo the answer is 42."] {
            assert_eq!(candidate(reply, false).as_deref(), Some("42"), "{reply}");
        }
    }
}
