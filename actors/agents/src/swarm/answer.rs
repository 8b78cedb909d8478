//! Finds the final answer in a worker's reply.

use ghostswarm_protocol::structured::fields::{canonical, selected};
use serde_json::Value;

use super::{equivalence::key, parsing::list_marker};

/// An answer of more words than this is prose, which is unlikely ever to match another.
const MAX_SHORT_ANSWER_WORDS: usize = 5;
/// The limit of a short answer in letters, for scripts that are written without spaces.
const MAX_SHORT_ANSWER_LETTERS: usize = 20;
const BOXED: &str = "\\boxed{";
const ABBREVIATIONS: [&str; 10] =
    ["St", "Mt", "Mr", "Mrs", "Ms", "Dr", "Prof", "vs", "approx", "U.S"];
const FINAL: &str = "final answer";
/// Words that may stand before a label which gives the answer.
const LEAD_INS: &str =
    "so thus hence therefore then and my our the here is s wait no actually corrected revised";
const MAX_LEAD_IN_BYTES: usize = 200;

/// Returns the short answer in a reply, as a vote reads it, or `None` if the reply gives none.
pub fn final_answer(reply: &str) -> Option<String> {
    Answer::of(reply, false).map(|answer| answer.spelling)
}

/// Whether a vote would count two short answers as the same.
pub fn same_answer(a: &str, b: &str) -> bool {
    key(undecorated(a)) == key(undecorated(b))
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Answer {
    /// The answer as the worker wrote it.
    pub spelling: String,
    /// The normalised answer, which is equal for answers that count as the same.
    pub key: String,
    /// The whole of a structured reply, in canonical form.
    pub json: Option<Value>,
}

impl Answer {
    /// Reads a reply's answer. A reply that ran out of tokens has one only if it had finished a
    /// marked answer.
    pub fn of(reply: &str, truncated: bool) -> Option<Self> {
        let reply = if truncated { complete_lines(reply) } else { reply };
        let lower = reply.to_ascii_lowercase();
        let found = match marked(reply, &lower) {
            Some(found) if truncated && may_be_incomplete(reply, found) => return None,
            Some(found) => found,
            None if truncated => return None,
            None if json_length(reply.trim()) == reply.trim().len() => reply,
            None => stated(reply, &lower).unwrap_or(reply),
        };
        let spelling = undecorated(found);
        (!spelling.is_empty()).then(|| Self {
            spelling: spelling.to_owned(),
            key: key(spelling),
            json: None,
        })
    }

    /// Reads the fields `vote_on` of a structured reply as its answer. They are compared exactly.
    pub fn of_json(reply: &str, vote_on: &[String]) -> Option<Self> {
        let json = canonical(&serde_json::from_str(reply).ok()?);
        let compared = selected(&json, vote_on);
        let key = compared.to_string();
        let spelling = compared.as_str().filter(|text| !text.is_empty()).unwrap_or(&key).to_owned();
        Some(Self { spelling, key, json: Some(json) })
    }

    /// Reads a reply's answer only if the reply marks it as final.
    pub fn marked(reply: &str, truncated: bool) -> Option<Self> {
        marked(reply, &reply.to_ascii_lowercase()).and_then(|_| Self::of(reply, truncated))
    }

    pub fn form(&self) -> Form {
        if self.json.is_some() {
            return Form::Exact;
        }
        let words = self.spelling.split(|letter: char| !letter.is_alphabetic() && letter != '\\');
        let is_word = |word: &&str| !word.contains('\\') && word.len() > 2;
        let words = words.filter(is_word).count();
        let unspaced = self.spelling.chars().filter(|c| *c >= '\u{0e00}' && c.is_alphabetic());
        let is_long = self.spelling.split_whitespace().nth(MAX_SHORT_ANSWER_WORDS).is_some();
        match words {
            0 => Form::Exact,
            _ if self.key.starts_with(['{', '[']) => Form::Phrase,
            _ if unspaced.count() > MAX_SHORT_ANSWER_LETTERS => Form::Prose,
            2.. if is_long => Form::Prose,
            _ => Form::Phrase,
        }
    }
}

/// The form of an answer, which says how likely two answers that mean the same are to match as
/// text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// A number, a letter, a formula or the fields of a structured reply.
    Exact,
    /// A few words, or JSON.
    Phrase,
    Prose,
}

