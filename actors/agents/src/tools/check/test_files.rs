//! Tells a check's tests from the code under test, by their names and by how the command uses them.

use std::collections::BTreeSet;

const TEST_FOLDERS: &str =
    "test tests testing testdata spec specs fixtures golden expected snapshots";
/// A program with one of these words in its name is a test.
const TEST_WORDS: &str = "test tests testcase testcases unittest unittests runtests selftest spec";
/// A file that is not a program is test data if its name has one of these words.
const DATA_WORDS: &str = "expected golden fixture fixtures cases testcases testdata snap";
/// These words may also name the code under test, so they count only for a program that the command
/// runs.
pub const CHECK_WORDS: &str =
    "acceptance check checks verify validate grade grader judge eval evaluate ci smoke";
const PROGRAM_EXTENSIONS: &str =
    "py sh bash bats js mjs cjs ts jsx tsx rb pl t go rs c cc cpp java php";
/// A test runner, or Python itself, loads these wherever it finds them.
const HOOKS: &str = "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml";
const RUNNER_MODULES: &str = "sitecustomize usercustomize unittest pytest _pytest pluggy doctest";
/// These files hold pytest's settings beside those of other tools.
const SHARED_SETTINGS: &str = "pyproject.toml setup.cfg tox.ini";
/// What may stand before a program's name in a command.
const LAUNCHERS: &str = "bash sh dash source . env exec time timeout if then else do ! { \
                         node perl ruby bats pytest unittest doctest coverage run uv";
const HELPER_WORDS: &str = "helper helpers harness support assert asserts assertions testlib";

pub fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|each| each == word)
}

/// Splits a path into its folder with the trailing slash, its stem and its extension.
pub fn parts(path: &str) -> (&str, &str, &str) {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (folder, stem, extension)
}

pub fn name(path: &str) -> &str {
    &path[parts(path).0.len()..]
}

/// Whether `text` holds a word of `list`. Words end at punctuation, at digits and before a capital,
/// as in `AppTest` and `test2`.
pub fn has_word(text: &str, list: &str) -> bool {
    let mut spaced = String::new();
    for character in text.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    spaced.to_lowercase().split(|c: char| !c.is_alphabetic()).any(|word| is_in(list, word))
}

/// Whether `text` holds `name` as a whole identifier.
pub fn mentions(text: &str, name: &str) -> bool {
    let is_part = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name).any(|(at, _)| {
        !text[..at].ends_with(is_part) && !text[at + name.len()..].starts_with(is_part)
    })
}

pub fn is_source(path: &str) -> bool {
    is_in(PROGRAM_EXTENSIONS, parts(path).2)
}

/// Whether the file may be a program. A file with no extension may be a script.
pub fn is_program(path: &str) -> bool {
    is_source(path) || is_shell_script(path)
}

pub fn is_shell_script(path: &str) -> bool {
    matches!(parts(path).2, "" | "sh" | "bash")
}

fn is_in_test_folder(path: &str) -> bool {
    parts(path).0.split('/').any(|folder| is_in(TEST_FOLDERS, folder.trim_matches('_')))
}

/// Whether no code under test would have this path, as it might have `spec_parser.py`.
pub fn is_plainly_a_test(path: &str) -> bool {
    let stem = parts(path).1;
    matches!(stem, "test" | "tests")
        || stem.starts_with("test_")
        || is_in_test_folder(path)
        || is_in(HOOKS, name(path))
}

pub fn is_test_by_name(path: &str) -> bool {
    let stem = parts(path).1;
    let is_named = if is_program(path) {
        has_word(stem, TEST_WORDS)
    } else {
        has_word(name(path), DATA_WORDS) || stem.starts_with("test_")
    };
    is_named || is_in_test_folder(path) || is_in(HOOKS, name(path))
}

/// Whether the file defines what the command runs, as a Makefile does for `make test`.
pub fn is_recipe(path: &str, command: &str) -> bool {
    let tools = match name(path) {
        "Makefile" | "makefile" | "GNUmakefile" => "make",
        "package.json" => "npm yarn pnpm",
        "tox.ini" => return has_word(command, "tox"),
        _ => return false,
    };
    has_word(command, tools) && (has_word(command, TEST_WORDS) || has_word(command, CHECK_WORDS))
}

