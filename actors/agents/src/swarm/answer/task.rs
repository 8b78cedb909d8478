//! What a task says about how its answers are to be compared.

use super::{extent::undecorated, notation::normalized};

/// Only this much of the end of a task is read, since a question follows its documents.
const MAX_TASK_BYTES: usize = 20_000;
const MAX_OPTION_BYTES: usize = 500;
const VERSION_WORDS: &str = "versi|versã|wersj|верси|版本|バージョン|버전|release|section|chapter";
const AMOUNT_WORDS: &str = "$|€|£|¥|%|\\frac| + | × | * | / |how much|price|cost|decimal|average|probability|calculate|compute";
const PERCENT_WORDS: &str = "percent|pourcent|prozent|porcent|процент|百分";
const CASE_WORDS: &str =
    "uppercase|upper case|lowercase|lower case|capitali|case-sensitive|title case|password";
const LETTER_WORDS: &str = "letter|option|choice|choose";
const YES_OR_NO_OPENINGS: &str = "is |are |was |were |does |do |did |has |have |can |will |should ";
/// Words are compared by this many letters, since their endings change.
const STEM_LETTERS: usize = 5;

#[derive(Default)]
pub(super) struct Task {
    /// The end of the task, in lower case.
    lower: String,
    /// The text of each lettered option, from A on.
    pub options: Vec<String>,
    /// Whether the options have small letters, as the parts of a question have too.
    pub may_have_parts: bool,
    /// Whether `2.20` is an amount, and so not a version.
    pub is_about_amounts: bool,
    pub asks_for_percent: bool,
    pub has_decimal_commas: bool,
    pub is_about_case: bool,
    /// Whether `b` is an option's letter, even if the task lists no options.
    pub asks_for_letter: bool,
    /// Whether `NO` is a reply, and so not a formula.
    pub asks_yes_or_no: bool,
}

impl Task {
    pub fn of(text: &str) -> Self {
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TASK_BYTES))..];
        let lower = text.to_lowercase();
        let has = |words: &str| words.split('|').any(|word| lower.contains(word));
        let decimals = |mark: char| {
            text.match_indices(mark).any(|(at, _)| {
                let digits = text[at + 1..].bytes().take_while(u8::is_ascii_digit).count();
                text[..at].ends_with(|c: char| c.is_ascii_digit())
                    && (1..=2).contains(&digits)
                    && !text[at + 1 + digits..].starts_with([',', ')', ']', '}'])
            })
        };
        let (options, may_have_parts) = options(text);
        Self {
            options,
            may_have_parts,
            is_about_amounts: has(AMOUNT_WORDS) && !has(VERSION_WORDS),
            asks_for_percent: has(PERCENT_WORDS),
            has_decimal_commas: decimals(',') && !decimals('.') && !text.is_ascii(),
            is_about_case: has(CASE_WORDS),
            asks_for_letter: has(LETTER_WORDS),
            asks_yes_or_no: asks_yes_or_no(&lower),
            lower,
        }
    }

    /// Whether the task uses this word, with any ending.
    pub fn mentions(&self, word: &str) -> bool {
        self.lower.contains(&word.to_lowercase().chars().take(STEM_LETTERS).collect::<String>())
    }

    /// Whether the task offers this phrase, in lower case, as an option or a label.
    pub fn offers(&self, phrase: &str) -> bool {
        self.lists(phrase) || self.options.iter().any(|text| text.to_lowercase().contains(phrase))
    }

    /// Whether the task lists this phrase among others, as in `positive, negative or neutral`.
    pub fn lists(&self, phrase: &str) -> bool {
        let (phrase, quotes) = (phrase.to_lowercase(), ['"', '\'', '`', '*']);
        let is_listed = |(at, _): (usize, &str)| {
            let before = self.lower[..at].trim_end_matches(quotes);
            let after = self.lower[at + phrase.len()..].trim_start_matches(quotes);
            let is_whole = !before.ends_with(char::is_alphanumeric)
                && !after.starts_with(char::is_alphanumeric);
            let follows =
                [", ", " or ", "/", "| ", "|", "\n- "].iter().any(|m| before.ends_with(m));
            let precedes = [",", " or ", "/", " |", "|"].iter().any(|mark| after.starts_with(mark));
            let is_last = after.is_empty() || after.starts_with(['.', '?', ':', ')', '\n']);
            is_whole && (precedes || follows && is_last)
        };
        !phrase.is_empty() && self.lower.match_indices(&phrase).any(is_listed)
    }
}

