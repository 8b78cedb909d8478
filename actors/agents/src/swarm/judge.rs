//! The judge, which is one model call that groups and ranks open-ended answers. Such answers never
//! match as text, so a vote alone cannot choose among them.

use ghostswarm_protocol::RunId;

use super::{
    answer::{Answer, Form},
    parsing::{after_label, first_line, numerals},
    prompts::{extended, quoted, shortened, tokens_per_quotation, without_reply_limits},
    state::SwarmState,
    tally::Tally,
    worker_result::WorkerResult,
};

const INSTRUCTIONS: &str = include_str!("../../../prompts/judge.md");
const MAX_REPLIES: usize = 20;
const BEST: [&str; 6] = ["best", "best reply", "best answer", "winner", "choice", "chosen"];

pub(super) struct Judge {
    pub worker: RunId,
    /// The workers whose replies the judge was shown, in order.
    authors: Vec<RunId>,
}

impl Judge {
    /// Requests the judging call. Returns `None` if there is nothing to judge, since exact answers
    /// that differ are simply different.
    pub fn request(tally: &Tally, state: &mut SwarmState) -> Option<Self> {
        let answers: Vec<_> = tally.answers().take(MAX_REPLIES).collect();
        if answers.len() < 2 || tally.is_mostly(Form::Exact) || state.workers_would_fail() {
            return None;
        }
        let max_tokens = tokens_per_quotation(&state.job.prompt, state.window, answers.len());
        let replies: String = (1..)
            .zip(&answers)
            .map(|(n, answer)| quoted(&format!("reply {n}"), &shortened(&answer.reply, max_tokens)))
            .collect();
        state.progress(format!(
            "The answers are open-ended, so a judge compares {}.",
            answers.len()
        ));
        Some(Self {
            worker: state.auxiliary_call(extended(
                without_reply_limits(&state.job.prompt),
                [&*replies, INSTRUCTIONS],
            )),
            authors: answers.iter().map(|answer| answer.worker.clone()).collect(),
        })
    }

    /// Applies the judge's ruling to the tally. Returns false if the ruling cannot be used.
    pub fn apply_ruling(
        &self,
        result: Option<WorkerResult>,
        tally: &mut Tally,
        state: &mut SwarmState,
    ) -> bool {
        let reply = result.filter(|result| !result.truncated).map(|result| result.text);
        let (reply, leader_votes) = (reply.unwrap_or_default(), tally.count(0));
        let author = |number: usize| self.authors.get(number.checked_sub(1)?);
        for group in groups(&reply) {
            let members: Vec<_> = group.into_iter().filter_map(author).collect();
            members.iter().for_each(|member| tally.join(members[0], member));
        }
        let best = best(&reply).and_then(author);
        best.inspect(|best| tally.choose(best));
        let ruled = best.is_some() || tally.count(0) > leader_votes;
        state.progress(if ruled {
            "The judge has chosen."
        } else {
            "The judge gave no usable ruling."
        });
        ruled
    }
}

fn numbers(text: &str) -> Vec<usize> {
    numerals(text).filter_map(|numeral| numeral.parse().ok()).collect()
}

/// Reads the groups from a form such as `[1, 3] [2]`, `[[1, 3], [2]]` or `1, 3; 2`.
pub(super) fn groups(reply: &str) -> Vec<Vec<usize>> {
    let rest = after_label(reply, &["groups"]).unwrap_or_default();
    let is_lettered = |c: char| c.is_alphabetic();
    let rest = rest.replace(" and ", ",");
    let listing = rest.split(is_lettered).next().unwrap_or_default();
    let groups: Vec<_> = match listing.contains(['[', '(']) {
        true => listing.split([']', ')']).collect(),
        // A plain list of numbers could mean one group or one group for each, so it is ignored.
        false if listing.contains([';', '|']) => listing.split([';', '|']).collect(),
        false => Vec::new(),
    };
    groups.into_iter().map(numbers).filter(|group| !group.is_empty()).collect()
}

/// Reads the best reply's number from `Best: 2`, or from a reply that is only `2` or `Reply 2`.
pub(super) fn best(reply: &str) -> Option<usize> {
    if let Some(rest) = after_label(reply, &BEST) {
        return numbers(first_line(rest)).first().copied();
    }
    let answer = Answer::of(reply, false)?.spelling.to_lowercase();
    let names = ["reply", "candidate", "answer", "number"];
    let number = names.iter().find_map(|name| answer.strip_prefix(name)).unwrap_or(&answer);
    number.trim_matches([' ', '#', '[', ']', '(', ')']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ruling_is_read_in_any_usual_form_and_other_text_is_none() {
        for reply in [
            "Groups: [1, 3] [2]\nBest: 3",
            "**Groups:** 1 and 3; 2\n**Best:** Reply 3.",
            "{\"groups\": [\n[1, 3],\n[2]\n], \"best\": 3}",
        ] {
            assert_eq!(
                (groups(reply), best(reply)),
                (vec![vec![1, 3], vec![2]], Some(3)),
                "{reply}"
            );
        }
        for reply in ["2", "Reply #2.", "Hm.\nFinal answer: 2", "The best is 2, not 1"] {
            assert_eq!(best(reply), Some(2), "{reply}");
        }
        for reply in ["Here is poem 2 about the sea", "Groups: 1, 2, 3", ""] {
            assert_eq!((groups(reply).len(), best(reply)), (0, None), "{reply}");
        }
    }
}
