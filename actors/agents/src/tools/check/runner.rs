//! `CheckRunner`: it fills a check's workspace, runs the command there, and judges the result.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_protocol::{Check, Checked, GoalCheck, RunError, TextFiles, abridged};
use ghostswarm_runs::{
    run::Run,
    sandbox::{Executed, Workspace},
};
use serde::{Deserialize, Serialize};

use super::{
    given::{Listing, find_edits, find_tests},
    launcher::{self, Launch},
    test_files,
    workspace::CheckWorkspace,
};
use crate::services::Services;

const KEPT_OUTPUT_BYTES: usize = 3000;
/// The status with which pytest and unittest say that they found no test to run.
const NO_TESTS_SELECTED: i32 = 5;

pub struct CheckRunner<'a> {
    command: &'a str,
    files: &'a TextFiles,
    expect: Option<&'a str>,
    allows_test_changes: bool,
}

impl<'a> From<&'a GoalCheck> for CheckRunner<'a> {
    fn from(GoalCheck { command, files, expect, allow_test_changes }: &'a GoalCheck) -> Self {
        Self { command, files, expect: expect.as_deref(), allows_test_changes: *allow_test_changes }
    }
}

impl<'a> From<&'a Check> for CheckRunner<'a> {
    fn from(Check { command, files, expect, .. }: &'a Check) -> Self {
        Self { command, files, expect: expect.as_deref(), allows_test_changes: false }
    }
}

/// The work of an agent that could change any file.
pub(crate) struct Changes<'a> {
    /// The workspace as it was before the agent began. `workspace` is its current state.
    pub given: &'a Workspace,
    pub workspace: &'a Workspace,
    /// The path and the text of a result file to add before the check.
    pub result: Option<(&'a str, &'a str)>,
    /// What the agent was asked to do. A new module that is named there may hide one of the sandbox
    /// image's.
    pub task: &'a str,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CheckedChanges {
    #[serde(flatten)]
    pub checked: Checked,
    #[serde(default)]
    pub test_edits: BTreeSet<String>,
}