/// Removes a last line that may have been cut in mid-answer, as when `123` is cut to `Final answer:
/// 12`.
fn complete_lines(reply: &str) -> &str {
    let last_line = reply.rfind('\n').map_or(0, |at| at + 1);
    if boxed(&reply[last_line..]).is_some() { reply } else { &reply[..last_line] }
}

/// Whether a truncated reply may have cut the answer short, because the answer is not on its
/// label's line and is the last thing that was written.
fn may_be_incomplete(reply: &str, found: &str) -> bool {
    let (reply, found) = (reply.trim_end(), found.trim_end());
    let is_closed =
        json_length(found) > 0 || ["```", "$$", "\\]"].iter().any(|end| found.ends_with(end));
    let last_line = reply.rsplit('\n').next().unwrap_or(reply).to_ascii_lowercase();
    reply.ends_with(found)
        && !is_closed
        && (introduces(found) || !last_line.contains(FINAL) && !last_line.contains(BOXED))
}

/// Whether a reply ends in an answer in the way that prose does. Code may hold the same words by
/// chance.
pub(super) fn ends_in_answer(reply: &str) -> bool {
    let last = reply.trim_end().lines().next_back().unwrap_or_default();
    let lower = last.to_ascii_lowercase();
    let is_prose = last.starts_with(|c: char| c.is_uppercase() || "\\$*".contains(c));
    labels(reply, &reply.to_ascii_lowercase()).any(|(at, _)| is_announced(reply, at))
        || is_prose && (boxed(reply).is_some() || stated(last, &lower).is_some())
}

/// Returns each `Final answer` label, last first, with where it starts and the text after its colon
/// or its heading.
fn labels<'a>(reply: &'a str, lower: &str) -> impl Iterator<Item = (usize, &'a str)> {
    lower.rmatch_indices(FINAL).filter_map(move |(at, _)| {
        let rest = &reply[at + FINAL.len()..];
        let is_heading = || {
            rest.trim_start_matches(['*', '_', ' ', '\r']).starts_with('\n')
                && !line_before(reply, at).contains(char::is_alphabetic)
        };
        let rest = after_colon(rest).or(is_heading().then_some(rest))?;
        (!rest.trim_start().is_empty()).then_some((at, rest))
    })
}

/// Whether the label at `at` opens a line or a sentence, and so is not merely mentioned.
fn is_announced(reply: &str, at: usize) -> bool {
    let lead_in = line_before(reply, at).rsplit(['.', '!', '?']).next().unwrap_or_default();
    lead_in.split(|c: char| !c.is_alphabetic()).all(|word| {
        word.is_empty() || LEAD_INS.split(' ').any(|each| each.eq_ignore_ascii_case(word))
    })
}

/// Returns the line up to `at`, or only the last `MAX_LEAD_IN_BYTES` of a long line.
fn line_before(text: &str, at: usize) -> &str {
    let near = &text[text.ceil_char_boundary(at.saturating_sub(MAX_LEAD_IN_BYTES))..at];
    near.rsplit('\n').next().unwrap_or(near)
}

/// Returns the answer in the last `\boxed{…}` or `Final answer: …`.
fn marked<'a>(reply: &'a str, lower: &str) -> Option<&'a str> {
    let announced = labels(reply, lower).find(|(at, _)| is_announced(reply, *at));
    let Some((at, rest)) = announced.or_else(|| labels(reply, lower).next()) else {
        let is_blank = lower.trim_end().ends_with("final answer:");
        return boxed(reply).map(|(_, inside)| inside).or(is_blank.then_some(""));
    };
    let block = first_block(rest);
    let lists_boxes = block.contains('\n') && block.matches(BOXED).count() > 1;
    match boxed(reply) {
        Some((box_at, inside)) if box_at > at && !lists_boxes => Some(inside),
        _ => Some(without_closing_mark(block, reply, at, rest)),
    }
}

