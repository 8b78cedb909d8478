//! Tells tests from the code under test by the files' contents, where their names leave that open.

use std::collections::BTreeSet;

use super::test_files::{CHECK_WORDS, has_word, is_in, is_shell_script, mentions, name, parts};

const ASSERTIONS: [&str; 6] = ["assert", "unittest", "pytest", "FAIL", "| diff ", "| cmp "];
/// A program with one of these names is the code under test, even if it has assertions.
const ENTRY_NAMES: &str = "main __main__ app cli server solution program";
/// A program that imports only these, and opens nothing, can test no other file.
const PURE_MODULES: &str =
    "sys re math json string typing collections itertools functools dataclasses unittest pytest";
/// A file with one of these words in its name holds a test's examples, if the test names it.
const EXAMPLE_WORDS: &str = "test tests example examples case cases vectors answers samples want";
const SETTINGS_WORDS: &str = "config conf settings requirements pyproject package readme";
const FIX_VERBS: &str = "fix mend repair correct debug edit change update rewrite refactor \
                         implement finish write regenerate add bug typo";
/// Between such a verb and a file's name, these words show that the verb is about something else.
const CLAUSE_WORDS: &str = "so that until make makes pass passes run running against with by for";

/// What a program is to the check that runs it.
#[derive(Debug, PartialEq)]
pub enum Role {
    Test,
    /// The program is both test and code. The agent may change it, as long as the lines that make
    /// it fail stay as they are.
    Mixed,
    Code,
}

/// What a check's command relies on when it runs a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Reliance {
    /// The command relies on the program's exit status, and on no other test.
    Status,
    /// The command relies on a word that `grep` finds in the program's output, and on no other
    /// test.
    Output,
    Other,
}

/// Whether the goal names this file as one to change.
pub fn is_to_be_fixed(task: &str, path: &str) -> bool {
    task.match_indices(name(path)).any(|(at, found)| {
        let before = task[..at].split_whitespace().rev().take(6);
        let mut clause = before.take_while(|word| {
            !word.ends_with(['.', ',', ';']) && !is_in(CLAUSE_WORDS, &word.to_lowercase())
        });
        mentions(task, found) && clause.any(|word| is_in(FIX_VERBS, &word.to_lowercase()))
    })
}

/// Whether Python source imports the module at `path`.
pub fn imports(text: &str, path: &str) -> bool {
    path.ends_with(".py")
        && text.lines().any(|line| mentions(line, "import") && mentions(line, parts(path).1))
}

fn uses_another(path: &str, text: &str, files: &BTreeSet<String>) -> bool {
    files.iter().any(|other| other != path && (mentions(text, name(other)) || imports(text, other)))
}

fn is_self_contained(path: &str, text: &str) -> bool {
    let is_pure = |line: &str| match line.trim().split_once(' ') {
        Some(("from", rest)) => is_in(PURE_MODULES, rest.split(' ').next().unwrap_or(rest)),
        Some(("import", rest)) => rest.split(',').all(|it| is_in(PURE_MODULES, it.trim())),
        _ => !mentions(line, "import"),
    };
    path.ends_with(".py")
        && text.contains("def ")
        && text.split(['\n', ';']).all(is_pure)
        && !["open(", "stdin", "input(", "__import__"].iter().any(|it| text.contains(it))
}

fn asserts(text: &str) -> bool {
    ASSERTIONS.iter().any(|it| text.contains(it))
}

/// The lines that make a program fail on a condition, other than assertions.
fn failures<'a>(path: &str, text: &'a str) -> Vec<&'a str> {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut found = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        if is_shell_script(path) {
            let is_test = ["[ ", "[[ ", "test "].iter().any(|it| line.trim().starts_with(it));
            let is_verdict = is_test && (at + 1 == lines.len() || line.contains("$("));
            found.extend((is_verdict || line.contains("exit 1")).then_some(*line));
        } else if (mentions(line, "raise") || line.contains("exit("))
            && !line.contains("NotImplemented")
        {
            // A message may be printed between the condition and the exit.
            let near = &lines[at.saturating_sub(2)..=at];
            let is_condition = |it: &&str| mentions(it, "if") || it.contains("!=");
            let Some(from) = near.iter().rposition(is_condition) else { continue };
            if !["__name__", "argv"].iter().any(|it| near[from].contains(it)) {
                found.extend(&near[from..]);
            }
        }
    }
    found
}

