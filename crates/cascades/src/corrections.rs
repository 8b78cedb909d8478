//! Adds tasks that a person has corrected to the training tasks.
//!
//! People correct the rows that were doubtful or wrong, so at full weight these would teach that
//! every answer is less reliable than it is. The tasks are therefore put in strata, by the confidence
//! and the outcome under a fit without them, and each stratum keeps the total weight that its
//! ordinary tasks give it. Corrected tasks then show what hard tasks are like, but not how common
//! they are.

use crate::{data::Example, learner::Learner};

const CONFIDENCE_BANDS: usize = 3;
/// This keeps a little weight for a stratum that has no ordinary task.
const SMOOTHING: f64 = 0.5;

/// `sources` are those of the fit that decides the strata.
pub(crate) fn add<'a>(learner: &mut Learner<'a>, corrected: &[&'a Example], sources: &[usize]) {
    let (weights, ordinary) = (learner.weights(sources), learner.ordinary.len());
    let tasks: Vec<&'a Example> = learner.ordinary.iter().chain(corrected).copied().collect();
    let standings: Vec<_> =
        tasks.iter().map(|it| learner.standing(sources, &weights, it)).collect();
    let mut usual: Vec<_> = standings[..ordinary].iter().map(|it| it.confidence).collect();
    usual.sort_by(f64::total_cmp);
    let strata = standings.iter().map(|standing| {
        let rank = usual.partition_point(|other| *other < standing.confidence).min(ordinary - 1);
        2 * (rank * CONFIDENCE_BANDS / ordinary) + usize::from(standing.is_right)
    });
    let strata: Vec<_> = strata.collect();
    let sizes = |strata: &[usize]| {
        let mut sizes = [SMOOTHING; 2 * CONFIDENCE_BANDS];
        strata.iter().for_each(|stratum| sizes[*stratum] += 1.0);
        sizes
    };
    let (fair, all) = (sizes(&strata[..ordinary]), sizes(&strata));
    learner.training =
        tasks.into_iter().zip(strata.iter().map(|it| fair[*it] / all[*it])).collect();
}
