//! Confidence intervals and significance tests for counts of right and wrong answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The z-score of a two-sided 95% interval.
const Z: f64 = 1.96;

/// Wilson's 95% interval for a share, which stays sound for few tasks and near 0 or 1.
pub fn interval(right: usize, tasks: usize) -> [f64; 2] {
    let (right, tasks) = (right as f64, tasks as f64);
    let spread = Z * (right * (tasks - right) / tasks + Z * Z / 4.0).sqrt();
    [-spread, spread].map(|by| ((right + Z * Z / 2.0 + by) / (tasks + Z * Z)).clamp(0.0, 1.0))
}

/// A comparison of two arms on the same tasks. Only the tasks on which they differ tell them apart.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct PairedComparison {
    /// Tasks that only this arm got right.
    pub wins: usize,
    pub losses: usize,
    /// The difference in accuracy.
    pub difference: f64,
    /// Bonett and Price's 95% interval for the difference.
    pub interval: [f64; 2],
    /// The chance of so uneven a split between equal arms: McNemar's exact test, two-sided.
    pub p: f64,
}

impl PairedComparison {
    pub fn of(ours: &[bool], theirs: &[bool]) -> Self {
        let count = |pair| ours.iter().zip(theirs).filter(|found| *found == pair).count();
        let (wins, losses) = (count((&true, &false)), count((&false, &true)));
        let tasks = ours.len() as f64;
        let [won, lost] = [wins, losses].map(|count| (count as f64 + 1.0) / (tasks + 2.0));
        let spread = Z * ((won + lost - (won - lost).powi(2)) / (tasks + 2.0)).sqrt();
        Self {
            wins,
            losses,
            difference: (wins as f64 - losses as f64) / tasks,
            interval: [-spread, spread].map(|by| (won - lost + by).clamp(-1.0, 1.0)),
            p: sign_test(wins.min(losses), wins + losses),
        }
    }

    pub fn is_gain(&self, level: f64) -> bool {
        self.wins > self.losses && self.p < level
    }
}

/// Returns the two-sided p-value of the sign test. It works in logarithms, because 2^-n is too
/// small for a float past a thousand tasks.
fn sign_test(fewer: usize, all: usize) -> f64 {
    let (mut log_chance, mut tail) = (-(all as f64) * 2f64.ln(), 0.0);
    for count in 0..=fewer {
        tail += log_chance.exp();
        log_chance += ((all - count) as f64 / (count + 1) as f64).ln();
    }
    (2.0 * tail).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn close(found: &[f64], expected: &[f64]) {
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 5e-4), "{found:?}");
    }

    #[test]
    fn intervals_match_known_values() {
        close(&interval(8, 10), &[0.4902, 0.9433]);
        close(&interval(0, 20), &[0.0, 0.1611]);
        close(&interval(20, 20), &[0.8389, 1.0]);
    }

    #[test]
    fn the_sign_test_is_exact_for_few_tasks_and_many() {
        let found = [(0, 0), (0, 5), (0, 6), (2, 12), (5, 10), (4900, 10_000)];
        close(&found.map(|(a, b)| sign_test(a, b)), &[1.0, 0.0625, 0.03125, 0.0386, 1.0, 0.0466]);
    }
}
