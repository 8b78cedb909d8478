//! The signs that an answer is right, and the confidence that they give.

use ghostswarm_protocol::{CascadePlan, CascadeStep, Spread};
use nalgebra::{DMatrix, DVector};

use crate::{
    data::{Reading, rounded},
    logit,
};

/// No number of labels justifies certainty, so a threshold of 1 is never reached.
const MAX_CONFIDENCE: f64 = 0.9999;
/// An unusual length or log-probability counts as at most this many deviations.
const MAX_DEVIATIONS: f64 = 3.0;

// These are the rows of the features that all models share. An answer has the first four, summed
// over the replies that give it, and "none of these" has the others.
const LOG_ODDS: usize = 0;
const VOTES: usize = 1;
const LENGTH: usize = 2;
const LOGPROB: usize = 3;
const NONE: usize = 4;
const MEAN_LENGTH: usize = 5;
const SHARED_RIDGE: [f64; 6] = [1.0, 1.0, 2.0, 2.0, 0.1, 2.0];
/// Each model also has a vote and a length of its own, which rest on fewer replies.
const OWN_RIDGE: [f64; 2] = [10.0, 40.0];

/// The answer that is likeliest to be right.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leader {
    /// The index of the first reply that gives it.
    pub reply: usize,
    pub confidence: f64,
}

/// Returns the leader among a job's replies, or `None` if none gives an answer. Each reply comes
/// with the index of its step, in rising order. Steps whose nodes failed are left out.
pub fn leader(plan: &CascadePlan, replies: &[(usize, Reading)]) -> Option<Leader> {
    // The steps cannot tell this, since a fit of many models may have kept only one.
    let is_one_model = plan.weights.first()?.len() == SHARED_RIDGE.len();
    let set = match is_one_model {
        true => replies.len(),
        false => replies.iter().map(|(step, _)| 1_usize << step).sum(),
    };
    let weights = DVector::from_column_slice(plan.weights.get(set.checked_sub(1)?)?);
    let replies = replies.iter().map(|(step, reading)| (&plan.steps[*step], reading));
    Options::of(replies, is_one_model).leader(&weights)
}

/// Lists the sets of steps in the order of a plan's `weights`. The samples of one model are alike,
/// so only their number matters.
pub(crate) fn sets(steps: usize, is_one_model: bool) -> Vec<Vec<usize>> {
    if is_one_model {
        return (1..=steps).map(|count| (0..count).collect()).collect();
    }
    let members = |set: usize| (0..steps).filter(|step| set & (1 << step) != 0).collect();
    (1..1_usize << steps).map(members).collect()
}

pub(crate) fn ridge(replies: usize, is_one_model: bool) -> DVector<f64> {
    let own = OWN_RIDGE.repeat(if is_one_model { 0 } else { replies });
    DVector::from_vec([&SHARED_RIDGE[..], &own].concat())
}

pub(crate) fn log_length(reading: &Reading) -> Option<f64> {
    reading.output_tokens.map(|tokens| (tokens as f64).ln_1p())
}

/// The distinct answers to a task, followed by "none of these".
pub(crate) struct Options {
    /// The index of the first reply that gives each answer.
    pub authors: Vec<usize>,
    pub features: DMatrix<f64>,
}

impl Options {
    pub fn of<'a>(
        replies: impl ExactSizeIterator<Item = (&'a CascadeStep, &'a Reading)>,
        is_one_model: bool,
    ) -> Self {
        let count = replies.len();
        let rows = SHARED_RIDGE.len() + if is_one_model { 0 } else { OWN_RIDGE.len() * count };
        let (mut answers, mut authors) = (Vec::new(), Vec::new());
        let (mut cells, mut mean_length) = (vec![0.0; rows * (count + 1)], 0.0);
        for (index, (step, reading)) in replies.enumerate() {
            let length = deviations(log_length(reading), Some(step.length));
            mean_length += length / count as f64;
            let Some(answer) = reading.answer else { continue };
            let option = answers.iter().position(|known| *known == answer).unwrap_or_else(|| {
                answers.push(answer);
                authors.push(index);
                answers.len() - 1
            });
            let column = &mut cells[option * rows..][..rows];
            let accuracy = step.accuracy.clamp(0.01, 0.99);
            column[LOG_ODDS] += (accuracy / (1.0 - accuracy)).ln();
            column[VOTES] += 1.0;
            column[LENGTH] += length;
            column[LOGPROB] += deviations(reading.logprob, step.logprob);
            if !is_one_model {
                let own = SHARED_RIDGE.len() + OWN_RIDGE.len() * index;
                (column[own], column[own + 1]) = (1.0, length);
            }
        }
        let none = authors.len() * rows;
        (cells[none + NONE], cells[none + MEAN_LENGTH]) = (1.0, mean_length);
        cells.truncate(none + rows);
        Self { features: DMatrix::from_vec(rows, authors.len() + 1, cells), authors }
    }

    pub fn leader(&self, weights: &DVector<f64>) -> Option<Leader> {
        let chances = logit::chances(&self.features, weights);
        // The options are reversed so that a tie goes to the earlier reply.
        let options = self.authors.iter().enumerate().rev();
        let (option, &reply) = options.max_by(|a, b| chances[a.0].total_cmp(&chances[b.0]))?;
        Some(Leader { reply, confidence: rounded(chances[option]).min(MAX_CONFIDENCE) })
    }
}

/// Returns how far a value is from the model's usual one. An unknown value counts as usual.
fn deviations(value: Option<f64>, usual: Option<Spread>) -> f64 {
    value.zip(usual).map_or(0.0, |(value, Spread { mean, deviation })| {
        ((value - mean) / deviation).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    })
}
