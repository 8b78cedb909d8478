//! Fits a cascade, and estimates its figures by repeating the whole fit without each fold.

use ghostswarm_protocol::{CascadePlan, CascadeReport, FitTarget};

use crate::{
    corrections,
    data::{Example, Labelled},
    learner::{FOLDS, Learner},
    notes, orders,
    policy::{self, Trial},
    report, signs,
};

/// `data` must have a source, and at least [`crate::MIN_TASKS`] tasks that are not corrected ones.
pub fn fit(data: &Labelled, target: FitTarget) -> (CascadePlan, CascadeReport) {
    let learner = learner(data, data.ordinary());
    let policy = policy::choose(&learner, target);
    let weights = |set: Vec<usize>| {
        let sources: Vec<_> = set.into_iter().map(|step| policy.order[step]).collect();
        learner.weights(&sources).as_slice().to_vec()
    };
    let sets = signs::sets(policy.order.len(), learner.is_one_model);
    let plan = CascadePlan {
        steps: policy.order.iter().map(|source| learner.steps[*source].clone()).collect(),
        weights: sets.into_iter().map(weights).collect(),
        stop_at: policy.stop_at,
        abstain_below: policy.abstain_below,
        precision: if let FitTarget::Precision(precision) = target { precision } else { 0.0 },
    };
    let trials: Vec<_> = (0..FOLDS).flat_map(|fold| held_out(data, target, fold)).collect();
    let mut report = report::of(data, &trials);
    notes::add(&mut report, &plan, target);
    (plan, report)
}

fn learner<'a>(data: &'a Labelled, ordinary: Vec<&'a Example>) -> Learner<'a> {
    let mut learner = Learner::new(data, ordinary);
    let corrected: Vec<_> = data.examples.iter().filter(|example| example.is_corrected).collect();
    if !corrected.is_empty() {
        let strongest = orders::strongest(&learner);
        corrections::add(&mut learner, &corrected, &strongest);
    }
    learner
}

/// Returns how one fold's tasks end under a cascade that knows nothing of them. The choice of
/// models and thresholds is repeated too, since it flatters the tasks on which it is made.
fn held_out(data: &Labelled, target: FitTarget, fold: usize) -> Vec<Trial> {
    let part = |is_held_out: bool| -> Vec<_> {
        let tasks = data.ordinary().into_iter().enumerate();
        tasks.filter(|(index, _)| (index % FOLDS == fold) == is_held_out).map(|it| it.1).collect()
    };
    let learner = learner(data, part(false));
    let policy = policy::choose(&learner, target);
    let order = &policy.order;
    let weights: Vec<_> = (1..=order.len()).map(|calls| learner.weights(&order[..calls])).collect();
    let play = |task: &Example| {
        policy.play(task, |calls| learner.standing(&order[..calls], &weights[calls - 1], task))
    };
    part(true).into_iter().map(play).collect()
}