/// Removes from an answer the end of a quote or emphasis that opened before the label at `at`.
fn without_closing_mark<'a>(answer: &'a str, reply: &str, at: usize, rest: &str) -> &'a str {
    let is_open = |text: &str, mark: &str| text.matches(mark).count() % 2 == 1;
    let label = [line_before(reply, at), &reply[at..reply.len() - rest.len()]].concat();
    let ends = ["**", "__", "*", "_", "\"", "`"].into_iter().find_map(|mark| {
        let is_still_open = is_open(&label, mark) && !rest.starts_with(mark);
        let inside = answer.trim_end().trim_end_matches('.').strip_suffix(mark)?;
        (is_still_open && is_open(answer, mark)).then_some(inside)
    });
    ends.unwrap_or(answer)
}

/// Returns the answer in the last `Answer: …` or `The answer is …`.
fn stated<'a>(reply: &'a str, lower: &str) -> Option<&'a str> {
    lower.rmatch_indices("answer").find_map(|(at, word)| {
        let (before, rest) = (&lower[..at], &reply[at + word.len()..]);
        let is = lower[at + word.len()..]
            .strip_prefix(" is")
            .filter(|rest| rest.starts_with([' ', ':', '\n']));
        let introduced = ["the ", "final ", "correct "].iter().any(|word| before.ends_with(word));
        let rest = match is {
            Some(_) if introduced => after_colon(&rest[3..]).unwrap_or(&rest[3..]),
            _ => after_colon(rest)?,
        };
        Some(without_closing_mark(first_sentence(first_block(rest)), reply, at, rest))
    })
}

/// Returns a block's first sentence, or the whole block if it is a list or has several lines.
fn first_sentence(block: &str) -> &str {
    // "1. Paris" is an item, and "42. I checked it." is not.
    let is_item = list_marker(block).is_some_and(|(_, item)| {
        item.split_whitespace().nth(2).is_none() || !item.trim_end().ends_with(['.', '!'])
    });
    if is_item || block.contains('\n') || block.starts_with("1. ") && block.contains(" 2. ") {
        return block;
    }
    let ends_sentence = |at: &usize| {
        let word = block[..*at].rsplit(' ').next().unwrap_or_default();
        let next = &block[at + 2..];
        // An initial, as in "John F. Kennedy", follows another word.
        let is_initial = word.len() == 1 && *at > 1 && word.starts_with(char::is_uppercase);
        // The sentence continues after the dot in "No. 5" and "Acme Inc. of Ohio".
        let continues = word.len() != 1
            && !word.ends_with(char::is_numeric)
            && next.starts_with(|c: char| c.is_numeric() || c.is_lowercase());
        !is_initial && !continues && !ABBREVIATIONS.contains(&word)
    };
    block.match_indices(". ").map(|(at, _)| at).find(ends_sentence).map_or(block, |at| &block[..at])
}

fn after_colon(text: &str) -> Option<&str> {
    text.trim_start_matches(['*', '_', ' ']).strip_prefix([':', '：'])
}

/// Returns the answer that follows a label: the rest of its line, or a whole code block, formula,
/// JSON value, list or paragraph.
fn first_block(text: &str) -> &str {
    let spaced = ["**", "__", "*", "_"]
        .iter()
        .find_map(|mark| text.strip_prefix(mark))
        .filter(|rest| rest.starts_with(char::is_whitespace))
        .unwrap_or(text);
    let text = spaced.trim_start();
    for (open, close) in [("```", "```"), ("$$", "$$"), ("\\[", "\\]")] {
        if let Some(end) = text.strip_prefix(open).and_then(|rest| rest.find(close)) {
            return &text[..open.len() + end + close.len()];
        }
    }
    let json_end = json_length(text);
    let (line, rest) =
        text.split_at(text[json_end..].find('\n').map_or(text.len(), |at| json_end + at));
    let next = rest.lines().nth(1).unwrap_or_default();
    let both = |test: fn(&str) -> bool| test(line) && test(next);
    let continues = spaced[..spaced.len() - text.len()].contains('\n')
        || introduces(line)
        || both(|line| list_marker(line).is_some())
        || both(|line| line.split_once('=').is_some_and(|(name, _)| !name.trim().contains(' ')));
    if continues && json_end == 0 { paragraph(text) } else { line }
}

