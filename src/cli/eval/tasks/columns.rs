//! Finding which column holds the task, and which the expected answer.

use super::options::TaskFileOptions;
use crate::cli::sheet::{RequiredColumns, list, named};

/// The usual column names, in ranks. A name of an earlier rank wins. If two names of one rank are
/// present, the user must choose.
const TASK_NAMES: [&str; 2] = [
    "task tasks question questions prompt prompts problem query",
    "input instruction questiontext text q",
];
const ANSWER_NAMES: [&str; 3] = [
    "expected expectedanswer expectedoutput expectedresult correctanswer finalanswer gold \
     goldanswer groundtruth ideal referenceanswer",
    "answer answers target",
    "output label solution reference result response completion a",
];

pub struct Columns {
    pub task: usize,
    /// No column holds answers if a model judges the replies.
    pub answer: Option<usize>,
}

impl Columns {
    pub fn among(names: &[&str], options: &TaskFileOptions) -> Result<Self, String> {
        let task = find(names, options.task_column.as_deref(), &TASK_NAMES, "task")?;
        if options.is_judged {
            return Ok(Self { task, answer: None });
        }
        let answer = find(names, options.answer_column.as_deref(), &ANSWER_NAMES, "answer")?;
        if task == answer {
            return Err(format!("`{}` cannot be both the task and its answer", names[task]));
        }
        Ok(Self { task, answer: Some(answer) })
    }

    /// Says which columns are used. It names the unused ones too, because a task may make no sense
    /// without them.
    pub fn describe(&self, names: &[&str]) -> String {
        let mut others = names.to_vec();
        let answer = self.answer.map(|column| names[column]);
        others.retain(|name| ![names[self.task], answer.unwrap_or_default(), ""].contains(name));
        let unused = if others.is_empty() {
            String::new()
        } else {
            format!(" Not used: {}.", list(&others))
        };
        let answers = answer.map(|name| format!(", and answers in `{name}`")).unwrap_or_default();
        format!("Tasks are in `{}`{answers}.{unused}", names[self.task])
    }
}

impl RequiredColumns for TaskFileOptions {
    fn check(&self, names: &[&str]) -> Result<(), String> {
        Columns::among(names, self).map(drop)
    }

    fn knows(&self, name: &str) -> bool {
        name.len() > 1 && TASK_NAMES.iter().chain(&ANSWER_NAMES).any(|rank| is_of(rank, name))
    }
}

/// Returns the name in lower case, without spaces or punctuation.
pub fn plain(name: &str) -> String {
    name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

fn is_of(rank: &str, name: &str) -> bool {
    let name = plain(name);
    rank.split_whitespace().any(|usual| usual == name)
}

fn find(names: &[&str], given: Option<&str>, ranks: &[&str], what: &str) -> Result<usize, String> {
    let of_rank =
        |rank: &&str| (0..names.len()).filter(|index| is_of(rank, names[*index])).collect();
    let found: Vec<_> = match given {
        Some(given) => named(names, given),
        None => ranks.iter().map(of_rank).find(|found| !Vec::is_empty(found)).unwrap_or_default(),
    };
    match (&found[..], given) {
        ([only], _) => Ok(*only),
        ([first, second, ..], _) => Err(format!(
            "both `{}` and `{}` could be the {what}; rename one, or choose with --{what}-column",
            names[*first], names[*second]
        )),
        ([], Some(given)) => Err(format!("there is no `{given}` among {}", list(names))),
        ([], None) => Err(format!(
            "none of {} is a usual name for the {what}; name it `{what}` in a header, or give --{what}-column{}",
            list(names),
            if what == "answer" {
                ". For tasks with no expected answer, `eval` has --judge pairs"
            } else {
                ""
            }
        )),
    }
}
