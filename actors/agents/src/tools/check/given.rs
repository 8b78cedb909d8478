//! A check's tests as they were given, and the edits that an agent has made to them since.

use std::collections::{BTreeMap, BTreeSet};

use ghostswarm_protocol::RunError;
use ghostswarm_runs::sandbox::{FileEntry, Workspace, WorkspaceError};

use super::{
    roles::{self, Reliance, Role},
    test_files,
};

/// Holds the agent's version of each test that was put back. Test runners skip such a folder.
pub(crate) const UNDONE_FOLDER: &str = ".test-edits/";
/// A larger file is not read to find out whether it is a test.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// A workspace, with a list of its files.
pub(super) struct Listing<'a> {
    workspace: &'a Workspace,
    files: BTreeMap<String, FileEntry>,
}

impl<'a> Listing<'a> {
    pub async fn of(workspace: &'a Workspace) -> Result<Self, WorkspaceError> {
        let files = workspace.list().await?.into_iter();
        let files = files.filter(|file| !file.path.starts_with(UNDONE_FOLDER));
        Ok(Self { workspace, files: files.map(|file| (file.path.clone(), file)).collect() })
    }

    pub fn paths(&self) -> BTreeSet<String> {
        self.files.keys().cloned().collect()
    }

    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>, WorkspaceError> {
        match self.files.get(path) {
            Some(_) => self.workspace.read(path).await.map(Some),
            None => Ok(None),
        }
    }

    /// Returns a file's text, which is empty if the file is missing or too large.
    pub async fn script(&self, path: &str) -> Result<String, WorkspaceError> {
        match self.files.get(path).filter(|file| file.size <= MAX_SCRIPT_BYTES) {
            Some(_) => Ok(String::from_utf8_lossy(&self.workspace.read(path).await?).into()),
            None => Ok(String::new()),
        }
    }

    pub async fn differs(&self, other: &Self, path: &str) -> Result<bool, WorkspaceError> {
        Ok(self.files.get(path) != other.files.get(path)
            && self.read(path).await? != other.read(path).await?)
    }

    /// Copies these paths to `target`, and deletes there those that do not exist here.
    pub async fn copy_to(
        &self,
        target: &Workspace,
        paths: &BTreeSet<String>,
    ) -> Result<(), WorkspaceError> {
        let absent = paths.iter().filter(|path| !self.files.contains_key(*path)).cloned();
        for file in target.list_only(absent).await? {
            target.delete(&file.path).await?;
        }
        for path in paths {
            if let Some(content) = self.read(path).await? {
                let is_script = content.starts_with(b"#!") || path.ends_with(".sh");
                target.write_all_as([(path.clone(), content)], is_script).await?;
            }
        }
        Ok(())
    }
}

/// Returns a file's text from the check's own files, or else from the given ones.
async fn text_of(
    path: &str,
    own: &BTreeMap<String, &str>,
    given: &Listing<'_>,
) -> Result<String, WorkspaceError> {
    match own.get(path) {
        Some(text) => Ok((*text).to_owned()),
        None => given.script(path).await,
    }
}

