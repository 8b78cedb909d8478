//! The `tree` strategy: Monte Carlo tree search over steps of reasoning.
//!
//! The UCT rule (upper confidence bounds for trees) selects a node, and workers write next steps
//! for it in parallel. The job's check or a judge gives each step a value, which is propagated back
//! to the root.

use std::collections::HashMap;

use ghostswarm_protocol::{Check, Pace, Prompt, RunError, RunId, Stop, StopReason, excerpt};

use super::strategy::Strategy;
use crate::swarm::{
    answer::Answer,
    check::{CheckedCandidate, check_instructions},
    parsing::{after_label, first_line, last_code_block, numerals},
    prompts::{
        extended, quoted, randomized, shortened, tokens_per_quotation, without_reply_limits,
    },
    result_builder::{Outcome, ResultBuilder},
    state::SwarmState,
    stop_rule::MAX_UNUSABLE_REPLIES,
    tally::Tally,
    worker_result::WorkerResult,
};

const STEP: &str = include_str!("../../../../prompts/step.md");
const LAST_STEP: &str = include_str!("../../../../prompts/last_step.md");
const RATE: &str = include_str!("../../../../prompts/rate.md");
const ROOT: usize = 0;
/// The number of steps that one expansion asks for.
const BRANCHES: u32 = 3;
const MAX_DEPTH: usize = 6;
/// UCT's exploration constant. It is low, since a search has only a few dozen samples.
const EXPLORATION: f64 = 0.4;
/// The value of a step that the judge did not rate.
const UNRATED: f64 = 0.5;
/// An answer of at least this value is final. One with less may be corrected by a further step.
const TRUSTED: f64 = 0.7;
/// A node whose subtree has a mean value below this gets new branches.
const POOR_MEAN: f64 = 0.35;
/// The search ends when the values of one answer's leaves sum to this much more than another's.
const DECISIVE: f64 = 2.0;

#[derive(Default)]
struct Node {
    parent: usize,
    children: Vec<usize>,
    /// The reply that holds this node's step. The root has none.
    step: Option<WorkerResult>,
    answer: Option<Answer>,
    /// What the check printed for this node's answer.
    feedback: String,
    value: f64,
    visits: u32,
    total: f64,
    /// The number of steps in flight below this node. They count as losses, so that parallel
    /// expansions choose different nodes.
    pending: u32,
}

/// What a worker in flight is producing.
enum Awaited {
    /// A step below `parent`. The reply of a `last` step is an answer even if it marks none.
    Step { parent: usize, last: bool },
    /// The rating of this node. The node becomes its parent's child once it is rated.
    Rating(usize),
}

pub(super) struct Tree {
    /// Tells each worker how its reply will be checked, if the job has a check.
    check_instructions: Option<String>,
    nodes: Vec<Node>,
    awaited: HashMap<RunId, Awaited>,
    /// One entry for each time that an answer was reached, with its node and its value.
    leaves: Vec<(usize, f64)>,
    last_attempt: Option<CheckedCandidate>,
}

impl Tree {
    pub fn new(check: Option<&Check>) -> Self {
        let (awaited, leaves) = Default::default();
        Self {
            check_instructions: check.map(check_instructions),
            nodes: vec![Node::default()],
            awaited,
            leaves,
            last_attempt: None,
        }
    }

