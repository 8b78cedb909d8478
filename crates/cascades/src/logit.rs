//! A conditional logit with a ridge penalty, fitted by Newton's method.

use nalgebra::{DMatrix, DVector};

const MAX_ITERATIONS: usize = 20;
/// The fit ends once no weight moves further than this.
const TOLERANCE: f64 = 0.02;
/// A longer step is shortened, since Newton's method can overshoot far from the optimum.
const MAX_STEP: f64 = 2.0;

/// One choice among options, with a column of `features` for each.
pub(crate) struct Observation<'a> {
    pub features: &'a DMatrix<f64>,
    pub chosen: usize,
    pub importance: f64,
}

/// Returns the chance of each option.
pub(crate) fn chances(features: &DMatrix<f64>, weights: &DVector<f64>) -> DVector<f64> {
    let mut scores = features.tr_mul(weights);
    let highest = scores.max();
    scores.apply(|score| *score = (*score - highest).exp());
    let total = scores.sum();
    scores / total
}

/// Returns the weights of the highest penalised likelihood. Each weight has its own `ridge`.
pub(crate) fn fit(observations: &[Observation<'_>], ridge: &DVector<f64>) -> DVector<f64> {
    let mut weights = DVector::<f64>::zeros(ridge.len());
    let (mut expected, mut centred) = (weights.clone(), weights.clone());
    for _ in 0..MAX_ITERATIONS {
        let mut gradient = -ridge.component_mul(&weights);
        let mut hessian = DMatrix::from_diagonal(ridge);
        for &Observation { features, chosen, importance } in observations {
            let chances = chances(features, &weights);
            expected.gemv(1.0, features, &chances, 0.0);
            for (option, column) in features.column_iter().enumerate() {
                centred.copy_from(&column);
                centred -= &expected;
                // This fills only the lower triangle, which is all that `cholesky` reads.
                hessian.syger(importance * chances[option], &centred, &centred, 1.0);
                if option == chosen {
                    gradient.axpy(importance, &centred, 1.0);
                }
            }
        }
        let Some(factors) = hessian.cholesky() else { break };
        let step = factors.solve(&gradient);
        let longest = step.amax();
        weights.axpy((MAX_STEP / longest).min(1.0), &step, 1.0);
        if longest < TOLERANCE {
            break;
        }
    }
    weights
}
