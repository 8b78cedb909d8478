//! `Meaning`, which is an answer with everything removed that surely does not matter.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    date,
    extent::undecorated,
    formula::{self, split_outside_brackets},
    json,
    notation::normalized,
    quantity::Quantity,
    task::{Marker, Task},
    words,
};

/// A longer answer is compared as plain text.
const MAX_PARSED_BYTES: usize = 1000;
/// How deep lists may be nested before their items are compared as text.
const MAX_DEPTH: u32 = 4;
/// Without options in the task, a letter up to this one is taken for an option.
const LAST_USUAL_OPTION: char = 'J';
/// If a task asks for a letter and lists no options, a small letter up to this one equals its
/// capital. Later letters are more often symbols, as `m` and `M` are.
const LAST_CASELESS_OPTION: char = 'E';
const OPTION_NAMES: [&str; 7] = ["option", "choice", "answer", "letter", "opción", "opção", "选项"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// A single letter, and whether it is one of the task's options.
    Letter {
        is_listed: bool,
    },
    Quantity(Box<Quantity>),
    /// A date or a time, with each way to read it.
    Date(Vec<String>),
    Formula,
    /// A phrase, and whether the task lists it as a possible answer.
    Words {
        is_listed: bool,
    },
    /// The compared fields of a structured reply.
    Fields(Value),
    /// Code, JSON or a long text, which equals only itself.
    Verbatim,
    /// An answer that no model wrote as text, such as a tool call.
    Exact,
    CannotTell,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Meaning {
    pub kind: Kind,
    pub value: String,
    /// The `x` of `x = 36`, which another answer may leave out.
    pub name: Option<String>,
    /// A number's unit, a date's weekday or the text of an option, which another answer may leave
    /// out.
    pub detail: Option<String>,
}

impl Meaning {
    pub fn new(kind: Kind, value: String) -> Self {
        // A tally compares values often, so a long one is replaced by its hash.
        let is_long = value.len() > MAX_PARSED_BYTES;
        let value = if is_long { hex::encode(Sha256::digest(&value)) } else { value };
        Self { kind, value, name: None, detail: None }
    }

    pub fn cannot_tell() -> Self {
        Self::new(Kind::CannotTell, "[cannot tell]".into())
    }

    pub fn of(spelling: &str, task: &Task) -> Self {
        let code = spelling.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let code = code.map(|code| code.split_once('\n').map_or(code, |(_, code)| code).trim_end());
        // A list of plain numbers may be an interval, and is read as a formula.
        let is_data = code.is_some() || spelling.contains('"') || spelling.len() > MAX_PARSED_BYTES;
        let json = is_data.then(|| json::canonical(code.unwrap_or(spelling))).flatten();
        if let Some(value) = json.or(code.map(Into::into)) {
            return Self::new(Kind::Verbatim, value);
        }
        let text = (spelling.len() <= MAX_PARSED_BYTES).then(|| normalized(spelling));
        let Some(text) = text.filter(|text| text.len() <= MAX_PARSED_BYTES) else {
            let words: Vec<_> = spelling.split_whitespace().collect();
            return Self::new(Kind::Verbatim, words.join(" "));
        };
        let text = undecorated(&text);
        let meaning = Self::plain(text, task, 0);
        let listed = meaning.as_option(task).map(|letter| Self::letter(letter, true));
        // An option's text may start like another option's letter, as `C. difficile` does.
        let by_text = listed.clone().filter(|_| text.contains(". "));
        by_text.or_else(|| Self::option(text, task)).or(listed).unwrap_or(meaning)
    }

    /// Returns a text that is equal for answers with the same value, name and detail.
    pub fn key(&self) -> String {
        let name = self.name.iter().flat_map(|name| [name, "="]);
        let detail = self.detail.iter().flat_map(|detail| [" ", detail]);
        name.chain([&*self.value]).chain(detail).collect()
    }

    /// Whether the two have one value, and agree in the name and the detail that both give.
    pub fn is_same(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        self.value == other.value
            && agree(&self.name, &other.name)
            && agree(&self.detail, &other.detail)
    }

    /// Returns the `Mercury` of `(B) Mercury`, if the task does not list that option.
    pub fn option_text(&self) -> Option<&str> {
        self.detail.as_deref().filter(|_| matches!(self.kind, Kind::Letter { .. }))
    }

    fn letter(letter: char, is_listed: bool) -> Self {
        Self::new(Kind::Letter { is_listed }, letter.into())
    }

    /// Reads `B`, `Option B`, `(B) Mercury`, `B - Mercury` or `Mercury (B)`.
    fn option(text: &str, task: &Task) -> Option<Self> {
        let named = OPTION_NAMES.iter().find_map(|name| {
            let (start, rest) = text.split_at_checked(name.len())?;
            let is_word =
                !rest.starts_with(char::is_alphabetic) || !name.ends_with(char::is_lowercase);
            (start.to_lowercase() == *name && is_word).then_some(rest.trim_start())
        });
        let (written, rest) = split_option(named.unwrap_or(text), !task.options.is_empty())?;
        let (letter, rest) = (written.to_ascii_uppercase(), undecorated(rest));
        let is_listed = (letter as usize - 'A' as usize) < task.options.len();
        if rest.is_empty() {
            let is_caseless = is_listed
                || text.len() > 1
                || task.asks_for_letter && letter <= LAST_CASELESS_OPTION;
            let keeps_case = !is_caseless || task.is_about_case && !is_listed;
            return Some(Self::letter(if keeps_case { written } else { letter }, is_listed));
        }
        let meaning = Self::plain(rest, task, 0);
        let is_own_text = is_listed && meaning.equals_option(letter as usize - 'A' as usize, task);
        let names_another = Marker::all(rest).next().is_some()
            || ["or ", "and ", ",", "&", "/"].iter().any(|word| rest.starts_with(word))
            || meaning.as_option(task).is_some();
        if !is_own_text && (names_another || !is_listed && letter > LAST_USUAL_OPTION) {
            return None;
        }
        // Any other text after a listed option explains the choice.
        let is_explained =
            is_listed && !task.may_have_parts && matches!(meaning.kind, Kind::Words { .. });
        let detail = (!is_own_text && !is_explained).then(|| meaning.key());
        Some(Self { detail, ..Self::letter(letter, is_listed) })
    }

    fn equals_option(&self, index: usize, task: &Task) -> bool {
        self.is_same(&Self::plain(&task.options[index], task, 0))
    }

    /// Returns the letter of the one option that has this text.
    fn as_option(&self, task: &Task) -> Option<char> {
        let mut equal = (0..task.options.len()).filter(|index| self.equals_option(*index, task));
        equal.next().filter(|_| equal.next().is_none()).map(|index| char::from(b'A' + index as u8))
    }

    fn plain(text: &str, task: &Task, depth: u32) -> Self {
        let dates = date::readings(text);
        if !dates.is_empty() {
            let value = dates.join(" or ");
            return Self { detail: date::weekday(text), ..Self::new(Kind::Date(dates), value) };
        }
        if let Some(quantity) = Quantity::of(text, task) {
            let (value, detail) = (quantity.value(), quantity.unit.clone());
            return Self { detail, ..Self::new(Kind::Quantity(quantity.into()), value) };
        }
        let composite = || Self::list(text, task, depth).or_else(|| Self::named(text, task, depth));
        if let Some(meaning) = (depth < MAX_DEPTH).then(composite).flatten() {
            return meaning;
        }
        if formula::is_formula(text) {
            return Self::new(Kind::Formula, formula::canonical(text));
        }
        let is_listed = depth == 0 && task.lists(text);
        Self::new(Kind::Words { is_listed }, words::canonical(text, task))
    }

    /// Reads `x = 36`.
    fn named(text: &str, task: &Task, depth: u32) -> Option<Self> {
        let (name, value) = text.split_once(['=', '≈', '∈']).or_else(|| text.split_once(": "))?;
        let (name, value) = (name.trim(), value.trim());
        let is_name = name.starts_with(|c: char| c.is_alphabetic() || c == '(')
            && name.chars().all(|c| c.is_alphanumeric() || "_{}(),'".contains(c));
        if !is_name || value.is_empty() || value.contains('=') {
            return None;
        }
        let meaning = Self::plain(value, task, depth + 1);
        let is_value = matches!(meaning.kind, Kind::Quantity(_) | Kind::Formula | Kind::Date(_));
        is_value.then(|| Self { name: Some(formula::canonical(name)), ..meaning })
    }

    /// Reads a list, a tuple or a set. Order counts, except in a set, among alternatives, and among
    /// values that each have their own name.
    fn list(text: &str, task: &Task, depth: u32) -> Option<Self> {
        let brackets = ['(', '[', '{'];
        let inside =
            text.strip_prefix(brackets).and_then(|rest| rest.strip_suffix([')', ']', '}']));
        let inside = inside.filter(|inside| is_balanced(inside));
        let body = inside.unwrap_or(text).replace(" & ", " and ");
        let is_choice = body.contains(" or ") && !body.contains(" and ");
        let joined = if is_choice { " or " } else { " and " };
        let body = body.replace(&format!(",{joined}"), ",").replace(joined, ",");
        let pieces = split_outside_brackets(&body, &[',']);
        if pieces.len() < 2 {
            return None;
        }
        let item =
            |piece: &&str| Self::plain(undecorated(piece.trim_start_matches(',')), task, depth + 1);
        let items: Vec<_> = pieces.iter().map(item).collect();
        let mut keys: Vec<_> = items.iter().map(Self::key).collect();
        let are_named = items.iter().all(|item| item.name.is_some());
        let (open, close) = inside.map_or(("", ""), |_| (&text[..1], &text[text.len() - 1..]));
        if open == "{" || is_choice || are_named {
            keys.sort_unstable();
        }
        let has_words = items.iter().any(|item| matches!(item.kind, Kind::Words { .. }));
        let kind = if has_words { Kind::Words { is_listed: false } } else { Kind::Formula };
        // The comma is spaced, so that the list `3, 5` has another value than the number `3,5`.
        Some(Self::new(
            kind,
            [open, &keys.join(if is_choice { " or " } else { ", " }), close].concat(),
        ))
    }
}

/// Returns an option's letter as it is written, and the text beside it.
fn split_option(text: &str, has_options: bool) -> Option<(char, &str)> {
    let alone = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_alphabetic);
    if let Some(letter) = alone(text) {
        return Some((letter, ""));
    }
    if let Some(Marker { letter, rest, .. }) = Marker::leading(text) {
        // `(a)(b)` is a product.
        return (!rest.starts_with(['(', '^', '+', '-', '/']))
            .then(|| (letter, rest.trim_start_matches([':', '.'])));
    }
    let (first, rest) = text.split_once(' ')?;
    let bracketed = || rest.strip_prefix('(')?.strip_suffix(')');
    let dashed = rest.strip_prefix(['-', '—']).filter(|rest| has_options && rest.starts_with(' '));
    if let Some(found) =
        alone(undecorated(first)).filter(char::is_ascii_uppercase).zip(dashed.or_else(bracketed))
    {
        return Some(found);
    }
    let (before, last) = text.strip_suffix(')')?.rsplit_once(" (")?;
    alone(last).filter(|_| has_options).zip(Some(before))
}

/// Whether no bracket closes before it opens, as one does inside `(a)(b)`.
fn is_balanced(text: &str) -> bool {
    let step = |depth: i32, letter| {
        Some(depth + i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter)))
            .filter(|depth| *depth >= 0)
    };
    text.chars().try_fold(0, step) == Some(0)
}
