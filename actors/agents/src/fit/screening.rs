//! Finds the models that are not worth asking the remaining tasks.

use ghostswarm_cascades::Reply;

/// Models are screened after this many tasks.
pub(super) const SCREENING_TASKS: usize = 50;
/// A model is hopeless if one that costs no more is ahead of it by this share of the tasks, which
/// is about three standard errors. A merely weak model stays, since it can confirm an answer.
const HOPELESS_GAP: f64 = 0.3;
/// This many of the most accurate models always stay.
const ALWAYS_KEPT: usize = 3;

/// Returns whether each model is hopeless. `tasks` holds one reply of each model for each task.
pub(super) fn hopeless(tasks: &[Vec<Reply>], is_priced: bool) -> Vec<bool> {
    let totals = |model: usize| {
        let replies = tasks.iter().map(move |replies| &replies[model]);
        let cost: f64 = replies.clone().map(|it| if is_priced { it.usd } else { it.tokens }).sum();
        (replies.filter(|reply| reply.is_right).count() as f64 / tasks.len() as f64, cost)
    };
    let models: Vec<_> = (0..tasks.first().map_or(0, Vec::len)).map(totals).collect();
    let is_hopeless = |&(accuracy, cost): &(f64, f64)| {
        models.iter().filter(|other| other.0 > accuracy).count() >= ALWAYS_KEPT
            && models.iter().any(|other| other.0 >= accuracy + HOPELESS_GAP && other.1 <= cost)
    };
    models.iter().map(is_hopeless).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_model_that_is_far_behind_a_cheaper_one_is_dropped() {
        let models = [(9, 2.0), (8, 9.0), (8, 9.0), (7, 9.0), (3, 1.0), (3, 5.0)];
        let task = |task| {
            let reply = |(right, usd)| Reply { is_right: task < right, usd, ..Reply::default() };
            models.map(reply).to_vec()
        };
        let tasks: Vec<_> = (0..10).map(task).collect();
        assert_eq!(hopeless(&tasks, true), [false, false, false, false, false, true]);
    }
}
