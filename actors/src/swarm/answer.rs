//! Finding the final answer in a worker's reply.

use super::equivalence::key;

/// An answer of more words than this is prose, which is unlikely ever to match another.
const MOST_WORDS_OF_A_SHORT_ANSWER: usize = 5;
/// The same in letters, for scripts that are written without spaces.
const MOST_LETTERS_OF_A_SHORT_ANSWER: usize = 20;
const BOXED: &str = "\\boxed{";
const ABBREVIATIONS: [&str; 10] =
    ["St", "Mt", "Mr", "Mrs", "Ms", "Dr", "Prof", "vs", "approx", "U.S"];
const FINAL: &str = "final answer";

/// The short answer in a reply, as a vote reads it. `None` if the reply gives none.
pub fn final_answer(reply: &str) -> Option<String> {
    Answer::of(reply, false).map(|answer| answer.spelling)
}

/// Whether two short answers would vote together.
pub fn same_answer(a: &str, b: &str) -> bool {
    key(bare(a)) == key(bare(b))
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Answer {
    /// As the worker wrote it.
    pub spelling: String,
    /// Equal for answers that vote together.
    pub key: String,
}

impl Answer {
    /// A reply that ran out of tokens counts only if it had finished a marked answer.
    pub fn of(reply: &str, truncated: bool) -> Option<Self> {
        let reply = if truncated { whole_part(reply) } else { reply };
        let lower = reply.to_ascii_lowercase();
        let found = match marked(reply, &lower) {
            Some(found) => found,
            None if truncated => return None,
            None if json_length(reply.trim()) == reply.trim().len() => reply,
            None => stated(reply, &lower).unwrap_or(reply),
        };
        let spelling = bare(found);
        (!spelling.is_empty()).then(|| Self { spelling: spelling.to_owned(), key: key(spelling) })
    }

    /// Only an answer that the reply marks as final.
    pub fn marked(reply: &str, truncated: bool) -> Option<Self> {
        marked(reply, &reply.to_ascii_lowercase()).and_then(|_| Self::of(reply, truncated))
    }

    pub fn form(&self) -> Form {
        let words = self.spelling.split(|letter: char| !letter.is_alphabetic() && letter != '\\');
        let is_word = |word: &&str| !word.contains('\\') && word.len() > 2;
        let words = words.filter(is_word).count();
        let unspaced = self.spelling.chars().filter(|c| *c >= '\u{0e00}' && c.is_alphabetic());
        let is_long = self.spelling.split_whitespace().nth(MOST_WORDS_OF_A_SHORT_ANSWER).is_some();
        match words {
            0 => Form::Exact,
            _ if self.key.starts_with(['{', '[']) => Form::Phrase,
            _ if unspaced.count() > MOST_LETTERS_OF_A_SHORT_ANSWER => Form::Prose,
            2.. if is_long => Form::Prose,
            _ => Form::Phrase,
        }
    }
}

/// How likely two answers that mean the same are to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// A number, a letter or a formula.
    Exact,
    /// A few words, or JSON.
    Phrase,
    Prose,
}

/// Without a last line that may have been cut in mid-answer, as `Final answer: 12` of `123`.
fn whole_part(reply: &str) -> &str {
    let last_line = reply.rfind('\n').map_or(0, |at| at + 1);
    if boxed(&reply[last_line..]).is_some() { reply } else { &reply[..last_line] }
}

/// The last `\boxed{…}` or `Final answer: …`.
fn marked<'a>(reply: &'a str, lower: &str) -> Option<&'a str> {
    let labelled = lower.rmatch_indices(FINAL).find_map(|(at, _)| {
        Some((
            at,
            after_colon(&reply[at + FINAL.len()..]).filter(|rest| !rest.trim_start().is_empty())?,
        ))
    });
    match (boxed(reply), labelled) {
        (Some((box_at, inside)), Some((label_at, _))) if box_at > label_at => Some(inside),
        (_, Some((at, rest))) => {
            // The quote or emphasis that opened before the label may close after the answer.
            let (block, opener) = (first_block(rest).trim_end(), reply[..at].chars().next_back());
            Some(
                opener
                    .filter(|mark| "\"`*_".contains(*mark) && block.matches(*mark).count() == 1)
                    .and_then(|mark| block.trim_end_matches('.').strip_suffix(mark))
                    .unwrap_or(block),
            )
        }
        (None, None) if lower.trim_end().ends_with("final answer:") => Some(""),
        (boxed, None) => boxed.map(|(_, inside)| inside),
    }
}

