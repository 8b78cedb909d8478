//! Proposes orders in which to ask the sources, by forward selection on gain over cost.

use std::collections::HashMap;

use crate::{
    data::{MAX_STEPS, mean},
    learner::{Learner, Standing},
};

/// A source's gain is divided by its cost to each of these powers, for one order each.
const COST_POWERS: [f64; 3] = [0.0, 0.5, 1.0];
/// The strongest sources are also tried cheapest first, in sets of these sizes.
const SORTED_SIZES: [usize; 3] = [3, 5, MAX_STEPS];

/// Returns the orders worth trying. The first pays no regard to cost.
pub(crate) fn propose(learner: &Learner<'_>) -> Vec<Vec<usize>> {
    let sources = learner.steps.len();
    if learner.is_one_model {
        return vec![(0..sources.min(MAX_STEPS)).collect()];
    }
    let costs: Vec<_> = (0..sources).map(|source| learner.mean_cost(source)).collect();
    let mut scores = HashMap::new();
    let mut score = |mut set: Vec<usize>| {
        set.sort_unstable();
        *scores.entry(set).or_insert_with_key(|set| quadratic_score(&learner.in_sample(set)))
    };
    let mut orders = Vec::from(COST_POWERS.map(|power| select(&costs, power, &mut score)));
    for size in SORTED_SIZES {
        let mut strongest: Vec<_> = orders[0].iter().copied().take(size).collect();
        strongest.sort_by(|a, b| costs[*a].total_cmp(&costs[*b]));
        orders.push(strongest);
    }
    orders.extend((0..sources).map(|source| vec![source]));
    orders.retain(|order| !order.is_empty());
    orders
}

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
