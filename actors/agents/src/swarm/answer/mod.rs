//! Reads the answer in a reply, and compares answers.
//!
//! `finding` locates the answer, `meaning` removes from it what surely does not matter, and
//! `likeness` compares two meanings. Votes, evaluations and sleep's trials all use these rules.

mod boxes;
mod date;
mod extent;
mod finding;
mod formula;
mod json;
mod labels;
mod likeness;
mod marks;
mod meaning;
mod notation;
mod number;
mod quantity;
mod structured;
mod task;
#[cfg(test)]
mod tests;
mod units;
mod words;

use ghostswarm_protocol::structured::fields::{canonical, selected};
use serde_json::Value;

pub use self::likeness::Likeness;
use self::{
    boxes::unboxed,
    extent::undecorated,
    labels::is_unspaced,
    meaning::{Kind, Meaning},
    task::Task,
};
pub(super) use self::{
    finding::{ends_in_answer, without_ballot},
    labels::{final_labels, lower_in_place},
    marks::points_to_reply,
};

/// An answer of more words than this is prose, which is unlikely ever to match another.
const MAX_SHORT_ANSWER_WORDS: usize = 5;
/// The limit of a short answer in letters, for scripts that are written without spaces.
const MAX_SHORT_ANSWER_LETTERS: usize = 20;

/// Returns the short answer in a reply, as a vote reads it, or `None` if the reply gives none.
pub fn final_answer(reply: &str) -> Option<String> {
    Answer::of(reply, false).map(|answer| answer.spelling)
}

/// Compares two short answers to a task by the rules of a vote. The task may be empty.
pub fn compare_answers(task: &str, a: &str, b: &str) -> Likeness {
    let task = Task::of(task);
    Answer::spelled(a, &task).likeness(&Answer::spelled(b, &task))
}