/// The last `Answer: …` or `The answer is …`.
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
        let block = first_block(rest);
        let ends_sentence = |at: &usize| {
            let word = block[..*at].rsplit(' ').next().unwrap_or_default();
            // An initial, as in "John F. Kennedy", follows another word.
            let is_initial = word.len() == 1 && *at > 1 && word.starts_with(char::is_uppercase);
            !is_initial && !ABBREVIATIONS.contains(&word)
        };
        Some(
            block
                .match_indices(". ")
                .map(|(at, _)| at)
                .find(ends_sentence)
                .map_or(block, |at| &block[..at]),
        )
    })
}

fn after_colon(text: &str) -> Option<&str> {
    text.trim_start_matches(['*', '_', ' ']).strip_prefix([':', '：'])
}

/// The first line with something on it, or all of a code block, formula or JSON that starts there.
fn first_block(text: &str) -> &str {
    let text = ["**", "__", "*", "_"]
        .iter()
        .find_map(|mark| text.strip_prefix(mark))
        .filter(|rest| rest.starts_with(char::is_whitespace))
        .unwrap_or(text)
        .trim_start();
    for (open, close) in [("```", "```"), ("$$", "$$"), ("\\[", "\\]")] {
        if let Some(end) = text.strip_prefix(open).and_then(|rest| rest.find(close)) {
            return &text[..open.len() + end + close.len()];
        }
    }
    let json_end = json_length(text);
    &text[..text[json_end..].find('\n').map_or(text.len(), |at| json_end + at)]
}

/// The bytes of the JSON object or list that `text` starts with, or 0.
fn json_length(text: &str) -> usize {
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    if text.starts_with(['{', '[']) && matches!(json.next(), Some(Ok(_))) {
        json.byte_offset()
    } else {
        0
    }
}

/// The last box that is closed, and where it starts.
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

/// Without the emphasis, quotes and full stop around it.
fn bare(mut text: &str) -> &str {
    const WRAPPERS: [(&str, &str); 10] = [
        ("**", "**"),
        ("__", "__"),
        ("*", "*"),
        ("$$", "$$"),
        ("$", "$"),
        ("\\(", "\\)"),
        ("\\[", "\\]"),
        ("\"", "\""),
        ("`", "`"),
        ("\\text{", "}"),
    ];
    for _ in 0..WRAPPERS.len() {
        text = text.trim().trim_end_matches('。');
        text = text.strip_suffix('.').filter(|rest| !rest.ends_with('.')).unwrap_or(text);
        let unwrapped = WRAPPERS.iter().find_map(|(open, close)| {
            text.strip_prefix(open)?.strip_suffix(close).filter(|inside| !inside.contains(close))
        });
        // The second half of bold that began before the label.
        text = unwrapped
            .or_else(|| text.strip_suffix("**").filter(|rest| !rest.contains("**")))
            .unwrap_or(text);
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
            ("My answer isn't ready", "My answer isn't ready"),
            ("  Paris.\n", "Paris"),
        ] {
            assert_eq!(spelling(reply, false).as_deref(), Some(answer), "{reply:?}");
        }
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
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_answer_is_always_part_of_its_reply(reply in r#"(Final answer|the answer is|\\boxed\{|[:：{}*$`"é.\n 1İ]|```){0,14}"#, truncated: bool) {
            prop_assert!(spelling(&reply, truncated).is_none_or(|answer| reply.contains(&answer)));
        }
    }
}
