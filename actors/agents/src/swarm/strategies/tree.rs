//! `tree`: Monte Carlo tree search over steps of reasoning.
//!
//! UCT selects a node, and workers write next steps for it side by side. The job's check or a
//! judge gives each step a value, which is backed up to the root.

use std::collections::HashMap;

use ghostswarm_protocol::{Pace, Prompt, RunError, RunId, Stop, StopReason, excerpt};

use super::Strategy;
use crate::swarm::{
    answer::Answer,
    check::{Attempt, briefing},
    crew::{Outcome, SwarmState, WorkerResult},
    reading::{first_line, labelled, last_code_block, numerals},
    stop_rule::CUT_OFF_DRAWS,
    tally::Tally,
    wording::{extended, informal, quoted, share, shortened, varied},
};

const STEP: &str = include_str!("../../../../prompts/step.md");
const LAST_STEP: &str = include_str!("../../../../prompts/last_step.md");
const RATE: &str = include_str!("../../../../prompts/rate.md");
const ROOT: usize = 0;
/// The steps that one expansion asks for.
const BRANCHES: u32 = 3;
const DEEPEST: usize = 6;
/// UCT's weight of the unknown. It is low, since a search has only some dozens of samples.
const EXPLORATION: f64 = 0.4;
/// The value of a step that the judge did not rate.
const UNRATED: f64 = 0.5;
/// An answer of this value is taken as it is. One below may be corrected by a further step.
const TRUSTED: f64 = 0.7;
/// A node whose subtree has a mean below this is given new branches.
const BARREN: f64 = 0.35;
/// The search ends when the values of one answer's leaves sum to this much more than another's.
const DECISIVE: f64 = 2.0;

#[derive(Default)]
struct Node {
    parent: usize,
    children: Vec<usize>,
    /// `None` for the root.
    step: Option<WorkerResult>,
    answer: Option<Answer>,
    /// What the check said of its answer.
    feedback: String,
    value: f64,
    visits: u32,
    total: f64,
    /// Steps on their way below it. They count as losses, so that parallel expansions part ways.
    pending: u32,
}

enum Awaited {
    /// Below this node. A last step's reply is an answer even if it marks none.
    Step { parent: usize, last: bool },
    /// Of this node, which joins the tree once it has one.
    Rating(usize),
}

pub(super) struct Tree {
    nodes: Vec<Node>,
    awaited: HashMap<RunId, Awaited>,
    /// Each time that an answer was reached: its node, and its value.
    leaves: Vec<(usize, f64)>,
    last_attempt: Option<Attempt>,
}

impl Tree {
    pub fn new() -> Self {
        let (awaited, leaves) = Default::default();
        Self { nodes: vec![Node::default()], awaited, leaves, last_attempt: None }
    }

