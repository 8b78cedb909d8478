//! When a lesson's record is better than chance.
//!
//! Each task is tried once with the lesson and once without, and only those count on which the two
//! differ. Wald's sequential test weighs "either is as likely to win" against "the lesson wins four
//! in five". However long it goes on, a lesson that does nothing reaches the upper bound with a
//! probability of at most 1 in `KEEP_AT`.

use ghostswarm_protocol::TrialScore;

const KEEP_AT: f64 = 50.0;
const DROP_AT: f64 = 0.1;
/// How much a win, and a loss, changes the ratio of the two likelihoods.
const WIN: f64 = 0.8 / 0.5;
const LOSS: f64 = 0.2 / 0.5;
/// A lesson that is not ahead after so many tasks is not worth more, nor is any after the second.
const AHEAD_BY: u32 = 20;
const MOST_TASKS: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finding {
    Helps,
    DoesNot,
    /// It is ahead, but by too little, and the trial is over.
    Unproven,
}

pub(super) trait Evidence {
    fn add(&mut self, with: bool, without: bool);
    fn finding(&self) -> Option<Finding>;
}

impl Evidence for TrialScore {
    fn add(&mut self, with: bool, without: bool) {
        self.tasks += 1;
        self.passed_with += u32::from(with);
        self.passed_without += u32::from(without);
        self.wins += u32::from(with && !without);
        self.losses += u32::from(without && !with);
    }

    fn finding(&self) -> Option<Finding> {
        let ratio = WIN.powi(self.wins as i32) * LOSS.powi(self.losses as i32);
        if ratio >= KEEP_AT {
            Some(Finding::Helps)
        } else if ratio <= DROP_AT || (self.tasks >= AHEAD_BY && self.wins <= self.losses) {
            Some(Finding::DoesNot)
        } else {
            (self.tasks >= MOST_TASKS).then_some(Finding::Unproven)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 10,000 lessons that change the rate of success so, how many are kept.
    fn kept(without: f64, with: f64) -> usize {
        let mut dice = fastrand::Rng::with_seed(1);
        let trial = |_: &u32| {
            let mut score = TrialScore::default();
            while score.finding().is_none() {
                score.add(dice.f64() < with, dice.f64() < without);
            }
            score.finding() == Some(Finding::Helps)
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