    /// Returns the nodes from `node` up to a child of the root.
    fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| Some(self.nodes[*node].parent))
            .take_while(|node| *node != ROOT)
    }

    fn update_path(&mut self, node: usize, update: impl Fn(&mut Node)) {
        for node in self.path(node).chain([ROOT]).collect::<Vec<_>>() {
            update(&mut self.nodes[node]);
        }
    }

    /// Returns the node to expand. If `exploration` is 0, that is the end of the best path.
    fn select(&self, exploration: f64) -> usize {
        let mut at = ROOT;
        loop {
            let Node { children, visits, total, pending, .. } = &self.nodes[at];
            let uct = |child: &usize| {
                let child = &self.nodes[*child];
                let tries = f64::from(child.visits + child.pending);
                child.total / tries
                    + exploration * (f64::from(visits + pending).ln() / tries).sqrt()
            };
            let Some(&best) = children.iter().rev().max_by(|a, b| uct(a).total_cmp(&uct(b))) else {
                return at;
            };
            let is_poor = total / f64::from(*visits) < POOR_MEAN
                && *visits as usize >= children.len().max(BRANCHES as usize).pow(2);
            let is_final = self.nodes[best].answer.is_some() && self.nodes[best].value >= TRUSTED;
            if is_poor || is_final || self.path(best).count() == MAX_DEPTH {
                return at;
            }
            at = best;
        }
    }

    fn expand(&mut self, state: &mut SwarmState) {
        let is_last_expansion = state.samples_left() <= BRANCHES;
        let parent = self.select(if is_last_expansion { 0.0 } else { EXPLORATION });
        let last = is_last_expansion || self.path(parent).count() + 1 == MAX_DEPTH;
        let check = self.check_instructions.as_deref().unwrap_or_default();
        let prompt = self.prompt(parent, [if last { LAST_STEP } else { STEP }, check], state);
        let prompt = std::sync::Arc::new(randomized(prompt));
        for _ in 0..BRANCHES.min(state.samples_left()) {
            self.awaited.insert(state.sample(prompt.clone()), Awaited::Step { parent, last });
            self.update_path(parent, |node| node.pending += 1);
        }
    }

    fn prompt(&self, node: usize, [instructions, more]: [&str; 2], state: &SwarmState) -> Prompt {
        let steps_so_far = self.steps_to(node);
        let max_tokens =
            tokens_per_quotation(&state.job.prompt, state.window, steps_so_far.len() + 1);
        let quote = |(text, node): &(&str, &Node)| {
            quoted("step", &shortened(text, max_tokens)) + &node.feedback
        };
        let steps: String = steps_so_far.iter().map(quote).collect();
        extended(without_reply_limits(&state.job.prompt), [&*steps, instructions, more])
    }

    /// Returns the steps that lead to a node, first to last.
    fn steps_to(&self, node: usize) -> Vec<(&str, &Node)> {
        let nodes = self.path(node).map(|node| &self.nodes[node]);
        let mut steps: Vec<_> =
            nodes.filter_map(|node| Some((node.step.as_ref()?.text.trim(), node))).collect();
        steps.reverse();
        steps
    }

    fn on_step(&mut self, parent: usize, last: bool, result: WorkerResult, state: &mut SwarmState) {
        let read = if last { Answer::of } else { Answer::marked };
        let answer = read(&result.text, result.truncated);
        let is_candidate = answer.is_some() || last_code_block(&result.text).is_some();
        let attempt =
            CheckedCandidate::of(&result).filter(|each| is_candidate || each.checked.passed);
        let same = |child: &usize| {
            let Node { step, answer: theirs, .. } = &self.nodes[*child];
            *theirs == answer && step.as_ref().is_some_and(|step| step.text == result.text)
        };
        let duplicate = self.nodes[parent].children.iter().copied().find(same);
        let node = duplicate.unwrap_or_else(|| {
            self.nodes.push(Node { parent, step: Some(result), answer, ..Node::default() });
            self.nodes.len() - 1
        });
        if let Some(attempt) = attempt {
            state.emit(attempt.event());
            self.nodes[node].feedback = attempt.feedback(tokens_per_quotation(
                &state.job.prompt,
                state.window,
                2 * MAX_DEPTH,
            ));
            self.backpropagate(node, attempt.checked.passed.into(), state);
            self.last_attempt = Some(attempt);
        } else if duplicate.is_some() {
            self.backpropagate(node, self.nodes[node].value, state);
        } else if state.workers_would_fail() {
            self.backpropagate(node, UNRATED, state);
        } else {
            let judge = state.auxiliary_call(self.prompt(node, [RATE, ""], state));
            self.awaited.insert(judge, Awaited::Rating(node));
        }
    }

    fn backpropagate(&mut self, node: usize, value: f64, state: &mut SwarmState) {
        let parent = self.nodes[node].parent;
        if self.nodes[node].visits == 0 {
            self.nodes[parent].children.push(node);
        }
        self.nodes[node].value = value;
        self.update_path(parent, |node| node.pending -= 1);
        self.update_path(node, |node| {
            (node.visits, node.total) = (node.visits + 1, node.total + value)
        });
        self.leaves.extend(self.nodes[node].answer.is_some().then_some((node, value)));
        let steps_so_far = self.steps_to(node);
        let step =
            steps_so_far.last().map(|(text, _)| excerpt(first_line(text), 80)).unwrap_or_default();
        state.progress(format!("Step at depth {}, valued {value:.1}: {step}", steps_so_far.len()));
    }

    /// Returns each answer's best leaf and the sum of its leaves' values, highest first. Values are
    /// squared, so that one sound path outweighs several doubtful ones.
    fn ranking(&self, leaves: &[(usize, f64)]) -> Vec<(usize, f64)> {
        let agree = |a: usize, b: usize| match (&self.nodes[a].answer, &self.nodes[b].answer) {
            (Some(a), Some(b)) => a.is_same(b),
            (a, b) => a == b,
        };
        let mut ranking: Vec<(usize, f64)> = Vec::new();
        for &(node, value) in leaves {
            match ranking.iter_mut().find(|(best, _)| agree(*best, node)) {
                Some((best, sum)) => {
                    *sum += value * value;
                    if value > self.nodes[*best].value {
                        *best = node;
                    }
                }
                None => ranking.push((node, value * value)),
            }
        }
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranking
    }
}