/// Whether a vote would count two short answers to a task as the same, without a judge.
pub fn same_answer(task: &str, a: &str, b: &str) -> bool {
    compare_answers(task, a, b) == Likeness::Same
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Answer {
    /// The answer as the worker wrote it.
    pub spelling: String,
    /// The normalised answer. Answers with one key are the same, and others may be.
    pub key: String,
    /// The whole of a structured reply, normalised.
    pub json: Option<Value>,
    meaning: Meaning,
    /// Whether the reply said that its answer is its whole text.
    is_whole_reply: bool,
}

impl Answer {
    /// Reads a reply's answer. A reply that ran out of tokens has one only if it had finished a
    /// marked answer.
    pub fn of(reply: &str, truncated: bool) -> Option<Self> {
        Self::to_task("", reply, truncated)
    }

    /// Reads a reply's answer with what the task says about its answers, such as its options.
    pub fn to_task(task: &str, reply: &str, truncated: bool) -> Option<Self> {
        let (task, found) = (Task::of(task), finding::find(reply, truncated)?);
        let answer = match points_to_reply(found) {
            true => Self { is_whole_reply: true, ..Self::spelled(without_ballot(reply), &task) },
            false => Self::spelled(found, &task),
        };
        (!answer.spelling.is_empty()).then_some(answer)
    }

    /// Reads the fields `vote_on` of a structured reply as its answer.
    pub fn of_json(task: &str, reply: &str, schema: &Value, vote_on: &[String]) -> Option<Self> {
        let written = canonical(&serde_json::from_str(reply).ok()?);
        let task = Task::of(task);
        let json = structured::normalized(&written, schema, &task);
        let (shown, compared) = (selected(&written, vote_on), selected(&json, vote_on));
        let text = shown.as_str().filter(|text| !text.is_empty());
        let (spelling, value) =
            (text.map_or_else(|| shown.to_string(), Into::into), compared.to_string());
        let declines = |text| marks::declines(text, |phrase| task.offers(phrase));
        let meaning = match structured::only_free_text(&compared).is_some_and(declines) {
            true => Meaning::cannot_tell(),
            false => Meaning::new(Kind::Fields(compared.clone()), value),
        };
        Some(Self { json: Some(json), ..Self::new(spelling, meaning) })
    }

    /// Reads a reply's answer only if the reply marks it as final.
    pub fn marked(reply: &str, truncated: bool) -> Option<Self> {
        finding::marked(reply).and_then(|_| Self::of(reply, truncated))
    }

    /// Returns an answer that equals only the same text, and is close to none.
    pub fn exact(spelling: String) -> Self {
        // The first character keeps the value apart from that of any written answer.
        let meaning = Meaning::new(Kind::Exact, format!("\0{spelling}"));
        Self::new(spelling, meaning)
    }

    /// Reads a short answer that was already taken from its reply.
    pub fn of_spelling(task: &str, spelling: &str) -> Self {
        Self::spelled(spelling, &Task::of(task))
    }

    fn spelled(text: &str, task: &Task) -> Self {
        let text = unboxed(text);
        let spelling = undecorated(&text);
        let meaning = match marks::declines(spelling, |phrase| task.offers(phrase)) {
            true => Meaning::cannot_tell(),
            false => Meaning::of(spelling, task),
        };
        Self::new(spelling.into(), meaning)
    }

    fn new(spelling: String, meaning: Meaning) -> Self {
        Self { spelling, key: meaning.key(), json: None, meaning, is_whole_reply: false }
    }

    /// Whether the worker says that it cannot tell.
    pub fn abstains(&self) -> bool {
        self.meaning.kind == Kind::CannotTell
    }

    /// Whether the answer is a letter, whose meaning depends on the task.
    pub fn is_letter(&self) -> bool {
        matches!(self.meaning.kind, Kind::Letter { .. })
    }

    /// Whether the answer is written in its simplest form, as `36` and `B` are.
    pub fn is_plain(&self) -> bool {
        self.spelling == self.meaning.value
            && self.spelling.chars().all(|c| c.is_ascii_digit() || self.is_letter())
    }

    pub fn likeness(&self, other: &Self) -> Likeness {
        likeness::likeness(&self.meaning, &other.meaning)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.likeness(other) == Likeness::Same
    }

    /// Whether two answers look alike, so that a judge would likely find them the same.
    pub fn resembles(&self, other: &Self) -> bool {
        words::resemble(&self.spelling, &other.spelling)
    }

    /// Returns a number for each answer, which is equal for those that count as one.
    pub fn groups<'a>(answers: impl Iterator<Item = &'a Self>) -> Vec<usize> {
        likeness::groups(&answers.map(|answer| &answer.meaning).collect::<Vec<_>>())
    }

    pub fn form(&self) -> Form {
        let words = self.spelling.split(|letter: char| !letter.is_alphabetic() && letter != '\\');
        let is_word = |word: &&str| !word.contains('\\') && word.len() > 2;
        let words = words.filter(is_word).count();
        let unspaced = self.spelling.chars().filter(|letter| is_unspaced(*letter));
        let is_long = self.spelling.split_whitespace().nth(MAX_SHORT_ANSWER_WORDS).is_some();
        match self.meaning.kind {
            _ if self.is_whole_reply => Form::Prose,
            Kind::Fields(_) | Kind::Exact | Kind::Date(_) | Kind::Letter { is_listed: true } => {
                Form::Exact
            }
            Kind::Quantity(_) if !is_long => Form::Exact,
            _ if words == 0 => Form::Exact,
            Kind::CannotTell => Form::Phrase,
            Kind::Verbatim
                if self.spelling.starts_with(['{', '[']) || self.key.starts_with(['{', '[']) =>
            {
                Form::Phrase
            }
            _ if unspaced.count() > MAX_SHORT_ANSWER_LETTERS => Form::Prose,
            _ if words >= 2 && is_long => Form::Prose,
            _ => Form::Phrase,
        }
    }
}

/// The form of an answer, which says how likely two answers that mean the same are to match as
/// text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// A number, a date, a letter, a formula or the fields of a structured reply.
    Exact,
    /// A few words, or JSON.
    Phrase,
    Prose,
}