/// Whether `new` still fails where `old` did, and has no new way to leave before that.
pub fn keeps_its_verdict(path: &str, old: &str, new: &str) -> bool {
    let mut judging: Vec<_> = old.lines().filter(|line| asserts(line)).collect();
    if judging.is_empty() {
        judging = failures(path, old);
    }
    let exits = |text: &str| text.to_lowercase().matches("exit").count();
    judging.iter().all(|line| new.lines().any(|it| it == *line)) && exits(new) <= exits(old)
}

/// The role of a program that a check runs, and whose name does not plainly make it a test.
pub fn of_program(
    path: &str,
    text: &str,
    reliance: Reliance,
    files: &BTreeSet<String>,
    task: &str,
) -> Role {
    let (stem, uses_another) = (parts(path).1, uses_another(path, text, files));
    let (is_verdict, is_entry) = (reliance == Reliance::Status, is_in(ENTRY_NAMES, stem));
    let is_named = is_to_be_fixed(task, path);
    if has_word(stem, CHECK_WORDS) || stem.starts_with("test") {
        return if !is_verdict && !uses_another {
            Role::Code
        } else if is_named && asserts(text) || !uses_another && is_self_contained(path, text) {
            Role::Mixed
        } else {
            Role::Test
        };
    }
    let is_own_subject = !uses_another && (text.contains("def ") || text.contains("() {"));
    let is_judging = is_shell_script(path) && uses_another && text.contains("exit 1");
    if is_verdict && !is_own_subject && (is_judging || asserts(text)) {
        return if is_entry || is_named { Role::Mixed } else { Role::Test };
    }
    if reliance == Reliance::Other || !uses_another || is_entry || is_named {
        return Role::Code;
    }
    let failures = failures(path, text);
    let compares = failures.iter().any(|line| line.contains("!=") || is_shell_script(path));
    if is_verdict && compares {
        Role::Test
    } else if asserts(text) || !failures.is_empty() {
        Role::Mixed
    } else {
        Role::Code
    }
}

/// Whether a file that is given to a test runner is a test. Code may hold its own examples.
pub fn is_suite(path: &str, text: &str, files: &BTreeSet<String>) -> bool {
    if !path.ends_with(".py") {
        return text.contains(">>>");
    }
    let defines_code = text.lines().any(|it| it.starts_with("def ") && !it.starts_with("def test"));
    text.contains("def test") && (uses_another(path, text, files) || !defines_code)
}

/// Whether a module that a test imports holds tests of its own, as `app_test.py` may.
pub fn holds_tests(path: &str, text: &str, files: &BTreeSet<String>) -> bool {
    let has_cases = text.contains("def test") || text.lines().any(|it| it.starts_with("assert"));
    text.contains("TestCase") || has_cases && uses_another(path, text, files)
}

/// Whether `test` judges with a function of `helper`, rather than testing that function.
pub fn asserts_with(test: &str, helper: &str) -> bool {
    helper.lines().any(|line| {
        let rest = line.trim_start_matches("def ").trim_start_matches("function ");
        let function = rest.split(['(', ' ']).next().unwrap_or(rest);
        let is_assertion = ["assert", "expect"].iter().any(|verb| function.starts_with(verb))
            || function.starts_with("check") && asserts(helper) && !mentions(test, "assert");
        (rest != line || line.contains("() {")) && is_assertion && mentions(test, function)
    })
}

/// Whether a file that a test of other code names is that test's data.
pub fn is_test_data(path: &str, task: &str) -> bool {
    let stem = parts(path).1;
    if has_word(stem, EXAMPLE_WORDS) {
        return !is_to_be_fixed(task, path);
    }
    is_in("json jsonl csv tsv txt yaml yml", parts(path).2)
        && !has_word(stem, SETTINGS_WORDS)
        && !mentions(&task.to_lowercase(), &stem.to_lowercase())
}

/// Whether a module is named for examples and defines no code, as `cases.py` may.
pub fn is_table(path: &str, text: &str) -> bool {
    has_word(parts(path).1, EXAMPLE_WORDS)
        && text.contains('=')
        && !["def", "class", "lambda"].iter().any(|word| mentions(text, word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_judges_other_code_is_a_test() {
        let files = ["app.py", "run.py"].map(String::from).into();
        for (text, role) in [
            ("from app import add\ndef main(): assert add(1, 1) == 2", Role::Test),
            ("from unwritten import add\nassert add(1, 1) == 2", Role::Test),
            ("def add(a, b): return a - b\nassert add(1, 1) == 2", Role::Code),
            ("import app, sys\nif not app.run(): sys.exit(1)", Role::Mixed),
        ] {
            let found = of_program("run.py", text, Reliance::Status, &files, "Make it pass");
            assert_eq!(found, role, "{text}");
        }
    }
}
