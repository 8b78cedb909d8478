//! Finds the part of a reply that is its answer.

use super::{
    boxes::{BOXED, boxes, last_boxed_answer},
    extent::{first_block, first_sentence, introduces, json_length, undecorated},
    labels::{Label, labels, last_statement, line_before, lower_in_place},
};

/// GSM8K writes its answer after this, and some models have learned to.
const GSM8K_MARK: &str = "####";
/// A label in a language that we have no list for is known by its shape, which has these limits.
const MAX_LABEL_WORDS: usize = 3;
const MAX_SHORT_WORDS: usize = 5;
/// A last line with one of these labels is a remark on the answer, or part of a letter.
const REMARK_LABELS: &str =
    "note|nb|ps|source|confidence|check|reason|tip|tel|phone|email|date|subject|http|https";

/// Returns the answer that the reply marks, or else the whole reply. A reply that ran out of tokens
/// has an answer only if it had finished a marked one.
pub(super) fn find(reply: &str, truncated: bool) -> Option<&str> {
    if truncated {
        let reply = complete_lines(reply);
        return marked(reply).filter(|found| !may_be_incomplete(reply, found));
    }
    if json_length(reply.trim()) == reply.trim().len() && !reply.contains(BOXED) {
        return Some(reply);
    }
    marked(reply).or_else(|| stated(reply)).or_else(|| labelled_last_line(reply)).or(Some(reply))
}

/// Returns the answer that the reply marks as final, with a label, a box or a tag.
pub(super) fn marked(reply: &str) -> Option<&str> {
    let lower = lower_in_place(reply);
    let labels = labels(reply, &lower);
    let finals = || labels.iter().filter(|label| label.is_final && has_text(label));
    if let Some(label) = finals().find(|label| label.is_announced).or_else(|| finals().next()) {
        return Some(after_final_label(reply, label));
    }
    if let Some(tagged) = tagged(reply) {
        return Some(tagged);
    }
    let Some(boxed) = last_boxed_answer(reply) else {
        return labels.first().filter(|label| label.is_final).map(|_| "");
    };
    // A box may hold a step of the work, and the answer follow it.
    let later = |label: &Label<'_>| label.at >= boxed.end && has_text(label);
    let label = labels.iter().copied().find(|label| later(label) && label.is_announced);
    let stated = || {
        let answer = after_plain_label(reply, &last_statement(reply, &lower).filter(later)?);
        // "The answer is correct" states no answer.
        (is_short(answer) && !answer.starts_with(char::is_lowercase)).then_some(answer)
    };
    let answer = label.map(|label| after_plain_label(reply, &label)).or_else(stated);
    Some(answer.unwrap_or(&reply[boxed]))
}

/// Returns the reply without the `Final answer` line that ends it.
pub(in crate::swarm) fn without_ballot(reply: &str) -> &str {
    let is_ballot = |label: &Label<'_>| {
        label.is_final && label.is_announced && !label.rest.trim().contains('\n')
    };
    let labels = labels(reply, &lower_in_place(reply));
    let Some(Label { at, .. }) = labels.into_iter().find(is_ballot) else { return reply };
    let lead_in = line_before(reply, at).rsplit(['.', '!', '?', '。']).next().unwrap_or_default();
    reply[..at - lead_in.len()].trim_end()
}

/// Whether a reply ends in an answer in the way that prose does. Code may hold the same words by
/// chance.
pub(in crate::swarm) fn ends_in_answer(reply: &str) -> bool {
    let last = last_line(reply);
    let is_prose = last.starts_with(|c: char| c.is_uppercase() || "\\$*".contains(c));
    labels(reply, &lower_in_place(reply))
        .iter()
        .any(|label| label.is_final && label.is_announced && has_text(label))
        || is_prose && (boxes(reply).next().is_some() || stated(last).is_some())
}

fn after_final_label<'a>(reply: &'a str, label: &Label<'a>) -> &'a str {
    let block = without_closing_mark(first_block(label.rest), reply, label);
    let Some(boxed) = last_boxed_answer(label.rest) else {
        // Some models repeat the label, as in "Final answer: The answer is 5."
        let repeated =
            last_statement(block, &lower_in_place(block)).filter(|it| it.at <= "The ".len());
        return repeated.map_or(block, |label| after_plain_label(block, &label));
    };
    let mut in_block = boxes(block);
    let is_whole = match (in_block.next(), in_block.next()) {
        // A box further down is the answer only if the label opens a section that leads up to it.
        (None, _) => !label.rest.trim_start_matches(['*', '_', ' ', '\r']).starts_with('\n'),
        (Some(only), None) => !is_lead_in(&block[..only.start]) && !block.contains('\n'),
        (Some(_), Some(_)) => true,
    };
    if is_whole { block } else { &label.rest[boxed] }
}

