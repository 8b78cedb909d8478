//! The one call that groups and ranks open-ended answers, which never match as text.

use ghostswarm_protocol::RunId;

use super::{
    answer::{Answer, Form},
    crew::{SwarmState, WorkerResult},
    reading::{first_line, labelled, numerals},
    tally::Tally,
    wording::{extended, informal, quoted, share, shortened},
};

const INSTRUCTIONS: &str = include_str!("../../../prompts/judge.md");
const MOST_REPLIES: usize = 20;
const BEST: [&str; 6] = ["best", "best reply", "best answer", "winner", "choice", "chosen"];

pub(super) struct Judge {
    pub worker: RunId,
    /// The authors of the replies that it was shown, in order.
    authors: Vec<RunId>,
}

impl Judge {
    /// `None` where there is nothing to judge: exact answers that differ are simply different.
    pub fn call(tally: &Tally, crew: &mut SwarmState) -> Option<Self> {
        let answers: Vec<_> = tally.answers().take(MOST_REPLIES).collect();
        if answers.len() < 2 || tally.is_mostly(Form::Exact) || crew.is_starved() {
            return None;
        }
        let most = share(&crew.job.prompt, crew.window, answers.len());
        let replies: String = (1..)
            .zip(&answers)
            .map(|(n, answer)| quoted(&format!("reply {n}"), &shortened(&answer.reply, most)))
            .collect();
        crew.tell(format!("The answers are open-ended, so a judge compares {}.", answers.len()));
        Some(Self {
            worker: crew.consult(extended(informal(&crew.job.prompt), [&*replies, INSTRUCTIONS])),
            authors: answers.iter().map(|answer| answer.worker.clone()).collect(),
        })
    }

    /// Applies its ruling to the tally. False if it gave none that can be used.
    pub fn rule(
        &self,
        report: Option<WorkerResult>,
        tally: &mut Tally,
        crew: &mut SwarmState,
    ) -> bool {
        let reply = report.filter(|report| !report.truncated).map(|report| report.text);
        let (reply, most) = (reply.unwrap_or_default(), tally.count(0));
        let author = |number: usize| self.authors.get(number.checked_sub(1)?);
        for group in groups(&reply) {
            let members: Vec<_> = group.into_iter().filter_map(author).collect();
            members.iter().for_each(|member| tally.join(members[0], member));
        }
        let best = best(&reply).and_then(author);
        best.inspect(|best| tally.choose(best));
        let ruled = best.is_some() || tally.count(0) > most;
        crew.tell(if ruled { "The judge has chosen." } else { "The judge gave no usable ruling." });
        ruled
    }
}

fn numbers(text: &str) -> Vec<usize> {
    numerals(text).filter_map(|numeral| numeral.parse().ok()).collect()
}

/// From `[1, 3] [2]`, `[[1, 3], [2]]` or `1, 3; 2`.
fn groups(reply: &str) -> Vec<Vec<usize>> {
    let rest = labelled(reply, &["groups"]).unwrap_or_default();
    let is_lettered = |c: char| c.is_alphabetic();
    let rest = rest.replace(" and ", ",");
    let listing = rest.split(is_lettered).next().unwrap_or_default();
    let groups: Vec<_> = match listing.contains(['[', '(']) {
        true => listing.split([']', ')']).collect(),
        // A bare row of numbers may as well be one group as one each.
        false if listing.contains([';', '|']) => listing.split([';', '|']).collect(),
        false => Vec::new(),
    };
    groups.into_iter().map(numbers).filter(|group| !group.is_empty()).collect()
}

/// From `Best: 2`, or a reply that is no more than `2` or `Reply 2`.
fn best(reply: &str) -> Option<usize> {
    if let Some(rest) = labelled(reply, &BEST) {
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