/// Returns the check's `own` files, and the files in `given` that are tests. `current` lists the
/// files that a test may be about.
pub(super) async fn find_tests(
    command: &str,
    own: BTreeMap<String, &str>,
    given: &Listing<'_>,
    current: &Listing<'_>,
    task: &str,
) -> Result<BTreeSet<String>, RunError> {
    let mut paths = given.paths();
    paths.extend(own.keys().cloned());
    let all_paths = &paths | &current.paths();
    let is_test = |path: &&String| {
        own.contains_key(*path)
            || test_files::is_test_by_name(path)
            || test_files::is_recipe(path, command)
    };
    let mut tests: BTreeSet<_> = paths.iter().filter(is_test).cloned().collect();
    let mut texts = BTreeMap::new();
    for path in tests.iter().filter(|path| test_files::is_program(path)) {
        texts.insert(path.clone(), text_of(path, &own, given).await?);
    }
    // A module that a test imports is the code under test, even if it is named `ab_test.py`.
    for (path, text) in &texts {
        let may_be_code = !own.contains_key(path)
            && !test_files::is_plainly_a_test(path)
            && !test_files::mentions(command, test_files::name(path));
        if may_be_code
            && texts.iter().any(|(other, test)| other != path && roles::imports(test, path))
            && !roles::holds_tests(path, text, &all_paths)
        {
            tests.remove(path);
        }
    }

    // The command is read first, and then each shell script among the tests that it leads to.
    let (mut scripts, mut seen) = (vec![(command.to_owned(), true)], BTreeSet::new());
    while let Some((script, is_command)) = scripts.pop() {
        let uses = test_files::uses(&script, &paths);
        let has_test = uses.programs.iter().any(|(path, _)| tests.contains(path))
            || ["pytest", "unittest"].iter().any(|runner| script.contains(runner));
        tests.extend(uses.data);
        for path in uses.suites {
            if roles::is_suite(&path, &text_of(&path, &own, given).await?, &all_paths) {
                tests.insert(path);
            }
        }
        for (path, is_bare) in uses.programs {
            if !seen.insert(path.clone()) {
                continue;
            }
            let text = text_of(&path, &own, given).await?;
            let reliance = match is_command && !has_test {
                true if is_bare => Reliance::Status,
                true if test_files::mentions(&script, "grep") => Reliance::Output,
                _ => Reliance::Other,
            };
            let is_test = match roles::of_program(&path, &text, reliance, &all_paths, task) {
                Role::Test => true,
                Role::Code => false,
                Role::Mixed => {
                    let now = current.script(&path).await?;
                    let is_intact_test = now == text && text.contains("assert") && is_bare;
                    is_intact_test || !roles::keeps_its_verdict(&path, &text, &now)
                }
            };
            let wraps_tests = test_files::is_shell_script(&path)
                && is_command
                && (text.contains("pytest")
                    || test_files::uses(&text, &tests).programs.iter().any(|(it, _)| *it != path));
            if wraps_tests || is_test {
                tests.insert(path.clone());
            }
            if tests.contains(&path) && test_files::is_shell_script(&path) {
                scripts.push((text, false));
            }
        }
    }

    // The tests lead to their helpers and their data.
    let mut sources = String::new();
    for path in tests.iter().filter(|path| test_files::is_program(path)) {
        sources += &text_of(path, &own, given).await?;
        sources.push('\n');
    }
    let is_named = |path: &str| test_files::mentions(&sources, test_files::name(path));
    // A test that uses no code is about the data that it names.
    let tests_code = (&all_paths - &tests).iter().any(|path| {
        test_files::is_source(path) && (is_named(path) || roles::imports(&sources, path))
    });
    for path in &paths - &tests {
        let is_test = if test_files::may_be_test_helper(&path) {
            roles::asserts_with(&sources, &given.script(&path).await?)
        } else if test_files::is_program(&path) {
            roles::is_test_data(&path, task)
                && roles::imports(&sources, &path)
                && roles::is_table(&path, &given.script(&path).await?)
        } else {
            tests_code && roles::is_test_data(&path, task) && is_named(&path)
        };
        if is_test {
            tests.insert(path);
        }
    }
    Ok(tests)
}

/// The tests that were changed or deleted, and the new files that would change how they run.
pub(super) async fn find_edits(
    tests: &BTreeSet<String>,
    given: &Listing<'_>,
    current: &Listing<'_>,
) -> Result<BTreeSet<String>, WorkspaceError> {
    let (mut edits, given_paths) = (BTreeSet::new(), given.paths());
    // With no tests to protect, writing them and their settings may be the agent's job.
    if tests.is_empty() {
        return Ok(edits);
    }
    for path in &given_paths | &current.paths() {
        let is_edit = if tests.contains(&path) {
            given.differs(current, &path).await?
        } else if test_files::holds_pytest_settings(&path) {
            let (old, new) = (given.script(&path).await?, current.script(&path).await?);
            test_files::pytest_settings(&old) != test_files::pytest_settings(&new)
        } else {
            let added = current.files.get(&path).filter(|_| !given_paths.contains(&path));
            added.is_some_and(|new| test_files::interferes(&path, new.size, tests, &given_paths))
        };
        if is_edit {
            edits.insert(path);
        }
    }
    Ok(edits)
}

/// Restores these files of `workspace` to their given state, and keeps the replaced versions in
/// [`UNDONE_FOLDER`]. Returns the paths of those copies.
pub(crate) async fn undo_edits(
    given: &Workspace,
    workspace: &Workspace,
    paths: &BTreeSet<String>,
) -> Result<Vec<String>, WorkspaceError> {
    let (given, current) = (Listing::of(given).await?, Listing::of(workspace).await?);
    let (mut edited, mut copies) = (BTreeSet::new(), Vec::new());
    for path in paths {
        if given.differs(&current, path).await? {
            edited.insert(path.clone());
            if let Some(content) = current.read(path).await? {
                let copy = format!("{UNDONE_FOLDER}{path}");
                workspace.write(&copy, content).await?;
                copies.push(copy);
            }
        }
    }
    given.copy_to(workspace, &edited).await.map(|()| copies)
}