/// Whether the text before a box only leads up to it, as `The sum is` does.
fn is_lead_in(text: &str) -> bool {
    let text = text.trim_end_matches(['$', '\\', '(', '[', ' ', '*']);
    let word = text.rsplit(' ').next().unwrap_or_default();
    word.ends_with([':', '是', '为'])
        || ["is", "are", "equals", "est", "ist", "es", "é", "è"].contains(&word)
}

fn after_plain_label<'a>(reply: &'a str, label: &Label<'a>) -> &'a str {
    without_closing_mark(first_sentence(first_block(label.rest)), reply, label)
}

/// Returns the answer in the last `Answer: …` or `The answer is …`.
fn stated(reply: &str) -> Option<&str> {
    let lower = lower_in_place(reply);
    let is_meant = |label: &Label<'_>| label.is_announced || !label.rest.trim().contains('\n');
    let label = labels(reply, &lower).into_iter().find(is_meant);
    let last = label.into_iter().chain(last_statement(reply, &lower)).max_by_key(|label| label.at);
    last.map(|label| after_plain_label(reply, &label))
}

/// Returns the answer in `<answer>…</answer>`, or after `####` on the last line.
fn tagged(reply: &str) -> Option<&str> {
    let in_tag = reply.trim_end().strip_suffix("</answer>").and_then(|r| r.rsplit_once("<answer>"));
    let marked =
        || last_line(reply).rsplit_once(GSM8K_MARK).filter(|(before, _)| !before.ends_with('#'));
    let (_, answer) = in_tag.or_else(marked)?;
    Some(stated(answer).unwrap_or(answer))
}

/// Returns the value on a last line such as `Jibu: 17`, unless that line is one field of several.
fn labelled_last_line(reply: &str) -> Option<&str> {
    fn value(line: &str) -> Option<&str> {
        let (label, value) = [":** ", ": ", "："].iter().find_map(|mark| line.split_once(mark))?;
        let label = label.trim_matches(['*', '_', ' ', '\u{a0}']);
        let is_word = |word: &str| !word.contains(|c: char| c.is_ascii() && !c.is_alphabetic());
        let is_label = label.split(' ').all(is_word)
            && label.split(' ').count() <= MAX_LABEL_WORDS
            && !line.starts_with([' ', '\t'])
            && !REMARK_LABELS.split('|').any(|remark| remark.eq_ignore_ascii_case(label));
        (is_label && is_short(value)).then_some(value)
    }
    let mut lines = reply.lines().rev().filter(|line| !line.trim().is_empty());
    let (last, before) = (undecorated(lines.next()?), lines.next()?);
    value(last).filter(|_| value(before).is_none())
}

/// Removes from an answer the end of a quote or emphasis that opened before its label.
fn without_closing_mark<'a>(answer: &'a str, reply: &str, label: &Label<'_>) -> &'a str {
    let Label { at, rest, .. } = *label;
    let is_open = |text: &str, mark: &str| text.matches(mark).count() % 2 == 1;
    let opening = [line_before(reply, at), &reply[at..reply.len() - rest.len()]].concat();
    let ends = ["**", "__", "*", "_", "\"", "`"].into_iter().find_map(|mark| {
        let is_still_open = is_open(&opening, mark) && !rest.starts_with(mark);
        let inside = answer.trim_end().trim_end_matches('.').strip_suffix(mark)?;
        (is_still_open && is_open(answer, mark)).then_some(inside)
    });
    ends.unwrap_or(answer)
}

/// Removes a last line that may have been cut in mid-answer, as when `123` is cut to `Final answer:
/// 12`.
fn complete_lines(reply: &str) -> &str {
    let last_line = reply.rfind('\n').map_or(0, |at| at + 1);
    if boxes(&reply[last_line..]).next().is_some() { reply } else { &reply[..last_line] }
}

/// Whether a truncated reply may have cut the answer short, because the answer is not on its
/// label's line and is the last thing that was written.
fn may_be_incomplete(reply: &str, found: &str) -> bool {
    let (reply, found, last) = (reply.trim_end(), found.trim_end(), last_line(reply));
    let is_closed =
        json_length(found) > 0 || ["```", "$$", "\\]"].iter().any(|end| found.ends_with(end));
    let is_on_its_line =
        last.contains(BOXED) || labels(last, &lower_in_place(last)).iter().any(|at| at.is_final);
    reply.ends_with(found) && !is_closed && (introduces(found) || !is_on_its_line)
}

fn has_text(label: &Label<'_>) -> bool {
    !label.rest.trim_start().is_empty()
}

fn is_short(text: &str) -> bool {
    (1..=MAX_SHORT_WORDS).contains(&text.split_whitespace().take(MAX_SHORT_WORDS + 1).count())
}

fn last_line(text: &str) -> &str {
    text.trim_end().lines().next_back().unwrap_or_default()
}
