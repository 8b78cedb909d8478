//! Chooses the order, the depth and the thresholds that serve a target best.

use std::collections::HashMap;

use ghostswarm_protocol::FitTarget;

use crate::{
    data::{Example, mean, rounded},
    learner::{Learner, Standing},
    orders, wilson,
};

const STOP_THRESHOLDS: [f64; 13] =
    [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.998];
/// A precision is promised where a one-sided 80% lower bound meets it.
const PROMISE_Z: f64 = 0.84;
/// A task counts as right by this much of its confidence, and for the rest by its label. Labels alone
/// are so noisy that the best of many policies would mostly be the luckiest.
const TRUST_IN_CONFIDENCE: f64 = 0.75;
/// A plan of one call wins unless another scores this much more.
const WORTH_OF_ONE_CALL: f64 = 0.002;
const MAX_MARGIN: f64 = 0.02;
/// With a precision, the best answers to the remaining tasks matter this much beside the share that
/// is answered.
const WORTH_OF_THE_REST: f64 = 0.2;

#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub order: Vec<usize>,
    pub stop_at: f64,
    pub abstain_below: f64,
}

/// How a policy ended on one task.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trial {
    pub standing: Standing,
    pub abstained: bool,
    pub calls: usize,
    pub tokens: f64,
    pub usd: f64,
}

impl Policy {
    /// Follows the policy on a task. `after` gives the standing after a number of replies.
    pub fn play(&self, task: &Example, after: impl Fn(usize) -> Standing) -> Trial {
        let mut trial = Trial::default();
        for source in &self.order {
            trial.calls += 1;
            trial.tokens += task.replies[*source].tokens;
            trial.usd += task.replies[*source].usd;
            trial.standing = after(trial.calls);
            if trial.standing.confidence >= self.stop_at {
                break;
            }
        }
        let confidence = trial.standing.confidence;
        Trial { abstained: confidence < self.abstain_below || confidence == 0.0, ..trial }
    }
}

pub(crate) fn choose(learner: &Learner<'_>, target: FitTarget) -> Policy {
    let mut known = HashMap::<Vec<usize>, Vec<Standing>>::new();
    let mut best = (f64::NEG_INFINITY, Policy::default());
    for order in orders::propose(learner, target) {
        let mut stages = Vec::new();
        for depth in 1..=order.len() {
            let mut set = order[..depth].to_vec();
            set.sort_unstable();
            let standings = known.entry(set).or_insert_with_key(|set| learner.cross_validated(set));
            stages.push(standings.clone());
            for stop_at in stop_thresholds(target, depth) {
                let policy = Policy { order: order[..depth].to_vec(), stop_at, abstain_below: 0.0 };
                let candidate = assess(learner, target, policy, &stages);
                if candidate.0 > best.0 {
                    best = candidate;
                }
            }
        }
    }
    best.1
}

fn stop_thresholds(target: FitTarget, depth: usize) -> Vec<f64> {
    let lowest = if let FitTarget::Precision(precision) = target { precision } else { 0.0 };
    let useful = STOP_THRESHOLDS.into_iter().filter(|stop_at| depth > 1 && *stop_at >= lowest);
    useful.chain([1.0]).collect()
}

/// Returns a policy's score, and the policy with its threshold for abstaining.
fn assess(
    learner: &Learner<'_>,
    target: FitTarget,
    mut policy: Policy,
    stages: &[Vec<Standing>],
) -> (f64, Policy) {
    let tasks = &learner.ordinary;
    let play = |task: usize| policy.play(tasks[task], |calls| stages[calls - 1][task]);
    let trials: Vec<_> = (0..tasks.len()).map(play).collect();
    let cost = mean(tasks.iter().zip(&trials).map(|(task, trial)| {
        policy.order[..trial.calls].iter().map(|it| learner.cost(&task.replies[*it])).sum::<f64>()
    }));
    let standings: Vec<_> = trials.iter().map(|trial| trial.standing).collect();
    let accuracy = mean(standings.iter().map(credit));
    // Each factor is the gain that justifies multiplying the cost by e.
    let score = match target {
        FitTarget::Precision(precision) => {
            let rest = mean(standings.iter().map(|it| it.confidence.powi(2)));
            let (threshold, answered) = threshold_for(precision, standings);
            policy.abstain_below = threshold;
            answered + WORTH_OF_THE_REST * rest - 0.015 * cost.ln()
        }
        FitTarget::UsdPerTask(budget) => match mean(trials.iter().map(|trial| trial.usd)) {
            // If no policy is within the budget, the cheapest wins.
            usd if usd > f64::from(budget) * (1.0 + 1e-6) => -1.0 - usd,
            _ => accuracy - 0.004 * cost.ln(),
        },
        FitTarget::Best => accuracy - 0.0003 * cost.ln(),
    };
    let is_within_budget = score > -1.0;
    let is_simple = policy.order.len() == 1 && is_within_budget;
    (score + if is_simple { WORTH_OF_ONE_CALL } else { 0.0 }, policy)
}

fn credit(standing: &Standing) -> f64 {
    TRUST_IN_CONFIDENCE * standing.confidence
        + (1.0 - TRUST_IN_CONFIDENCE) * f64::from(standing.is_right)
}

/// Returns the lowest confidence at which answers keep the precision, and the share of the tasks
/// that reach it. The threshold is 1 if there is none.
fn threshold_for(precision: f64, mut standings: Vec<Standing>) -> (f64, f64) {
    standings.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    let (mut found, mut answered, mut credited, mut right) = ((1.0, 0.0), 0.0, 0.0, 0.0);
    // A threshold cannot part tasks of equal confidence.
    for equal in standings.chunk_by(|a, b| a.confidence == b.confidence) {
        answered += equal.len() as f64;
        credited += equal.iter().map(credit).sum::<f64>();
        right += equal.iter().filter(|it| it.is_right).count() as f64;
        // The labels alone must agree, in case the confidence is poorly calibrated.
        let holds = wilson::bound(credited, answered, -PROMISE_Z) >= precision
            && right >= precision * answered;
        if holds && equal[0].confidence > 0.0 {
            found = (equal[0].confidence, answered / standings.len() as f64);
        }
    }
    let (lowest, share) = found;
    if share == 0.0 {
        return found;
    }
    // The final weights differ a little from those of the folds. A margin keeps a large group of
    // like tasks from falling just below the threshold.
    let next = standings.iter().map(|it| it.confidence).find(|it| *it < lowest).unwrap_or(0.0);
    (rounded(lowest - ((lowest - next) / 2.0).min(MAX_MARGIN)), share)
}