fn introduces(line: &str) -> bool {
    line.trim_end().trim_end_matches(['*', '_']).ends_with([':', '：'])
}

/// Returns the text up to a blank line. A blank line does not end it if it only separates list
/// items, lines of code or the stanzas of a poem, or if it follows a colon or a title.
fn paragraph(text: &str) -> &str {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let is_blank = |line: &str| line.trim().is_empty();
    let (mut at, mut end, mut last, mut is_list, mut in_code) = (0, 0, "", false, false);
    for (index, line) in lines.iter().enumerate() {
        at += line.len();
        if is_blank(line) {
            continue;
        }
        let is_item = list_marker(line.trim()).is_some();
        let is_stanza = !is_item
            && last.contains(char::is_alphabetic)
            && lines.get(index + 1).is_some_and(|next| !is_blank(next));
        let belongs = in_code
            || is_stanza
            || (is_item && is_list)
            || introduces(last)
            || last.starts_with('#')
            || line.starts_with([' ', '\t']);
        if index > 0 && is_blank(lines[index - 1]) && !belongs {
            break;
        }
        in_code ^= line.trim_start().starts_with("```");
        (end, last, is_list) = (at, line, is_list || is_item);
    }
    text[..end].trim_end()
}

/// Returns the length in bytes of the JSON object or list that `text` starts with, or 0.
fn json_length(text: &str) -> usize {
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    if text.starts_with(['{', '[']) && matches!(json.next(), Some(Ok(_))) {
        json.byte_offset()
    } else {
        0
    }
}

/// Returns where the last closed `\boxed{…}` starts, and its content.
fn boxed(text: &str) -> Option<(usize, &str)> {
    let mut end = text.len();
    text.rmatch_indices(BOXED).find_map(|(at, _)| {
        // An earlier box cannot close after a later one that never does.
        let inside = &text[at + BOXED.len()..std::mem::replace(&mut end, at)];
        let mut depth = 1;
        let close = inside.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        })?;
        Some((at, &inside[..close]))
    })
}