impl CheckRunner<'_> {
    /// Refuses a check that could run nowhere.
    pub fn check_form(&self) -> Result<(), RunError> {
        if self.command.trim().is_empty() {
            return Err(RunError::invalid("check.command", "`check.command` may not be empty"));
        }
        if self.expect.is_some_and(|end| end.trim().is_empty()) {
            return Err(RunError::invalid("check.expect", "`check.expect` may not be empty"));
        }
        self.own_files().map(drop)
    }

    /// Refuses a check that could not run now.
    pub async fn admit(&self, services: &Services) -> Result<(), RunError> {
        self.check_form()?;
        services.until_ready().await;
        services.sandbox.unavailable().map_or(Ok(()), |why| {
            Err(RunError::invalid("check", format!("a `check` needs the sandbox: {why}")))
        })
    }

    /// Writes an answer, given as a path and a text, into a copy of `source`, and checks it there.
    /// This changes nothing else, so it can be repeated after a crash.
    pub(crate) async fn run_on_answer(
        &self,
        run: &Run,
        services: &Services,
        source: Option<&Workspace>,
        (path, text): (&str, &str),
    ) -> Result<Checked, RunError> {
        let (check_workspace, path) =
            (CheckWorkspace::new(run, services).await?, Workspace::normal_path(path)?);
        if let Some(source) = source {
            check_workspace.workspace.fill_from(source).await?;
        }
        let given = Listing::of(&check_workspace.workspace).await?;
        let mut tests = self.tests(&given, &given, "").await?;
        // Only the answer is under test here, so every other program may end a test.
        let mut launch = Launch { tests: &tests | &given.paths(), ..Launch::default() };
        tests.remove(&path);
        launch.tests.remove(&path);
        launch.added.extend(test_files::is_test_by_name(&path).then(|| path.clone()));
        Ok(self.run(check_workspace, launch, &tests, Some((&path, text))).await?.checked)
    }

    /// Checks a copy of an agent's workspace, in which the tests are put back as they were given.
    pub(crate) async fn run_on_changes(
        &self,
        run: &Run,
        services: &Services,
        changes: Changes<'_>,
    ) -> Result<CheckedChanges, RunError> {
        let (outcome, new_tests) =
            self.run_on_copy(run, services, &changes, &BTreeSet::new()).await?;
        if !outcome.checked.passed || new_tests.is_empty() {
            return Ok(outcome);
        }
        // A new test shares a process with the given ones, and so could patch them or the code.
        let (mut alone, _) = self.run_on_copy(run, services, &changes, &new_tests).await?;
        if alone.checked.passed || alone.checked.exit_code == Some(NO_TESTS_SELECTED) {
            return Ok(outcome);
        }
        alone.checked.output += "\nFailed: the given tests pass only beside the new ones.";
        alone.test_edits.extend(new_tests);
        Ok(alone)
    }

    /// Runs the check once, with the `emptied` files blank. Also returns the new tests without
    /// which the check must pass too.
    async fn run_on_copy(
        &self,
        run: &Run,
        services: &Services,
        changes: &Changes<'_>,
        emptied: &BTreeSet<String>,
    ) -> Result<(CheckedChanges, BTreeSet<String>), RunError> {
        let check_workspace = CheckWorkspace::new(run, services).await?;
        check_workspace.workspace.fill_from(changes.workspace).await?;
        let (given, current) =
            (Listing::of(changes.given).await?, Listing::of(&check_workspace.workspace).await?);
        let mut tests = self.tests(&given, &current, changes.task).await?;
        let mut edits = find_edits(&tests, &given, &current).await?;
        let mut launch = Launch::default();
        if self.allows_test_changes {
            tests = self.tests(&current, &current, changes.task).await?;
        } else {
            given.copy_to(&check_workspace.workspace, &edits).await?;
            let added = &(&current.paths() - &given.paths()) - &edits;
            launch.modules = importable(&added, &tests, changes.task);
            launch.added = added.into_iter().filter(|it| test_files::is_test_by_name(it)).collect();
        }
        let new_tests = self.dispensable(&launch.added, &tests, &given).await?;
        for path in emptied {
            check_workspace.workspace.write(path, Vec::<u8>::new()).await?;
        }
        if let Some((path, _)) = changes.result {
            tests.remove(&Workspace::normal_path(path)?);
        }
        launch.tests.clone_from(&tests);
        let mut outcome = self.run(check_workspace, launch, &tests, changes.result).await?;
        outcome.test_edits.append(&mut edits);
        Ok((outcome, new_tests))
    }

    /// The `added` tests that a plain run of pytest or unittest finds, and no given test needs.
    /// Any other command may be there to judge the new tests, as one that measures coverage is.
    async fn dispensable(
        &self,
        added: &BTreeSet<String>,
        tests: &BTreeSet<String>,
        given: &Listing<'_>,
    ) -> Result<BTreeSet<String>, RunError> {
        let is_collected = |path: &&String| {
            let (_, stem, extension) = test_files::parts(path);
            extension == "py" && (stem.starts_with("test") || stem.ends_with("_test"))
        };
        let is_plain = test_files::has_word(self.command, "pytest unittest")
            && !test_files::has_word(self.command, "cov coverage")
            && !self.command.contains([';', '&', '|', '\n']);
        let mut found = BTreeSet::new();
        if is_plain && tests.iter().any(|path| is_collected(&path)) {
            found.extend(added.iter().filter(is_collected).cloned());
            let own = self.own_files()?;
            let mut texts: Vec<_> = own.values().map(|text| (*text).to_owned()).collect();
            texts.push(self.command.to_owned());
            for path in tests.iter().filter(|path| path.ends_with(".py")) {
                texts.push(given.script(path).await?);
            }
            let text = texts.join("\n");
            found.retain(|path| !test_files::mentions(&text, test_files::parts(path).1));
        }
        Ok(found)
    }

    /// Adds the check's files and the answer, and runs the command. The check fails if the command
    /// alters a test.
    async fn run(
        &self,
        check_workspace: CheckWorkspace,
        mut launch: Launch<'_>,
        tests: &BTreeSet<String>,
        answer: Option<(&str, &str)>,
    ) -> Result<CheckedChanges, RunError> {
        let (own, listing) = (self.own_files()?, Listing::of(&check_workspace.workspace).await?);
        // A test may write the data that lies beside it, but not its programs or the check's files.
        let is_guarded = |path: &&String| own.contains_key(*path) || test_files::is_source(path);
        let guarded: Vec<_> = tests.iter().filter(is_guarded).cloned().collect();
        let mut files: BTreeMap<_, _> =
            own.iter().map(|(path, text)| (path.clone(), (*text).to_owned())).collect();
        for path in tests.iter().filter(|path| test_files::is_shell_script(path)) {
            let script = match files.get(path) {
                Some(script) => script.clone(),
                None => listing.script(path).await?,
            };
            files.extend(launcher::with_guarded_shell(&script).map(|new| (path.clone(), new)));
        }
        if let Some((path, text)) = answer {
            let path = Workspace::normal_path(path)?;
            launch.answer.push(path.clone());
            files.insert(path, text.into());
        }
        let files = files.into_iter().map(|(path, text)| (path, text.into_bytes()));
        check_workspace.workspace.write_all_as(files, true).await?;

        launch.tests.retain(|path| own.contains_key(path) || test_files::is_program(path));
        let execution = Launch { command: self.command, ..launch }.execution();
        let mut executed = check_workspace.execute(execution, &guarded).await?;
        let test_edits = launcher::take_removed(&mut executed.output).into_iter().collect();
        Ok(CheckedChanges { checked: self.judge(&executed), test_edits })
    }

    /// The edits to the tests in `workspace` since it was as `given` is.
    pub(crate) async fn test_edits(
        &self,
        given: &Workspace,
        workspace: &Workspace,
        goal: &str,
    ) -> Result<BTreeSet<String>, RunError> {
        let (given, current) = (Listing::of(given).await?, Listing::of(workspace).await?);
        Ok(find_edits(&self.tests(&given, &current, goal).await?, &given, &current).await?)
    }

    async fn tests(
        &self,
        given: &Listing<'_>,
        current: &Listing<'_>,
        task: &str,
    ) -> Result<BTreeSet<String>, RunError> {
        find_tests(self.command, self.own_files()?, given, current, task).await
    }

    /// The check's files by their normal paths.
    fn own_files(&self) -> Result<BTreeMap<String, &str>, RunError> {
        let normal = self
            .files
            .iter()
            .map(|(path, text)| Workspace::normal_path(path).map(|path| (path, text.as_str())));
        normal
            .collect::<Result<_, _>>()
            .map_err(|error| RunError::invalid("check.files", error.to_string()))
    }

    fn judge(&self, executed: &Executed) -> Checked {
        let Executed { exit_code, output, altered, .. } = executed;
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

/// Returns, by path, the module name under which a test could import each new file. Modules that
/// `task` asks for are left out.
fn importable(
    added: &BTreeSet<String>,
    tests: &BTreeSet<String>,
    task: &str,
) -> BTreeMap<String, String> {
    let folders: BTreeSet<_> =
        tests.iter().flat_map(|test| test_files::import_folders(test)).collect();
    let mut modules = BTreeMap::new();
    for path in added {
        let found = folders.iter().find_map(|it| test_files::module_at(path.strip_prefix(it)?));
        let unasked = found.filter(|module| !test_files::mentions(task, module));
        modules.extend(unasked.map(|module| (path.clone(), module.to_owned())));
    }
    modules
}
