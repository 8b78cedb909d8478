//! Running a user's check, for a swarm's candidate or an agent's claim to be done.

use super::Toolbox;
use crate::{
    abridged,
    protocol::{Checked, ErrorCode, Files, GoalCheck, RunError},
    sandbox::{Executed, Execution, Language, SandboxError, Workspace},
};

const KEPT_OUTPUT_BYTES: usize = 3000;

pub struct Trial<'a> {
    pub command: &'a str,
    pub files: &'a Files,
    pub expect: Option<&'a str>,
}

impl<'a> From<&'a GoalCheck> for Trial<'a> {
    fn from(GoalCheck { command, files, expect }: &'a GoalCheck) -> Self {
        Self { command, files, expect: expect.as_deref() }
    }
}

impl Trial<'_> {
    /// Refuses a check that could run nowhere.
    pub fn check_form(&self) -> Result<(), RunError> {
        if self.command.trim().is_empty() {
            return Err(RunError::invalid("check.command", "`check.command` may not be empty"));
        }
        if self.expect.is_some_and(|end| end.trim().is_empty()) {
            return Err(RunError::invalid("check.expect", "`check.expect` may not be empty"));
        }
        self.guarded().map(drop)
    }

    /// Refuses a check that could not run now.
    pub async fn admit(&self, toolbox: &Toolbox) -> Result<(), RunError> {
        self.check_form()?;
        toolbox.settled().await;
        toolbox.sandbox.unavailable().map_or(Ok(()), |why| {
            Err(RunError::invalid("check", format!("a `check` needs the sandbox: {why}")))
        })
    }

    /// Adds its files and an `answer`, a path and a text, to `bench`, and runs there. The bench and
    /// its container are then thrown away.
    pub(crate) async fn run(
        &self,
        toolbox: &Toolbox,
        bench: &Workspace,
        answer: Option<(String, String)>,
    ) -> Result<Checked, RunError> {
        let mut files = self.files.clone();
        files.extend(answer);
        bench
            .write_all_as(files.into_iter().map(|(path, text)| (path, text.into_bytes())), true)
            .await?;
        toolbox.settled().await;
        // Bash reads a script as it goes, so a candidate could rewrite any line after the first.
        let code = format!("eval '{}'; exit", self.command.replace('\'', r"'\''"));
        let execution = Execution { language: Language::Bash, code, timeout: None };
        let checked =
            match toolbox.sandbox.execute_guarding(bench, execution, &self.guarded()?).await {
                Ok(executed) => Ok(self.read(executed)),
                // The candidate may be what brought it down.
                Err(lost @ SandboxError::Lost) => {
                    Ok(Checked { passed: false, output: lost.to_string(), exit_code: None })
                }
                Err(error) => Err(RunError::new(
                    ErrorCode::NoAnswer,
                    format!("the check could not run: {error}"),
                )),
            };
        toolbox.sandbox.dismiss(bench);
        bench.destroy().await?;
        checked
    }

    fn guarded(&self) -> Result<Vec<String>, RunError> {
        let paths = self.files.keys().map(|path| Workspace::normal_path(path));
        paths
            .collect::<Result<_, _>>()
            .map_err(|error| RunError::invalid("check.files", error.to_string()))
    }

    fn read(&self, executed: Executed) -> Checked {
        let Executed { exit_code, output, altered, .. } = &executed;
        let ends_early = *exit_code == 0
            && self.expect.is_some_and(|end| !output.trim_end().ends_with(end.trim_end()));
        let mut notes = vec![abridged(output.trim_end(), KEPT_OUTPUT_BYTES)];
        notes.extend(executed.notes());
        notes.extend((*exit_code != 0).then(|| format!("Exit code {exit_code}.")));
        notes.extend(
            ends_early.then(|| "Failed: the output does not end as the check expects.".into()),
        );
        notes.extend(
            altered.iter().map(|path| format!("Failed: {path}, a file of the check, was altered.")),
        );
        Checked {
            passed: *exit_code == 0 && !ends_early && altered.is_none(),
            output: notes.join("\n").trim_start().to_owned(),
            exit_code: Some(*exit_code),
        }
    }
}

impl Toolbox {
    /// Throws away a bench that a check may have left, with its container.
    pub(crate) async fn discard(&self, bench: &Workspace) {
        self.sandbox.dismiss(bench);
        if let Err(error) = bench.destroy().await {
            tracing::warn!("a check's files are left on disk: {error}");
        }
    }
}
