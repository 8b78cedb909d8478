//! Proposes orders in which to ask the sources.

use std::collections::HashMap;

use ghostswarm_protocol::FitTarget;

use crate::{
    data::{MAX_STEPS, mean},
    learner::{Learner, Standing},
};

/// A source's gain is divided by its cost to each of these powers, for one order each.
const COST_POWERS: [f64; 2] = [0.5, 1.0];
/// The most accurate sources are also tried cheapest first, in sets of these sizes.
const SORTED_SIZES: [usize; 3] = [3, 5, MAX_STEPS];

/// Returns the most accurate sources, the best first.
pub(crate) fn strongest(learner: &Learner<'_>) -> Vec<usize> {
    let mut sources: Vec<_> = (0..learner.steps.len()).collect();
    sources.sort_by(|a, b| learner.steps[*b].accuracy.total_cmp(&learner.steps[*a].accuracy));
    sources.truncate(MAX_STEPS);
    sources
}

/// Returns the orders worth trying.
pub(crate) fn propose(learner: &Learner<'_>, target: FitTarget) -> Vec<Vec<usize>> {
    let (sources, strongest) = (0..learner.steps.len(), strongest(learner));
    if learner.is_one_model {
        return vec![strongest];
    }
    let costs: Vec<_> = sources.clone().map(|source| learner.mean_cost(source)).collect();
    let cheapest_first = |size: usize| {
        let mut order: Vec<_> = strongest.iter().copied().take(size).collect();
        order.sort_by(|a, b| costs[*a].total_cmp(&costs[*b]));
        order
    };
    let mut orders = Vec::from(SORTED_SIZES.map(cheapest_first));
    orders.push(strongest);
    // Forward selection finds cheap models that add something. Where cost does not matter, it
    // mostly finds models that were lucky on these tasks.
    if target != FitTarget::Best {
        let mut scores = HashMap::new();
        let mut score = |mut set: Vec<usize>| {
            set.sort_unstable();
            *scores.entry(set).or_insert_with_key(|set| quadratic_score(&learner.in_sample(set)))
        };
        orders.extend(COST_POWERS.map(|power| select(&costs, power, &mut score)));
    }
    orders.extend(sources.map(|source| vec![source]));
    orders
}

/// Adds the source of the highest gain over cost, until none gains anything.
fn select(costs: &[f64], power: f64, score: &mut impl FnMut(Vec<usize>) -> f64) -> Vec<usize> {
    let (mut order, mut so_far) = (Vec::new(), 0.0_f64);
    while order.len() < MAX_STEPS {
        let unused = (0..costs.len()).filter(|source| !order.contains(source));
        let scored = unused.map(|source| (source, score([&order[..], &[source]].concat())));
        let worth = |(source, score): &(usize, f64)| (score - so_far) / costs[*source].powf(power);
        let best = scored.max_by(|a, b| worth(a).total_cmp(&worth(b)));
        let Some((source, score)) = best.filter(|(_, score)| *score > so_far) else { break };
        order.push(source);
        so_far = score;
    }
    order
}

/// A proper score that rises both with accuracy and with knowing which answers are right. The
/// likelihood would not do, because it also rewards a model for being predictably wrong.
fn quadratic_score(standings: &[Standing]) -> f64 {
    mean(standings.iter().map(|it| it.confidence * (2.0 * f64::from(it.is_right) - it.confidence)))
}
