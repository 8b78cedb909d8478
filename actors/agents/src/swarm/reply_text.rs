//! Turns a worker's reply into the text that the user reads, by removing the `Final answer:` line
//! that the worker was asked to add, in whichever language it wrote that line.

use std::{cmp::Reverse, ops::Range};

use ghostswarm_memory::without_recall;
use ghostswarm_protocol::{Prompt, Role};

use super::answer::{final_labels, lower_in_place, points_to_reply};

const ENGLISH_LABEL: &str = "final answer";
const CANNOT_TELL: &str = "[cannot tell]";
const SEE_ABOVE: &str = "[see above]";
/// More words than these before a mark are part of the reply.
const MAX_LABEL_WORDS: usize = 5;
/// What models put before a label on its line.
const MARKUP: &str = "*_#> ✅✔👉🎯📌➡\u{fe0f}";
/// What may stand between a label and its colon.
const BEFORE_COLON: [char; 6] = ['*', '_', ' ', '\r', '\u{a0}', '\u{202f}'];
/// Only this many labels are removed, so that the work is linear in the reply's length.
const MAX_LABELS: usize = 8;
const MIN_STEM_BYTES: usize = 4;

/// Whether the task's replies must stay as they are, because they are JSON or because the user
/// speaks of a final answer. System prompts and earlier turns use those words in passing, so they
/// count only if they show the label with its colon.
pub(super) fn keeps_label(task: &Prompt) -> bool {
    let question = task.messages.iter().rposition(|message| message.role == Role::User);
    let mut messages = task.messages.iter().enumerate();
    task.sampling.structured()
        || messages.any(|(index, message)| {
            if !matches!(message.role, Role::System | Role::User) {
                return false;
            }
            let text = lower_in_place(without_recall(&message.content.text()));
            final_labels().flat_map(|label| text.split(label).skip(1)).any(|after| {
                question == Some(index)
                    || after.trim_start_matches(BEFORE_COLON).starts_with([':', '：'])
            })
        })
}

/// Removes the label from a reply. The answer behind it stays, unless the reply already states it.
pub(super) fn for_reader(reply: &str) -> String {
    let lower = lower_in_place(reply);
    let found = final_labels().flat_map(|label| lower.rmatch_indices(label).take(MAX_LABELS));
    let mut labels: Vec<_> = found.map(|(at, label)| at..at + label.len()).collect();
    // One label may be the start of another, and then the longer counts.
    labels.sort_unstable_by_key(|label| Reverse((label.start, label.end)));
    labels.dedup_by_key(|label| label.start);
    let labels = labels.into_iter().take(MAX_LABELS);
    labels.fold(reply.to_owned(), |text, label| without_label(&text, label).unwrap_or(text))
}

/// Removes a last line that holds only a label and a mark. This covers the labels that
/// [`for_reader`] does not know, and the users who asked for a label but never for a mark.
pub(super) fn without_mark(reply: &str) -> &str {
    let Some((body, line)) = reply.trim_end().rsplit_once('\n') else { return reply };
    let line = line.trim_end_matches(['*', '_', '.', '。']).to_lowercase();
    let label = [SEE_ABOVE, CANNOT_TELL].iter().find_map(|mark| line.strip_suffix(mark));
    let is_ballot = label.map(|label| label.trim_end_matches(BEFORE_COLON)).is_some_and(|label| {
        (label.is_empty() || label.ends_with([':', '：']))
            && label.split_whitespace().count() <= MAX_LABEL_WORDS
    });
    if is_ballot && !body.trim().is_empty() { body.trim_end() } else { reply }
}

/// Returns how many bytes at the start of an unfinished reply [`for_reader`] will leave unchanged,
/// and whether a whole label follows them.
pub(super) fn settled_length(unfinished: &str) -> (usize, bool) {
    let is_blank = |c: char| c.is_whitespace() || is_markup(c);
    let lower = lower_in_place(unfinished.trim_start_matches(is_blank));
    let label = final_labels().filter_map(|label| lower.find(label)).min();
    let begun = |label: &str| {
        let starts = label.char_indices().rev().map(|(length, _)| &label[..length]);
        let mut befores = starts.filter_map(|start| lower.strip_suffix(start));
        befores.find(|before| !before.ends_with(char::is_alphabetic)).map(str::len)
    };
    let end = label.into_iter().chain(final_labels().filter_map(begun)).min();
    let end = unfinished.len() - lower.len() + end.unwrap_or(lower.len());
    (unfinished[..end].trim_end_matches(is_blank).len(), label.is_some())
}

fn is_markup(character: char) -> bool {
    MARKUP.contains(character)
}

/// Returns `None` if the words at `label` are no label, as in code or in a quotation.
fn without_label(text: &str, label: Range<usize>) -> Option<String> {
    let (at, before, after) = (label.start, text.get(..label.start)?, text.get(label.end..)?);
    let lead_in = before.trim_end_matches(is_markup);
    let opens_line = lead_in.is_empty() || lead_in.ends_with('\n');
    let after_label = after.trim_start_matches(BEFORE_COLON);
    let is_heading = opens_line && after_label.starts_with('\n');
    let rest = after_label.strip_prefix([':', '：']).or(is_heading.then_some(after_label))?;
    if before.matches("```").count() % 2 == 1 {
        return None;
    }
    if !opens_line && !lead_in.ends_with(['.', '!', '?', '。', '！', '？', '।']) {
        // "So my final answer: 4" is the end of a sentence, and stays one.
        let follows_word = before.ends_with(' ') && lead_in.ends_with(char::is_alphabetic);
        let is_english = text.get(label)?.eq_ignore_ascii_case(ENGLISH_LABEL);
        return (follows_word && is_english)
            .then(|| [before, &text[at + "final ".len()..]].concat());
    }

    // Emphasis that opens before the label closes before its colon, after it, or after the answer.
    let opened = before[lead_in.len()..].trim_matches(|c: char| c != '*' && c != '_');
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
        assert!(keeps(Role::User, "Termine par « Réponse finale »."));
        let turns = ["Is that your final answer?", "Write a note."];
        let turns = turns.map(|text| ghostswarm_protocol::Message::new(Role::User, text));
        assert!(!keeps_label(&Prompt::of(turns.into())));
    }

    #[test]
    fn a_mark_goes_under_any_label() {
        for ending in
            ["Jibu la mwisho: [see above]", "**Final answer:** [Cannot tell].", "[see above]"]
        {
            assert_eq!(without_mark(&format!("Habari!\n\n{ending}\n")), "Habari!");
        }
        for reply in ["Jo\nAddress: see above", "Hi.\nIt is as I said [see above]", "[cannot tell]"]
        {
            assert_eq!(without_mark(reply), reply);
        }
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
            ("9 + 8 font 17.\n**Réponse finale\u{a0}:** 17", "9 + 8 font 17."),
            ("Сложим.\nИтоговый ответ: 17", "Сложим.\n\n17"),
            ("结果是17。最终答案：17", "结果是17。"),
            ("합은 17입니다.\n최종 답변: 17", "합은 17입니다."),
            ("Chère Jo, merci.\nRéponse finale : voir ci-dessus", "Chère Jo, merci."),
            ("It is 17.\n\n### ✅ **Final Answer:** 17", "It is 17."),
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
            reply in r"(Final answer|Réponse finale|최종 답|fin|[:*#é변✅.\n 1a]|```){0,14}",
            cut in 0..80usize,
        ) {
            let start = &reply[..reply.floor_char_boundary(cut)];
            prop_assert!(for_reader(&reply).starts_with(&start[..settled_length(start).0]));
        }
    }
}