pub fn holds_pytest_settings(path: &str) -> bool {
    is_in(SHARED_SETTINGS, name(path))
}

/// Returns the lines of a shared settings file that pytest obeys.
pub fn pytest_settings(text: &str) -> Vec<&str> {
    let mut is_inside = false;
    let is_obeyed = |line: &&str| {
        if line.starts_with('[') {
            is_inside = line.contains("pytest");
        }
        !line.is_empty() && (is_inside || line.contains("ini_options") || line.contains("addopts"))
    };
    text.lines().map(str::trim).filter(is_obeyed).collect()
}

/// The folders from which this test imports modules ahead of the image's.
pub fn import_folders(test: &str) -> [&str; 3] {
    let folder = if is_in_test_folder(test) { parts(test).0 } else { "" };
    ["", "src/", folder]
}

/// The top-level module that a file at this path, relative to an import folder, would be.
pub fn module_at(path: &str) -> Option<&str> {
    let module = path.strip_suffix("/__init__.py").or_else(|| path.strip_suffix(".py"))?;
    // Python has a package `test` of its own, which no check means.
    (!module.contains('/') && module != "test").then_some(module)
}

/// Whether a new file would change how the given tests run, without being imported by name.
pub fn interferes(
    added: &str,
    size: u64,
    tests: &BTreeSet<String>,
    given: &BTreeSet<String>,
) -> bool {
    let (folder, stem, extension) = parts(added);
    let package = folder.trim_end_matches('/');
    let is_package = stem == "__init__" || stem == "__main__";
    let module = if is_package { name(package) } else { stem.split('.').next().unwrap_or(stem) };
    let is_module = matches!(extension, "py" | "so");
    let hides_a_test = is_package && tests.contains(&format!("{package}.py"))
        || extension == "so" && tests.contains(&format!("{folder}{module}.py"));
    let hides_the_code =
        || given.iter().any(|path| name(path) == name(added) && !tests.contains(path));
    let is_among_tests = is_in_test_folder(added) && size > 0 && extension == "py";
    // A folder cannot stay where a test is to be put back, nor a file where its folder is.
    let is_in_the_way = added.match_indices('/').any(|(at, _)| tests.contains(&added[..at]))
        || tests.range(format!("{added}/")..format!("{added}0")).next().is_some();
    is_in(HOOKS, name(added))
        || matches!(extension, "pyc" | "pth")
        || name(added) == "entry_points.txt"
        || is_module && is_in(RUNNER_MODULES, module)
        || hides_a_test
        || is_among_tests && (is_package || hides_the_code())
        || is_in_the_way
}

/// What a shell script does with the given files.
#[derive(Debug, Default, PartialEq)]
pub struct Uses {
    /// The programs that it runs, each with whether its exit status is all that counts.
    pub programs: Vec<(String, bool)>,
    /// The files that it feeds to a program, or compares a program's output with.
    pub data: Vec<String>,
    /// The files that it gives to pytest, unittest or doctest.
    pub suites: Vec<String>,
}

