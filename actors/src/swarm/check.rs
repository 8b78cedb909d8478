//! Running a job's check on a worker's candidate.

use super::{
    answer::{Answer, concludes},
    crew::{Crew, Outcome, Report},
    desks,
    reading::last_code_block,
    wording::{quoted, shortened},
};
use crate::{
    abridged,
    agent::Kit,
    excerpt,
    protocol::{Check, Checked, ErrorCode, Event, RunError, StopReason, Tokens, VoteCount},
    run::Run,
    sandbox::{Executed, Execution, Language, SandboxError, Workspace},
    tools::Toolbox,
};

const INSTRUCTIONS: &str = include_str!("../../prompts/candidate.md");
const KEPT_OUTPUT_BYTES: usize = 3000;

/// Refuses a check that could not run now, or whose answer would replace one of its files.
pub(crate) async fn admit(check: &Check, toolbox: &Toolbox) -> Result<(), RunError> {
    if check.command.trim().is_empty() {
        return Err(RunError::invalid("check.command", "`check.command` may not be empty"));
    }
    if check.expect.as_ref().is_some_and(|end| end.trim().is_empty()) {
        return Err(RunError::invalid("check.expect", "`check.expect` may not be empty"));
    }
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
    toolbox.settled().await;
    toolbox.sandbox.unavailable().map_or(Ok(()), |why| {
        Err(RunError::invalid("check", format!("a `check` needs the sandbox: {why}")))
    })
}

/// Tells a worker what will be done with its reply. The check's files stay unseen.
pub(super) fn briefing(Check { command, answer_file, .. }: &Check) -> String {
    quoted("check", &format!("Answer file: {answer_file}\nCommand: {command}")) + INSTRUCTIONS
}

/// A reply's last code block, or else its answer, or else all its lines as they are.
pub(super) fn candidate(reply: &str, truncated: bool) -> Option<String> {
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
    kit: &Kit,
    check: &Check,
    candidate: String,
) -> Result<Checked, RunError> {
    let (sandbox, bench) = (&kit.toolbox.sandbox, desks::bench(kit, worker).await?);
    let mut files = check.files.clone();
    files.insert(check.answer_file.clone(), candidate);
    bench
        .write_all_as(files.into_iter().map(|(path, text)| (path, text.into_bytes())), true)
        .await?;
    let guarded = check.files.keys().map(|path| Workspace::normal_path(path));
    let guarded = guarded.collect::<Result<Vec<_>, _>>()?;
    kit.toolbox.settled().await;
    // Bash reads a script as it goes, so a candidate could rewrite any line after the first.
    let code = format!("eval '{}'; exit", check.command.replace('\'', r"'\''"));
    let execution = Execution { language: Language::Bash, code, timeout: None };
    let checked = match sandbox.execute_guarding(&bench, execution, &guarded).await {
        Ok(executed) => Ok(read(check, executed)),
        // The candidate may be what brought it down.
        Err(lost @ SandboxError::Lost) => {
            Ok(Checked { passed: false, output: lost.to_string(), exit_code: None })
        }
        Err(error) => {
            Err(RunError::new(ErrorCode::NoAnswer, format!("the check could not run: {error}")))
        }
    };
    sandbox.dismiss(&bench);
    bench.destroy().await?;
    checked
}

fn read(check: &Check, executed: Executed) -> Checked {
    let Executed { exit_code, output, altered, .. } = &executed;
    let ends_early = *exit_code == 0
        && check.expect.as_ref().is_some_and(|end| !output.trim_end().ends_with(end.trim_end()));
    let mut notes = vec![abridged(output.trim_end(), KEPT_OUTPUT_BYTES)];
    notes.extend(executed.notes());
    notes.extend((*exit_code != 0).then(|| format!("Exit code {exit_code}.")));
    notes
        .extend(ends_early.then(|| "Failed: the output does not end as the check expects.".into()));
    notes.extend(
        altered.iter().map(|path| format!("Failed: {path}, a file of the check, was altered.")),
    );
    Checked {
        passed: *exit_code == 0 && !ends_early && altered.is_none(),
        output: notes.join("\n").trim_start().to_owned(),
        exit_code: Some(*exit_code),
    }
}

/// A candidate that was checked.
pub(super) struct Attempt {
    report: Report,
    pub candidate: String,
    pub checked: Checked,
}

impl Attempt {
    /// `None` if the reply held no candidate.
    pub fn of(report: &Report) -> Option<Self> {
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
    pub fn outcome(&self, reason: StopReason, crew: &Crew) -> Outcome {
        let Self { report, candidate, checked } = self;
        let answer = candidate.trim_end().to_owned();
        let mut output = crew.output(answer.clone(), report.text.clone(), reason);
        if checked.passed {
            (output.votes, output.agreement) = (vec![VoteCount { answer, count: 1 }], 1.0);
        } else {
            output.text = format!(
                "No candidate passed the check. The last was:\n\n{}\n\nThe check said:\n{}",
                report.text.trim(),
                excerpt(&checked.output, KEPT_OUTPUT_BYTES * 2)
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
