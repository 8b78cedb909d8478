//! Turns a worker's reply into the text that the user reads, by removing the `Final answer:` line
//! that the worker was asked to add.

use ghostswarm_memory::without_recall;
use ghostswarm_protocol::{Prompt, Role};

use super::answer::points_to_reply;

const LABEL: &str = "final answer";
const CANNOT_TELL: &str = "[cannot tell]";
/// Only this many labels are removed, so that the work is linear in the reply's length.
const MAX_LABELS: usize = 8;
const MIN_STEM_BYTES: usize = 4;

/// Whether the task's replies must stay as they are, because they are JSON or because the user
/// speaks of a final answer. Many clients' system prompts use those words in passing, so a system
/// message counts only if it shows the label with its colon.
pub(super) fn keeps_label(task: &Prompt) -> bool {
    let mut given = task.messages.iter().filter(|it| matches!(it.role, Role::System | Role::User));
    task.sampling.structured()
        || given.any(|message| {
            let text = without_recall(&message.content.text()).to_ascii_lowercase();
            text.split(LABEL).skip(1).any(|after| {
                message.role == Role::User || after.trim_start_matches(['*', '_']).starts_with(':')
            })
        })
}

/// Removes the label from a reply. The answer behind it stays, unless the reply already states it.
pub(super) fn for_reader(reply: &str) -> String {
    let lower = reply.to_ascii_lowercase();
    let labels = lower.rmatch_indices(LABEL).take(MAX_LABELS);
    labels.fold(reply.to_owned(), |text, (at, _)| without_label(&text, at).unwrap_or(text))
}

/// Returns how many bytes at the start of an unfinished reply [`for_reader`] will leave unchanged,
/// and whether a whole label follows them.
pub(super) fn settled_length(unfinished: &str) -> (usize, bool) {
    let lower = unfinished.to_ascii_lowercase();
    let label = lower.find(LABEL);
    let begun = || (1..LABEL.len()).rev().find(|length| lower.ends_with(&LABEL[..*length]));
    let end = label.unwrap_or_else(|| lower.len() - begun().unwrap_or_default());
    let settled = unfinished[..end].trim_end_matches(|c: char| is_markup(c) || c.is_whitespace());
    (settled.len(), label.is_some())
}

fn is_markup(character: char) -> bool {
    matches!(character, '*' | '_' | '#' | '>' | ' ')
}

/// Returns `None` if the words at `at` are no label, as in code or in a quotation.
fn without_label(text: &str, at: usize) -> Option<String> {
    let (before, after) = (text.get(..at)?, text.get(at + LABEL.len()..)?);
    let lead_in = before.trim_end_matches(is_markup);
    let opens_line = lead_in.is_empty() || lead_in.ends_with('\n');
    let after_label = after.trim_start_matches(['*', '_', ' ', '\r']);
    let is_heading = opens_line && after_label.starts_with('\n');
    let rest = after_label.strip_prefix([':', '：']).or(is_heading.then_some(after_label))?;
    if before.matches("```").count() % 2 == 1 {
        return None;
    }
    if !opens_line && !lead_in.ends_with(['.', '!', '?', '。']) {
        // "So my final answer: 4" is the end of a sentence, and stays one.
        let follows_word = before.ends_with(' ') && lead_in.ends_with(char::is_alphabetic);
        return follows_word.then(|| [before, &text[at + "final ".len()..]].concat());
    }

    // Emphasis that opens before the label closes before its colon, after it, or after the answer.
    let opened = before[lead_in.len()..].trim_matches(['#', '>', ' ']);
    let is_open = !after.starts_with(opened) && !rest.starts_with(opened);
    let rest = rest.strip_prefix(opened).filter(|_| !after.starts_with(opened)).unwrap_or(rest);
    let rest = rest.trim();
    let (answer, more) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
    let answer = answer.trim_end();
    let answer = answer.strip_suffix(opened).filter(|_| is_open).unwrap_or(answer);

    let body = lead_in.trim_end();
    let abstains = answer.trim_end_matches('.').eq_ignore_ascii_case(CANNOT_TELL);
    let kept = match body {
        "" if abstains => "I cannot tell.".to_owned(),
        "" => [answer, more].concat(),
        _ if abstains || points_to_reply(answer) => more.trim().to_owned(),
        _ if more.is_empty() && states(body, answer) => String::new(),
        _ => [answer, more].concat(),
    };
    let gap = if body.is_empty() || kept.is_empty() { "" } else { "\n\n" };
    Some([body, gap, &kept].concat()).filter(|text| !text.is_empty())
}