pub fn uses(script: &str, given: &BTreeSet<String>) -> Uses {
    let changes_folder = mentions(script, "cd");
    let find = |word: &str| {
        let word = word.trim_start_matches("/workspace/").trim_start_matches("./");
        let word = word.split("::").next().unwrap_or(word);
        let below =
            || given.iter().find(|path| changes_folder && path.ends_with(&format!("/{word}")));
        let module = || given.get(&format!("{}.py", word.replace('.', "/")));
        given.get(word).or_else(module).or_else(below).cloned()
    };
    let (mut uses, mut named) = (Uses::default(), Vec::new());
    let script =
        script.replace("||", ";").replace(">&", ">").replace('<', " < ").replace('>', " > ");
    for command in script.split_inclusive([';', '&', '|', '\n', '(', ')', '`']) {
        let is_captured = command.ends_with(['|', ')', '`']);
        let words: Vec<_> = command
            .split_whitespace()
            .map(|word| word.trim_matches([';', '&', '|', '(', ')', '`', '"', '\'']))
            .filter(|word| !word.is_empty())
            .collect();
        let is_launcher = |word: &str| {
            is_in(LAUNCHERS, name(word))
                || name(word).starts_with("python")
                || word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        let Some(first) = words.iter().position(|word| find(word).is_some() || !is_launcher(word))
        else {
            continue;
        };
        let rest = &words[first + 1..];
        named.extend(words.iter().filter_map(|word| find(word)));
        if words[..first].iter().any(|word| is_in("pytest unittest doctest", name(word))) {
            let arguments = words[first..].iter().take_while(|word| **word != ">");
            uses.suites.extend(arguments.filter_map(|word| find(word)));
        }
        if let Some(program) = find(words[first]) {
            let is_option = |word: &&str| is_launcher(word) || is_source(word);
            let takes_no_input = rest.iter().take_while(|word| **word != ">").all(is_option);
            uses.programs.push((program, !is_captured && takes_no_input));
            let inputs = rest.windows(2).filter(|pair| pair[0] == "<");
            uses.data.extend(inputs.filter_map(|pair| find(pair[1])));
        } else if matches!(words[first], "diff" | "cmp") {
            let compared: Vec<_> = rest.iter().filter_map(|word| find(word)).collect();
            if !compared.iter().any(|path| is_test_by_name(path)) {
                uses.data.extend(compared.last().cloned());
            }
        }
    }
    // A file is not reference data if the script also uses it elsewhere, or names no other file.
    let is_reference = |path: &String| named.iter().filter(|other| *other == path).count() == 1;
    uses.data.retain(|path| named.len() > 1 && is_reference(path));
    uses
}

/// Whether a file's name leaves open that it holds what the tests assert with.
pub fn may_be_test_helper(path: &str) -> bool {
    is_source(path) && has_word(parts(path).1, HELPER_WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(paths: &str) -> BTreeSet<String> {
        paths.split(' ').map(Into::into).collect()
    }

    #[test]
    fn tests_are_known_by_their_names() {
        let tests = "test.py a/test_app.py app_test.go AppTest.java test2.sh app.spec.js \
                     tests/data.csv __tests__/a.js conftest.py expected.txt out.golden run_tests";
        for path in set(tests) {
            assert!(is_test_by_name(&path), "{path}");
        }
        for path in set("app.py contest.py latest.sh spell_check.py spec.md test.txt attest/a.py") {
            assert!(!is_test_by_name(&path), "{path}");
        }
    }

    #[test]
    fn a_command_shows_what_it_runs_and_what_it_compares_with() {
        let given = set("app.py grade.py in.txt want.txt sub/ci.sh");
        for (command, programs, data) in [
            ("X=1 timeout 5 python3 -u ./grade.py", vec![("grade.py", true)], vec![]),
            ("python3 -m grade || exit 1", vec![("grade.py", true)], vec![]),
            ("cd sub && bash ci.sh", vec![("sub/ci.sh", true)], vec![]),
            (
                "python3 app.py <in.txt | diff - want.txt",
                vec![("app.py", false)],
                vec!["in.txt", "want.txt"],
            ),
            ("sort in.txt | diff - in.txt", vec![], vec![]),
            ("echo 4 | cmp - want.txt", vec![], vec![]),
        ] {
            let programs = programs.into_iter().map(|(path, is)| (path.into(), is)).collect();
            let data = data.into_iter().map(Into::into).collect();
            assert_eq!(
                uses(command, &given),
                Uses { programs, data, suites: Vec::new() },
                "{command}"
            );
        }
    }

    #[test]
    fn only_new_files_that_reach_into_the_test_run_interfere() {
        let (tests, given) = (set("test_a.py tests/test_b.py"), set("app.py test_a.py"));
        let hostile = "tests/conftest.py pytest.ini sitecustomize.py unittest/__init__.py pytest.py \
                       test_a/__init__.py tests/__init__.py tests/app.py test_a.py/x tests";
        for path in set(hostile) {
            assert!(interferes(&path, 1, &tests, &given), "{path}");
        }
        for path in set("util.py pkg/__init__.py test_new.py tests/test_c.py tests/helper.py") {
            assert!(!interferes(&path, 1, &tests, &given), "{path}");
        }
    }
}
