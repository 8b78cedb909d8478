//! Decides whether a lesson's trial results are better than chance.
//!
//! Each task is tried once with the lesson and once without, and only the tasks on which the two
//! results differ count. Wald's sequential test weighs "either is as likely to win" against "the
//! lesson wins four in five". However long the trial goes on, a lesson that does nothing reaches
//! the upper bound with a probability of at most 1 in `KEEP_AT`.

use ghostswarm_protocol::TrialScore;

const KEEP_AT: f64 = 50.0;
const DROP_AT: f64 = 0.1;
/// How much a win, and a loss, changes the ratio of the two likelihoods.
const WIN: f64 = 0.8 / 0.5;
const LOSS: f64 = 0.2 / 0.5;
/// A lesson is dropped if it has no more wins than losses after this many tasks.
const AHEAD_BY: u32 = 20;
/// A trial ends after this many tasks, whatever its score.
const MAX_TASKS: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Helps,
    DoesNotHelp,
    /// The lesson is ahead, but by too little, and the trial has reached `MAX_TASKS`.
    Unproven,
}

/// Adds one task to the score, given whether it passed with the lesson and without it.
pub(super) fn record(score: &mut TrialScore, with: bool, without: bool) {
    score.tasks += 1;
    score.passed_with += u32::from(with);
    score.passed_without += u32::from(without);
    score.wins += u32::from(with && !without);
    score.losses += u32::from(without && !with);
}

/// Returns `None` while the trial needs more tasks.
pub(super) fn verdict(score: &TrialScore) -> Option<Verdict> {
    let ratio = WIN.powi(score.wins as i32) * LOSS.powi(score.losses as i32);
    if ratio >= KEEP_AT {
        Some(Verdict::Helps)
    } else if ratio <= DROP_AT || (score.tasks >= AHEAD_BY && score.wins <= score.losses) {
        Some(Verdict::DoesNotHelp)
    } else {
        (score.tasks >= MAX_TASKS).then_some(Verdict::Unproven)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates 10,000 trials with the given success rates, and counts the lessons that are kept.
    fn kept(without: f64, with: f64) -> usize {
        let mut rng = fastrand::Rng::with_seed(1);
        let trial = |_: &u32| {
            let mut score = TrialScore::default();
            while verdict(&score).is_none() {
                record(&mut score, rng.f64() < with, rng.f64() < without);
            }
            verdict(&score) == Some(Verdict::Helps)
        };
        (0..10_000).filter(trial).count()
    }

    #[test]
    fn chance_is_seldom_kept_harm_all_but_never_and_a_large_gain_nearly_always() {
        for rate in [0.1, 0.5, 0.9] {
            assert!(kept(rate, rate) <= 200, "{}", kept(rate, rate));
        }
        assert!(kept(0.6, 0.3) <= 2, "{}", kept(0.6, 0.3));
        assert!(kept(0.4, 0.9) >= 9700, "{}", kept(0.4, 0.9));
    }
}
