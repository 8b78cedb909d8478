//! Finding which column holds the task, and which the expected answer.

use ghostswarm_actors::excerpt;

use super::Reading;

/// In ranks. A name of an earlier rank wins, and two of one rank are for the user to choose from.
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
const NAMES_SHOWN: usize = 12;

pub struct Columns {
    pub task: usize,
    pub answer: usize,
}

impl Columns {
    pub fn among(names: &[&str], reading: &Reading) -> Result<Self, String> {
        let task = find(names, reading.task_column.as_deref(), &TASK_NAMES, "task")?;
        let answer = find(names, reading.answer_column.as_deref(), &ANSWER_NAMES, "answer")?;
        if task == answer {
            return Err(format!("`{}` cannot be both the task and its answer", names[task]));
        }
        Ok(Self { task, answer })
    }

    /// Names the unused ones too, since a task may make no sense without them.
    pub fn describe(&self, names: &[&str]) -> String {
        let mut others = names.to_vec();
        others.retain(|name| ![names[self.task], names[self.answer], ""].contains(name));
        let unused = if others.is_empty() {
            String::new()
        } else {
            format!(" Not used: {}.", list(&others))
        };
        format!(
            "Tasks are in `{}`, and answers in `{}`.{unused}",
            names[self.task], names[self.answer]
        )
    }
}

pub fn is_usual(name: &str) -> bool {
    TASK_NAMES.iter().chain(&ANSWER_NAMES).any(|rank| is_of(rank, name))
}

/// Without case, spaces or punctuation.
pub fn plain(name: &str) -> String {
    name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

fn is_of(rank: &str, name: &str) -> bool {
    let name = plain(name);
    rank.split_whitespace().any(|usual| usual == name)
}

fn find(names: &[&str], given: Option<&str>, ranks: &[&str], what: &str) -> Result<usize, String> {
    let those = |fits: &dyn Fn(&str) -> bool| {
        Some((0..names.len()).filter(|index| fits(names[*index])).collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
    };
    let found = match given {
        Some(given) => those(&|name| name == given)
            .or_else(|| those(&|name| name.to_lowercase() == given.trim().to_lowercase())),
        None => ranks.iter().find_map(|rank| those(&|name| is_of(rank, name))),
    };
    match (found.as_deref().unwrap_or_default(), given) {
        ([only], _) => Ok(*only),
        ([first, second, ..], _) => Err(format!(
            "both `{}` and `{}` could be the {what}; rename one, or choose with --{what}-column",
            names[*first], names[*second]
        )),
        ([], Some(given)) => Err(format!("there is no `{given}` among {}", list(names))),
        ([], None) => Err(format!(
            "none of {} is a usual name for the {what}; name it `{what}` in a header, or give --{what}-column",
            list(names)
        )),
    }
}

fn list(names: &[&str]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|name| format!("`{}`", excerpt(name, 40)));
    shown.chain((names.len() > NAMES_SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}