/// Removes the emphasis, quotes and full stop around an answer. Text in backticks stays unchanged.
fn undecorated(mut text: &str) -> &str {
    const WRAPPERS: [(&str, &str); 14] = [
        ("**", "**"),
        ("__", "__"),
        ("*", "*"),
        ("$$", "$$"),
        ("$", "$"),
        ("\\(", "\\)"),
        ("\\[", "\\]"),
        ("\"", "\""),
        ("'", "'"),
        ("“", "”"),
        ("‘", "’"),
        ("«", "»"),
        ("_", "_"),
        ("\\text{", "}"),
    ];
    for _ in 0..WRAPPERS.len() {
        text = text.trim().trim_end_matches('。');
        // A dot that stands alone is a path, as in `cd .`.
        text =
            text.strip_suffix('.').filter(|rest| !rest.ends_with(['.', ' ', '/'])).unwrap_or(text);
        let inside = |(open, close): &(&str, &str)| {
            text.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.contains(close))
        };
        if let Some(code) = inside(&("`", "`")) {
            return code.trim();
        }
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        if inside(&("__", "__")).is_some_and(is_name) {
            break;
        }
        text = WRAPPERS.iter().find_map(inside).unwrap_or(text);
    }
    text.trim()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spelling(reply: &str, truncated: bool) -> Option<String> {
        Answer::of(reply, truncated).map(|answer| answer.spelling)
    }

    #[test]
    fn the_last_marked_answer_wins_then_a_stated_one_then_the_whole_reply() {
        for (reply, answer) in [
            ("Final answer: 3\nNo, wait.\nFinal answer: 4\nThanks!", "4"),
            ("Final answer: 3, or rather \\boxed{\\frac{1}{2}}", "\\frac{1}{2}"),
            ("\\boxed{3}\n**Final Answer:** **Paris**.", "Paris"),
            ("**Final answer: Paris**", "Paris"),
            ("FINAL ANSWER:\n\n$x^2$", "x^2"),
            ("Final answer: {\n  \"a\": 1\n}\nDone.", "{\n  \"a\": 1\n}"),
            ("Final answer: 7\nThe answer is 8.", "7"),
            ("Answer: 1\nSo the answer is Lyon. It lies on the Rhône.", "Lyon"),
            ("The answer is St. Louis", "St. Louis"),
            ("The answer is 42. I checked it.", "42"),
            ("The answer is B. It fits.", "B"),
            ("The answer is John F. Kennedy. He won.", "John F. Kennedy"),
            (r#"{"why": "the answer is 4"}"#, r#"{"why": "the answer is 4"}"#),
            ("*Final answer:* __Paris__", "Paris"),
            ("\"Final answer: Paris\"", "Paris"),
            ("Final answer: Paris\nThat is my final answer:", "Paris"),
            ("So.\n### Final Answer\n42", "42"),
            ("So.\n**Final Answer**\n42", "42"),
            ("Final answer: 42\n\nNote on the final answer: it is even.", "42"),
            ("Final answer: 3\nThat is wrong. So my final answer: 4", "4"),
            ("Final answer: `__init__`", "__init__"),
            ("**The answer is 42**. I checked it.", "42"),
            ("My answer isn't ready", "My answer isn't ready"),
            ("  Paris.\n", "Paris"),
        ] {
            assert_eq!(spelling(reply, false).as_deref(), Some(answer), "{reply:?}");
        }
    }

    #[test]
    fn an_answer_is_never_cut_short() {
        for answer in [
            "\n1. Paris\n\n2. Rome",
            " 1. Paris\n2. Rome",
            " The primes are:\n\n2, 3, 5",
            "\nx = 1\ny = 2",
            " x = 1\ny = 2",
            "\nThe Sea\n\nIt is wide\nand deep\n\nIt is cold\nand old",
            "\n- \\boxed{1}\n- \\boxed{2}",
            " __init__",
            " char **",
            " cd .",
            " 1. Paris",
            " No. 5",
            " Acme Inc. of Ohio",
        ] {
            for label in ["Final answer:", "**Final answer:**", "Answer:"] {
                let reply = format!("So.\n{label}{answer}\n\nThanks!");
                if label != "Answer:" || !answer.contains(BOXED) {
                    assert_eq!(
                        spelling(&reply, false).as_deref(),
                        Some(answer.trim()),
                        "{reply:?}"
                    );
                }
            }
        }
        assert_eq!(spelling("Final answer:\n1. Paris\n2. Ro", true), None);
    }

    #[test]
    fn empty_and_unfinished_answers_do_not_vote() {
        for reply in ["", " \n", "Thinking.\nFinal answer: ", "\\boxed{}"] {
            assert_eq!(spelling(reply, false), None, "{reply:?}");
        }
        for reply in ["The answer is 4, unless\nwe", "So.\nFinal answer: 12", "\\boxed{12"] {
            assert_eq!(spelling(reply, true), None, "{reply:?}");
        }
        for reply in ["Final answer: 12\nTo see why", "\\boxed{12}, since"] {
            assert_eq!(spelling(reply, true).as_deref(), Some("12"), "{reply:?}");
        }
    }

    #[test]
    fn a_long_formula_is_not_prose_and_a_sentence_without_spaces_is() {
        for (reply, form) in [
            ("x^3 + 3 x^2 - \\frac{1}{2} x + \\sqrt{2}", Form::Exact),
            ("New York", Form::Phrase),
            ("The sea is wide and very deep", Form::Prose),
            ("海很宽也很深而且我们今天都想去那里看一看日落的样子", Form::Prose),
        ] {
            assert_eq!(Answer::of(reply, false).unwrap().form(), form, "{reply}");
        }
    }

    proptest! {
        #[test]
        fn an_answer_is_always_part_of_its_reply(reply in r#"(Final answer|the answer is|\\boxed\{|[:：{}*$`"é.\n 1İ]|```){0,14}"#, truncated: bool) {
            prop_assert!(spelling(&reply, truncated).is_none_or(|answer| reply.contains(&answer)));
        }
    }
}
