//! Settles a vote's close answers, which the rules can neither match nor tell apart. A vote has at
//! most one judging call for them, and only if their being the same could change its result.

use ghostswarm_protocol::RunId;

use super::{
    answer::Form,
    judge::groups,
    prompts::{extended, quoted, without_reply_limits},
    rulings::{Pair, Rulings, pair},
    state::SwarmState,
    tally::{Spelling, Tally},
    worker_result::WorkerResult,
};

const INSTRUCTIONS: &str = include_str!("../../../prompts/same_answers.md");
/// Only this many of the leading answers are compared, and only those up to this size.
const MAX_ANSWERS: usize = 12;
const MAX_ANSWER_BYTES: usize = 600;
/// A lead of this many votes would end a vote.
const DECIDING_LEAD: u32 = 3;

/// Two close answers, by their ranks in the tally.
struct ClosePair {
    ranks: [usize; 2],
    key: Pair,
}

/// What to look for among the close answers.
#[derive(Clone, Copy)]
pub(super) enum Stake {
    /// Other answers that together would reach the leader.
    Winner,
    /// An answer that looks like the leader, and with it would decide the vote.
    Lead,
}

struct Judge {
    worker: RunId,
    /// The ranks that the answers had, in the order in which the judge sees them.
    shown: Vec<usize>,
    pairs: Vec<ClosePair>,
}

#[derive(Default)]
pub(super) struct CloseAnswers {
    judge: Option<Judge>,
    has_asked: bool,
    /// Whether the judge gave no usable ruling.
    has_failed: bool,
    /// Whether a ruling, of this job's judge or of another row's, applied to the answers.
    pub is_judged: bool,
}

impl CloseAnswers {
    pub fn is_waiting(&self) -> bool {
        self.judge.is_some()
    }

    /// Whether answers that the judge failed to settle could still overtake the leader.
    pub fn is_contested(&self, tally: &Tally, state: &SwarmState) -> bool {
        self.has_failed && could_change_winner(tally, &open_pairs(tally, &state.rulings))
    }

    /// Joins the answers that are known to be the same.
    pub fn apply_rulings(&mut self, tally: &mut Tally, rulings: &Rulings) {
        for _ in 0..if rulings.known.is_empty() { 0 } else { MAX_ANSWERS } {
            let pairs = close_pairs(tally);
            self.is_judged |= pairs.iter().any(|pair| rulings.known.contains_key(&pair.key));
            let is_same = |pair: &&ClosePair| rulings.known.get(&pair.key) == Some(&true);
            let Some(same) = pairs.iter().find(is_same) else { return };
            let answers: Vec<_> = tally.answers().take(MAX_ANSWERS).collect();
            let [one, other] = same.ranks.map(|rank| answers[rank].worker.clone());
            tally.join(&one, &other);
        }
    }

    /// Asks for a ruling if one is at stake. Returns whether the vote must wait for it.
    pub fn request(&mut self, stake: Stake, tally: &Tally, state: &mut SwarmState) -> bool {
        if self.has_asked || tally.is_mostly(Form::Prose) || state.workers_would_fail() {
            return false;
        }
        let (pairs, answers) = (open_pairs(tally, &state.rulings), tally.answers());
        let answers: Vec<_> = answers.take(MAX_ANSWERS).collect();
        let is_at_stake = match stake {
            Stake::Winner => could_change_winner(tally, &pairs),
            Stake::Lead => pairs.iter().any(|pair| would_decide(tally, &answers, pair)),
        };
        if !is_at_stake {
            return false;
        }
        // A letter means something else in each row of a batch.
        let has_letter =
            |pair: &ClosePair| pair.ranks.iter().any(|at| answers[*at].answer.is_letter());
        let shared = pairs.iter().filter(|pair| !has_letter(pair)).map(|pair| pair.key.clone());
        if state.rulings.look_up(shared) {
            return true;
        }
        let is_shown = |rank: &usize| pairs.iter().any(|pair| pair.ranks.contains(rank));
        let shown: Vec<_> = (0..answers.len()).filter(is_shown).collect();
        let quote = |(n, rank): (u32, &usize)| quoted(&format!("reply {n}"), &answers[*rank].text);
        let quotations: String = (1..).zip(&shown).map(quote).collect();
        state.progress(format!("A judge checks which of {} answers are the same.", shown.len()));
        let prompt =
            extended(without_reply_limits(&state.job.prompt), [&*quotations, INSTRUCTIONS]);
        self.judge = Some(Judge { worker: state.auxiliary_call(prompt), shown, pairs });
        (self.has_asked, state.rulings.is_judging) = (true, true);
        true
    }

