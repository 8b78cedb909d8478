//! Running a job's check on a worker's candidate.

use super::{
    answer::Answer,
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
    tools::{self, Toolbox},
};

const INSTRUCTIONS: &str = include_str!("../../prompts/candidate.md");
const KEPT_OUTPUT_BYTES: usize = 3000;

/// Refuses a check that could not run now, or whose answer would replace one of its files.
pub(crate) async fn admit(check: &Check, toolbox: &Toolbox) -> Result<(), RunError> {
    if check.command.trim().is_empty() {
        return Err(RunError::invalid("check.command", "`check.command` may not be empty"));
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

/// A reply's last code block, or else its answer.
pub(super) fn candidate(reply: &str, truncated: bool) -> Option<String> {
    match last_code_block(reply) {
        Some((code, closed)) => (closed || !truncated).then_some(code),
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
    tools::stock(&bench, files).await?;
    kit.toolbox.settled().await;
    let execution =
        Execution { language: Language::Bash, code: check.command.clone(), timeout: None };
    let checked = match sandbox.execute(&bench, execution).await {
        Ok(executed) => Ok(read(check, &bench, executed).await),
        // The candidate may be what brought it down.
        Err(lost @ SandboxError::Lost) => Ok(Checked { passed: false, output: lost.to_string() }),
        Err(error) => {
            Err(RunError::new(ErrorCode::NoAnswer, format!("the check could not run: {error}")))
        }
    };
    sandbox.dismiss(&bench);
    bench.destroy().await?;
    checked
}

async fn read(check: &Check, bench: &Workspace, executed: Executed) -> Checked {
    let mut notes = executed.notes();
    notes.extend((executed.exit_code != 0).then(|| format!("Exit code {}.", executed.exit_code)));
    let altered = altered(check, bench, &executed).await;
    notes.extend(altered.map(|path| format!("Failed: {path}, a file of the check, was altered.")));
    notes.insert(0, abridged(executed.output.trim_end(), KEPT_OUTPUT_BYTES));
    Checked {
        passed: executed.exit_code == 0 && altered.is_none(),
        output: notes.join("\n").trim_start().to_owned(),
    }
}

/// A file of the check that was written to, even if it was then put back, or may have been.
async fn altered<'a>(check: &'a Check, bench: &Workspace, ran: &Executed) -> Option<&'a str> {
    // A change of mode looks the same as a write that was undone.
    let may_touch = check.command.contains("chmod");
    for (path, text) in &check.files {
        let normal = Workspace::normal_path(path).unwrap_or_default();
        let covers =
            |other: &str| other == "." || format!("{normal}/").starts_with(&format!("{other}/"));
        let unknown = ran.exit_code == 0 && ran.unsaved.iter().any(|file| covers(&file.path));
        let touched = ran.changed.contains(&normal) && !may_touch;
        if unknown || touched || !bench.read(path).await.is_ok_and(|now| now == text.as_bytes()) {
            return Some(path);
        }
    }
    None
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
        let Checked { passed, output } = &self.checked;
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