    /// From the node up to the root's child.
    fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| Some(self.nodes[*node].parent))
            .take_while(|node| *node != ROOT)
    }

    fn update_path(&mut self, node: usize, update: impl Fn(&mut Node)) {
        for node in self.path(node).chain([ROOT]).collect::<Vec<_>>() {
            update(&mut self.nodes[node]);
        }
    }

    /// The node to expand. With no `exploration`, it is the end of the best line.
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
            let is_barren = total / f64::from(*visits) < BARREN
                && *visits as usize >= children.len().max(BRANCHES as usize).pow(2);
            let is_final = self.nodes[best].answer.is_some() && self.nodes[best].value >= TRUSTED;
            if is_barren || is_final || self.path(best).count() == DEEPEST {
                return at;
            }
            at = best;
        }
    }

    fn expand(&mut self, crew: &mut SwarmState) {
        let closing = crew.samples_left() <= BRANCHES;
        let parent = self.select(if closing { 0.0 } else { EXPLORATION });
        let last = closing || self.path(parent).count() + 1 == DEEPEST;
        let briefing = crew.job.check.as_deref().map(briefing).unwrap_or_default();
        let prompt = self.prompt(parent, [if last { LAST_STEP } else { STEP }, &briefing], crew);
        let prompt = std::sync::Arc::new(varied(prompt));
        for _ in 0..BRANCHES.min(crew.samples_left()) {
            self.awaited.insert(crew.sample(prompt.clone()), Awaited::Step { parent, last });
            self.update_path(parent, |node| node.pending += 1);
        }
    }

    fn prompt(&self, node: usize, [instructions, more]: [&str; 2], crew: &SwarmState) -> Prompt {
        let line = self.line(node);
        let most = share(&crew.job.prompt, crew.window, line.len() + 1);
        let quote =
            |(text, node): &(&str, &Node)| quoted("step", &shortened(text, most)) + &node.feedback;
        let steps: String = line.iter().map(quote).collect();
        extended(informal(&crew.job.prompt), [&*steps, instructions, more])
    }

    /// The steps that lead to a node, first to last.
    fn line(&self, node: usize) -> Vec<(&str, &Node)> {
        let nodes = self.path(node).map(|node| &self.nodes[node]);
        let mut line: Vec<_> =
            nodes.filter_map(|node| Some((node.step.as_ref()?.text.trim(), node))).collect();
        line.reverse();
        line
    }

    fn take_step(
        &mut self,
        parent: usize,
        last: bool,
        report: WorkerResult,
        crew: &mut SwarmState,
    ) {
        let read = if last { Answer::of } else { Answer::marked };
        let answer = read(&report.text, report.truncated);
        let is_candidate = answer.is_some() || last_code_block(&report.text).is_some();
        let attempt = Attempt::of(&report).filter(|each| is_candidate || each.checked.passed);
        let same = |child: &usize| {
            let Node { step, answer: theirs, .. } = &self.nodes[*child];
            *theirs == answer && step.as_ref().is_some_and(|step| step.text == report.text)
        };
        let twin = self.nodes[parent].children.iter().copied().find(same);
        let node = twin.unwrap_or_else(|| {
            self.nodes.push(Node { parent, step: Some(report), answer, ..Node::default() });
            self.nodes.len() - 1
        });
        if let Some(attempt) = attempt {
            crew.events.push(attempt.event());
            self.nodes[node].feedback =
                attempt.feedback(share(&crew.job.prompt, crew.window, 2 * DEEPEST));
            self.back_up(node, attempt.checked.passed.into(), crew);
            self.last_attempt = Some(attempt);
        } else if twin.is_some() {
            self.back_up(node, self.nodes[node].value, crew);
        } else if crew.is_starved() {
            self.back_up(node, UNRATED, crew);
        } else {
            let judge = crew.consult(self.prompt(node, [RATE, ""], crew));
            self.awaited.insert(judge, Awaited::Rating(node));
        }
    }

    fn back_up(&mut self, node: usize, value: f64, crew: &mut SwarmState) {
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
        let line = self.line(node);
        let step = line.last().map(|(text, _)| excerpt(first_line(text), 80)).unwrap_or_default();
        crew.tell(format!("Step at depth {}, valued {value:.1}: {step}", line.len()));
    }

    /// Each answer's best leaf and the sum of its leaves' values, highest first. Values are
    /// squared, so that one sound line outweighs several doubtful ones.
    fn ranking(&self, leaves: &[(usize, f64)]) -> Vec<(usize, f64)> {
        let key = |node: usize| self.nodes[node].answer.as_ref().map(|answer| &answer.key);
        let mut ranking: Vec<(usize, f64)> = Vec::new();
        for &(node, value) in leaves {
            match ranking.iter_mut().find(|(best, _)| key(*best) == key(node)) {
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
    fn advance(&mut self, crew: &mut SwarmState) -> Option<StopReason> {
        if self.last_attempt.as_ref().is_some_and(|attempt| attempt.checked.passed) {
            return Some(StopReason::Verified);
        }
        let ranking = self.ranking(&self.leaves);
        let sum = |place: usize| ranking.get(place).map_or(0.0, |(_, sum)| *sum);
        if crew.job.stop == Stop::Early && crew.job.check.is_none() && sum(0) - sum(1) >= DECISIVE {
            return Some(StopReason::Decided);
        }
        let is_empty =
            || self.last_attempt.is_none() && self.nodes.iter().all(|node| node.answer.is_none());
        if crew.drawn >= CUT_OFF_DRAWS && crew.cut_off == crew.drawn && is_empty() {
            return Some(StopReason::Undecided);
        }
        let overlap = if crew.job.pace == Some(Pace::Fast) { BRANCHES } else { 0 };
        while crew.in_flight <= overlap && crew.samples_left() > 0 && !crew.is_starved() {
            self.expand(crew);
        }
        crew.exhausted()
    }

    fn on_result(
        &mut self,
        worker: &RunId,
        report: Result<WorkerResult, RunError>,
        crew: &mut SwarmState,
    ) {
        let report = report.ok().filter(|report| !report.text.trim().is_empty());
        match (self.awaited.remove(worker), report) {
            (Some(Awaited::Step { parent, last }), Some(report)) => {
                self.take_step(parent, last, report, crew);
            }
            (Some(Awaited::Step { parent, .. }), None) => {
                self.update_path(parent, |node| node.pending -= 1);
            }
            (Some(Awaited::Rating(node)), report) => {
                let value = report.and_then(|report| rating(&report.text));
                self.back_up(node, value.unwrap_or(UNRATED), crew);
            }
            (None, _) => {}
        }
    }

    fn conclude(&self, reason: StopReason, crew: &SwarmState) -> Result<Outcome, RunError> {
        if let Some(attempt) = &self.last_attempt {
            return Ok(attempt.outcome(reason, crew));
        }
        // Time may have run out while an answer waited for its judge.
        let unrated = |(index, node): (usize, &Node)| {
            (node.visits == 0 && node.answer.is_some()).then_some((index, UNRATED))
        };
        let mut leaves = self.leaves.clone();
        leaves.extend(self.nodes.iter().enumerate().filter_map(unrated));
        let &(best, _) = self.ranking(&leaves).first().ok_or_else(|| crew.why_no_answer())?;
        let (mut tally, mut agreeing) = (Tally::default(), 0);
        let winner = &self.nodes[best];
        for Node { answer, step, .. } in leaves.iter().map(|(node, _)| &self.nodes[*node]) {
            let (Some(answer), Some(step)) = (answer, step) else { continue };
            agreeing += u32::from(winner.answer.as_ref().is_some_and(|its| its.key == answer.key));
            tally.add(answer.clone(), step, None);
        }
        let Outcome { mut output, .. } = crew.elect(&tally, reason)?;
        output.answer = winner.answer.iter().map(|answer| &*answer.spelling).collect();
        output.text =
            self.line(best).iter().map(|(text, _)| *text).collect::<Vec<_>>().join("\n\n");
        output.agreement = f64::from(agreeing) / f64::from(tally.votes);
        Ok(Outcome {
            output,
            authors: winner.step.iter().map(|step| step.worker.clone()).collect(),
        })
    }
}

/// From 0 to 1, out of `Score: 7`, `7/10`, `70%` or `0.7`.
fn rating(reply: &str) -> Option<f64> {
    let is_bare = !reply.contains(char::is_alphabetic);
    let text = labelled(reply, &["score", "rating", "value"]).or(is_bare.then(|| reply.trim()))?;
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
    use crate::swarm::strategies::rehearsal::{job, play};

    #[test]
    fn it_gives_up_when_every_reply_is_cut_off() {
        let (result, _) = play(job(StrategyName::Tree, 40), |_| "Well~".into());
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