    pub fn is_judge(&self, worker: &RunId) -> bool {
        self.judge.as_ref().is_some_and(|judge| judge.worker == *worker)
    }

    /// Records the judge's ruling, if it can be used.
    pub fn on_ruling(&mut self, result: Option<WorkerResult>, state: &mut SwarmState) {
        let Some(judge) = self.judge.take() else { return };
        let reply = result.filter(|result| !result.truncated);
        let ruling = reply.and_then(|reply| judge.ruling(&reply.text));
        (self.has_failed, state.rulings.is_judging) = (ruling.is_none(), false);
        state.rulings.known.extend(ruling.unwrap_or_default());
        if self.has_failed {
            state.progress("The judge gave no usable ruling, so the answers stay apart.");
        }
    }
}

impl Judge {
    /// Reads whether each pair is one answer. A ruling is unusable if it names an answer twice, or
    /// one that was not shown.
    fn ruling(&self, reply: &str) -> Option<Vec<(Pair, bool)>> {
        let rank = |number: usize| self.shown.get(number.checked_sub(1)?).copied();
        let ranks = |group: Vec<usize>| group.into_iter().map(rank).collect::<Option<Vec<_>>>();
        let groups: Vec<_> = groups(reply).into_iter().map(ranks).collect::<Option<_>>()?;
        let mut named = groups.concat();
        named.sort_unstable();
        if named.is_empty() || named.windows(2).any(|two| two[0] == two[1]) {
            return None;
        }
        let rule = |pair: &ClosePair| {
            let holds = |group: &Vec<usize>| pair.ranks.iter().all(|rank| group.contains(rank));
            (pair.key.clone(), groups.iter().any(|it| holds(it) && are_all_close(it, &self.pairs)))
        };
        Some(self.pairs.iter().map(rule).collect())
    }
}

fn close_pairs(tally: &Tally) -> Vec<ClosePair> {
    let answers = tally.answers().take(MAX_ANSWERS).enumerate();
    let answers: Vec<_> = answers.filter(|(_, it)| it.text.len() <= MAX_ANSWER_BYTES).collect();
    let mut pairs = Vec::new();
    for (index, (a, one)) in answers.iter().enumerate() {
        for (b, other) in answers[index + 1..].iter().filter(|(b, _)| tally.are_close(*a, *b)) {
            pairs.push(ClosePair { ranks: [*a, *b], key: pair(&one.answer, &other.answer) });
        }
    }
    pairs
}

/// Returns the close pairs on which there is no ruling.
fn open_pairs(tally: &Tally, rulings: &Rulings) -> Vec<ClosePair> {
    let mut pairs = close_pairs(tally);
    pairs.retain(|pair| !rulings.known.contains_key(&pair.key));
    pairs
}

fn are_all_close(ranks: &[usize], pairs: &[ClosePair]) -> bool {
    let is_inside = |pair: &&ClosePair| pair.ranks.iter().all(|rank| ranks.contains(rank));
    pairs.iter().filter(is_inside).count() == ranks.len() * (ranks.len() - 1) / 2
}

/// Whether some answers behind the leader, each close to the others, together have its votes.
fn could_change_winner(tally: &Tally, pairs: &[ClosePair]) -> bool {
    pairs.iter().filter(|pair| pair.ranks[0] > 0).any(|pair| {
        let mut ranks = pair.ranks.to_vec();
        for rank in (1..MAX_ANSWERS).filter(|rank| !pair.ranks.contains(rank)) {
            ranks.push(rank);
            if !are_all_close(&ranks, pairs) {
                ranks.pop();
            }
        }
        ranks.iter().map(|rank| tally.count(*rank)).sum::<u32>() >= tally.count(0)
    })
}

fn would_decide(tally: &Tally, answers: &[&Spelling], pair: &ClosePair) -> bool {
    let [0, other] = pair.ranks else { return false };
    let rival = tally.count(if other == 1 { 2 } else { 1 });
    tally.count(0) + tally.count(other) >= rival + DECIDING_LEAD
        && answers[0].answer.resembles(&answers[other].answer)
}