impl Strategy for Tree {
    fn advance(&mut self, state: &mut SwarmState) -> Option<StopReason> {
        if self.last_attempt.as_ref().is_some_and(|attempt| attempt.checked.passed) {
            return Some(StopReason::Verified);
        }
        let ranking = self.ranking(&self.leaves);
        let sum = |place: usize| ranking.get(place).map_or(0.0, |(_, sum)| *sum);
        if state.job.stop == Stop::Early
            && self.check_instructions.is_none()
            && sum(0) - sum(1) >= DECISIVE
        {
            return Some(StopReason::Decided);
        }
        let is_empty =
            || self.last_attempt.is_none() && self.nodes.iter().all(|node| node.answer.is_none());
        if state.counters().drawn >= MAX_UNUSABLE_REPLIES
            && state.counters().truncated == state.counters().drawn
            && is_empty()
        {
            return Some(StopReason::Undecided);
        }
        let overlap = if state.job.pace == Pace::Fast { BRANCHES } else { 0 };
        while state.in_flight() <= overlap
            && state.samples_left() > 0
            && !state.workers_would_fail()
        {
            self.expand(state);
        }
        state.exhausted()
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        result: Result<WorkerResult, RunError>,
        state: &mut SwarmState,
    ) {
        let result = result.ok().filter(|result| !result.text.trim().is_empty());
        match (self.awaited.remove(worker), result) {
            (Some(Awaited::Step { parent, last }), Some(result)) => {
                self.on_step(parent, last, result, state);
            }
            (Some(Awaited::Step { parent, .. }), None) => {
                self.update_path(parent, |node| node.pending -= 1);
            }
            (Some(Awaited::Rating(node)), result) => {
                let value = result.and_then(|result| rating(&result.text));
                self.backpropagate(node, value.unwrap_or(UNRATED), state);
            }
            (None, _) => {}
        }
    }

    fn conclude(&self, builder: &ResultBuilder<'_>) -> Result<Outcome, RunError> {
        if let Some(attempt) = &self.last_attempt {
            return Ok(attempt.outcome(builder));
        }
        // Time may have run out while an answer waited for its judge.
        let unrated = |(index, node): (usize, &Node)| {
            (node.visits == 0 && node.answer.is_some()).then_some((index, UNRATED))
        };
        let mut leaves = self.leaves.clone();
        leaves.extend(self.nodes.iter().enumerate().filter_map(unrated));
        let &(best, _) = self.ranking(&leaves).first().ok_or_else(|| builder.no_answer_error())?;
        let (mut tally, mut agreeing) = (Tally::default(), 0);
        let winner = &self.nodes[best];
        for Node { answer, step, .. } in leaves.iter().map(|(node, _)| &self.nodes[*node]) {
            let (Some(answer), Some(step)) = (answer, step) else { continue };
            agreeing += u32::from(winner.answer.as_ref().is_some_and(|its| its.is_same(answer)));
            tally.add(answer.clone(), step, None);
        }
        let Outcome { mut output, .. } = builder.vote_outcome(&tally)?;
        output.answer = winner.answer.iter().map(|answer| &*answer.spelling).collect();
        // A step that gives an answer is written as the whole reply.
        output.text = winner.step.iter().map(|step| step.text.trim()).collect();
        output.agreement = f64::from(agreeing) / f64::from(tally.votes);
        Ok(Outcome {
            output,
            authors: winner.step.iter().map(|step| step.worker.clone()).collect(),
        })
    }
}

/// Reads a rating from 0 to 1 out of `Score: 7`, `7/10`, `70%` or `0.7`.
fn rating(reply: &str) -> Option<f64> {
    let is_bare = !reply.contains(char::is_alphabetic);
    let text =
        after_label(reply, &["score", "rating", "value"]).or(is_bare.then(|| reply.trim()))?;
    let text = first_line(text);
    let mut numerals = numerals(text);
    let first = numerals.next()?;
    let (score, after): (f64, _) = (first.parse().ok()?, text.split_once(first)?.1.trim_start());
    let scale = if after.starts_with('/') || after.starts_with("out of") {
        numerals.next()?.parse().ok()?
    } else if after.starts_with('%') {
        100.0
    } else if first.contains('.') && score <= 1.0 {
        1.0
    } else {
        10.0
    };
    Some(score / scale).filter(|value| (0.0..=1.0).contains(value))
}

#[cfg(test)]
mod tests {
    use ghostswarm_protocol::StrategyName;

    use super::*;
    use crate::swarm::strategies::simulation::{job, simulate};

    #[test]
    fn the_search_gives_up_when_every_reply_is_cut_off() {
        let (result, _) = simulate(job(StrategyName::Tree, 40), |_| "Well~".into());
        assert!(result.unwrap_err().message.contains("8 of 8 replies ran out"));
    }

    #[test]
    fn a_rating_is_read_on_any_usual_scale() {
        for reply in [
            "Step 2 holds.\n**Score:** 8",
            "8/10",
            "0.8",
            r#"{"score": 8}"#,
            "Rating: 4 out of 5",
            "80%",
        ] {
            assert_eq!(rating(reply), Some(0.8), "{reply}");
        }
        for reply in ["Final answer: 8", "Score: 42", "Score: high", "0/0", ""] {
            assert_eq!(rating(reply), None, "{reply}");
        }
    }
}