/// Whether `body` holds the answer as a whole word or number.
fn states(body: &str, answer: &str) -> bool {
    let answer = answer.trim_end_matches(['.', '。']).trim_matches(['*', '`']);
    // Reasoning names every option's letter, so a letter counts only in the last line.
    let (body, answer) = match answer.len() {
        1 if answer.starts_with(char::is_alphabetic) => {
            (body.lines().next_back().unwrap_or_default().to_owned(), answer.to_owned())
        }
        _ => (body.to_lowercase(), answer.to_lowercase()),
    };
    fn continues(mut beyond: impl Iterator<Item = char>) -> bool {
        match beyond.next() {
            Some('.' | ',' | '/') => beyond.next().is_some_and(|next| next.is_ascii_digit()),
            next => next.is_some_and(|next| next.is_ascii_alphanumeric() || next == '-'),
        }
    }
    // A word may be inflected, as "rent" is in "renting".
    let is_word = answer.len() >= MIN_STEM_BYTES && answer.chars().all(char::is_alphabetic);
    body.match_indices(&answer).any(|(at, _)| {
        !continues(body[..at].chars().rev())
            && (is_word || !continues(body[at + answer.len()..].chars()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_system_prompt_keeps_the_label_only_by_showing_it() {
        let keeps = |role, text| {
            keeps_label(&Prompt::of(vec![ghostswarm_protocol::Message::new(role, text)]))
        };
        assert!(!keeps(Role::System, "Keep your final answer short."));
        assert!(keeps(Role::System, "End with **Final Answer**: and the result."));
        assert!(keeps(Role::User, "Mark your final answer."));
    }

    #[test]
    fn the_label_goes_and_the_answer_is_never_lost() {
        for (reply, text) in [
            ("17 * 23 is **391**.\n\nFinal answer: 391", "17 * 23 is **391**."),
            ("Let me see.\nFinal answer: 42", "Let me see.\n\n42"),
            ("Final answer: 42", "42"),
            ("Renting is safer.\nFinal answer: Rent", "Renting is safer."),
            ("I know nothing.\nFinal answer: No", "I know nothing.\n\nNo"),
            ("It is Paris. **Final answer:** Paris.", "It is Paris."),
            ("Hm.\n**Final answer: Paris**", "Hm.\n\nParis"),
            ("Hm.\n**Final Answer**: **Paris**", "Hm.\n\n**Paris**"),
            ("Hm.\n### Final Answer\n1. Paris\n2. Rome", "Hm.\n\n1. Paris\n2. Rome"),
            ("Not 4.5, -4 or 14.\nFinal answer: 4", "Not 4.5, -4 or 14.\n\n4"),
            ("A fails, and B too.\nSo:\nFinal answer: A", "A fails, and B too.\nSo:\n\nA"),
            ("Dear Jo,\nThanks!\n\nFinal answer: see the note above", "Dear Jo,\nThanks!"),
            ("No file is here.\nFinal answer: [cannot tell]", "No file is here."),
            ("Final answer: 3\nNo, it is 4.\nFinal answer: 4", "3\nNo, it is 4."),
            ("So my final answer: 4", "So my answer: 4"),
        ] {
            assert_eq!(for_reader(reply), text, "{reply:?}");
        }
        for reply in ["```\nFinal answer: 1\n```", "print(\"Final answer:\", x)", "A final answer."]
        {
            assert_eq!(for_reader(reply), reply);
        }
    }

    proptest! {
        #[test]
        fn what_is_settled_stays_whatever_follows(
            reply in r"(Final answer|fin|[:*#é.\n 1a]|```){0,14}",
            cut in 0..80usize,
        ) {
            let start = &reply[..reply.floor_char_boundary(cut)];
            prop_assert!(for_reader(&reply).starts_with(&start[..settled_length(start).0]));
        }
    }
}
