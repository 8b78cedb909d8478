//! A job's check: validating it, and running it on the candidate in a worker's reply.

use ghostswarm_protocol::{Check, Checked, Event, RunError, Tokens, VoteCount, excerpt};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use super::{
    answer::{Answer, ends_in_answer},
    parsing::last_code_block,
    prompts::{quoted, shortened},
    result_builder::{Outcome, ResultBuilder},
    worker_result::WorkerResult,
    workspaces,
};
use crate::{services::Services, tools::CheckRunner};

const INSTRUCTIONS: &str = include_str!("../../../prompts/candidate.md");
const SHOWN_OUTPUT_CHARS: usize = 6000;

/// Refuses a check that this process could not run now.
pub(crate) async fn admit_check(check: &Check, services: &Services) -> Result<(), RunError> {
    validate_check(check)?;
    CheckRunner::from(check).admit(services).await
}

/// Refuses a check that could run nowhere, or whose answer would replace one of its files.
pub(crate) fn validate_check(check: &Check) -> Result<(), RunError> {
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

/// Returns the text that tells a worker how its reply will be checked. The contents of the check's
/// files are not shown.
pub(super) fn check_instructions(Check { command, answer_file, .. }: &Check) -> String {
    quoted("check", &format!("Answer file: {answer_file}\nCommand: {command}")) + INSTRUCTIONS
}

/// Returns the instructions for a model that is asked outside any job: how to answer for this
/// check, or without one, how to give a short final answer.
pub(crate) fn answer_instructions(check: Option<&Check>) -> String {
    check.map_or_else(|| super::prompts::VOTE_INSTRUCTIONS.into(), check_instructions)
}

/// Returns the text to check: the reply's last code block, or else its final answer, or else all
/// its lines unchanged.
pub(crate) fn candidate(reply: &str, truncated: bool) -> Option<String> {
    match last_code_block(reply) {
        Some((code, closed)) => (closed || !truncated).then_some(code),
        None if !truncated && reply.trim().contains('\n') && !ends_in_answer(reply) => {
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
    // Recovery finds the check's workspace through its run, so the run must be on disk first.
    services.store.flush().await;
    let source =
        worker.id().parent().map(|job| workspaces::source_workspace(services, worker, &job));
    let answer = (check.answer_file.as_str(), candidate.as_str());
    CheckRunner::from(check).run_on_answer(worker, services, source.as_ref(), answer).await
}

/// A candidate that was checked.
pub(super) struct CheckedCandidate {
    result: WorkerResult,
    pub candidate: String,
    pub checked: Checked,
}

impl CheckedCandidate {
    /// Returns `None` if the reply held no candidate.
    pub fn of(result: &WorkerResult) -> Option<Self> {
        let (checked, candidate) =
            (result.check.clone()?, candidate(&result.text, result.truncated)?);
        Some(Self { result: result.clone(), candidate, checked })
    }

    pub fn event(&self) -> Event {
        let Checked { passed, output, .. } = &self.checked;
        let worker = self.result.worker.clone();
        Event::Checked { worker, passed: *passed, output: output.clone() }
    }

    /// Returns the check's output, quoted for a later worker's prompt.
    pub fn feedback(&self, max_tokens: Tokens) -> String {
        quoted("check_output", &shortened(&self.checked.output, max_tokens))
    }

    /// Builds the job's result from this candidate. If it failed the check, the text begins by
    /// saying so.
    pub fn outcome(&self, builder: &ResultBuilder<'_>) -> Outcome {
        let Self { result, candidate, checked } = self;
        let answer = candidate.trim_end().to_owned();
        let mut output = builder.output(answer.clone(), result.text.clone());
        if checked.passed {
            (output.votes, output.agreement) = (vec![VoteCount { answer, count: 1 }], 1.0);
        } else {
            output.text = format!(
                "No candidate passed the check. The last was:\n\n{}\n\nThe check said:\n{}",
                result.text.trim(),
                excerpt(&checked.output, SHOWN_OUTPUT_CHARS)
            );
        }
        Outcome { output, authors: vec![result.worker.clone()] }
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