fn asks_yes_or_no(lower: &str) -> bool {
    let is_closed_question = |sentence: &str| {
        let after =
            YES_OR_NO_OPENINGS.split('|').find_map(|verb| sentence.trim_start().strip_prefix(verb));
        after.is_some_and(|after| after.contains('?') && !after.starts_with("you "))
    };
    lower.split(|c: char| !c.is_alphabetic()).any(|word| word == "yes")
        || lower.lines().flat_map(|line| line.split(". ")).any(is_closed_question)
}

/// A letter that introduces an option, such as `(B)`, `B)`, `B.` or `B:`.
pub(super) struct Marker<'a> {
    pub letter: char,
    /// The mark after the letter. The options of one question all have the same.
    style: char,
    pub rest: &'a str,
}

impl<'a> Marker<'a> {
    /// Reads the marker that a text starts with.
    pub fn leading(text: &'a str) -> Option<Self> {
        let text = text.trim_start_matches("**");
        let mut letters = text.strip_prefix(['(', '[', '（']).unwrap_or(text).chars();
        let (letter, style) = (letters.next()?, letters.next()?);
        let rest = letters.as_str().trim_start_matches("**");
        let is_marker = match style {
            ')' | ']' | '）' | '．' | '、' | '：' => true,
            '.' | ':' => rest.starts_with(|c: char| c.is_whitespace() || c > '\u{2e00}'),
            _ => false,
        };
        (letter.is_ascii_alphabetic() && is_marker).then_some(Self { letter, style, rest })
    }

    /// Returns each marker that starts a word, with its place.
    pub fn all(text: &'a str) -> impl Iterator<Item = (usize, Self)> {
        let starts = text.match_indices(char::is_whitespace).map(|(at, space)| at + space.len());
        [0].into_iter().chain(starts).filter_map(|at| Some((at, Self::leading(&text[at..])?)))
    }
}

/// Returns the texts of the options that run from A on in one style, and whether their letters are
/// small. Of several such runs the last is the question's, since examples come before it.
fn options(text: &str) -> (Vec<String>, bool) {
    let mut markers: Vec<_> = Marker::all(text).collect();
    // The second letter in `B. C. difficile` starts the option's text.
    markers.dedup_by(|(at, marker), (_, earlier)| {
        let between = text.get(text.len() - earlier.rest.len()..*at);
        marker.style == '.' && between == Some(" ")
    });
    let mut runs: Vec<Vec<&(usize, Marker<'_>)>> = Vec::new();
    for entry @ (_, marker) in &markers {
        let is_next = |run: &&mut Vec<&(usize, Marker<'_>)>| {
            let first = &run[0].1;
            first.style == marker.style
                && first.letter as usize + run.len() == marker.letter as usize
        };
        if marker.letter.eq_ignore_ascii_case(&'a') {
            runs.retain(|run| run.len() > 1 || run[0].1.style != marker.style);
            runs.push(vec![entry]);
        } else if let Some(run) = runs.iter_mut().rev().find(is_next) {
            run.push(entry);
        }
    }
    let Some(run) = runs.iter().rfind(|run| run.len() > 1) else { return (Vec::new(), false) };
    let option = |(index, (at, marker)): (usize, &&(usize, Marker<'_>))| {
        let start = text.len() - marker.rest.len();
        let end = run.get(index + 1).map_or(text.len(), |(next, _)| start.max(*next));
        let mut line = text[start..end].trim_start().lines().next().unwrap_or_default();
        // After the last option of a sentence, the task goes on.
        if index + 1 == run.len() && !text[run[0].0..*at].contains('\n') {
            line = line.split("? ").flat_map(|part| part.split(". ")).next().unwrap_or(line);
        }
        let line = line.trim_end().trim_end_matches(" or").trim_end_matches([',', ';', '?']);
        normalized(undecorated(&line[..line.floor_char_boundary(MAX_OPTION_BYTES)]))
    };
    (run.iter().enumerate().map(option).collect(), run[0].1.letter == 'a')
}
