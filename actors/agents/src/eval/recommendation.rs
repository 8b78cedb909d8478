//! Recommends the cheapest arm that is not shown to be worse than the best.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    metrics::{JudgedMetrics, Metrics},
    stats::PairedComparison,
};

/// The accepted chance of recommending a swarm that is no better, over all strategies together.
const SIGNIFICANCE_LEVEL: f64 = 0.05;
/// A gain in accuracy that is surely below this is not worth a swarm.
const MIN_USEFUL_GAIN: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = EvalChoice)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Swarm,
    NoSwarm,
    TooFewTasks,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Recommendation {
    pub choice: Choice,
    /// The recommended strategy, if the choice is a swarm.
    pub strategy: Option<String>,
    pub text: String,
}

impl Recommendation {
    /// Makes the recommendation. `arms` has the baseline first, or is empty if no task could be
    /// compared.
    pub fn of(arms: &[Metrics]) -> Self {
        let without = |choice, text| Self { choice, strategy: None, text };
        let swarms: Vec<_> =
            arms.iter().filter_map(|arm| Some((arm, arm.against_single?))).collect();
        let best = swarms.iter().max_by_key(|(arm, _)| (arm.right, std::cmp::Reverse(arm.tokens)));
        let Some(&(best, lead)) = best else {
            let text = "Too few tasks to tell: none has been answered in every way.";
            return without(Choice::TooFewTasks, text.into());
        };
        let (single, level) = (&arms[0], SIGNIFICANCE_LEVEL / swarms.len() as f64);
        let cost = |arm: &Metrics| {
            format!("{:.1} times the tokens", arm.tokens as f64 / single.tokens.max(1) as f64)
        };

        let better_arms = || swarms.iter().filter(|(_, paired)| paired.is_gain(level));
        let is_outdone = |arm: &Metrics| {
            better_arms()
                .any(|(other, _)| PairedComparison::of(&other.marks, &arm.marks).is_gain(level))
        };
        let chosen = better_arms().filter(|(arm, _)| !is_outdone(arm));
        if let Some((arm, paired)) = chosen.min_by_key(|(arm, _)| (arm.usd, arm.tokens)) {
            let [low, high] = paired.interval.map(|bound| bound * 100.0);
            let mut text = format!(
                "Use {}. It is {:.1} points more accurate than one answer (95% interval {low:.1} to {high:.1}), for {}.",
                arm.name,
                paired.difference * 100.0,
                cost(arm)
            );
            if best.right > arm.right {
                text += &format!(" The higher score of {} may be chance.", best.name);
            }
            return Self { choice: Choice::Swarm, strategy: Some(arm.name.clone()), text };
        }

        let split = format!(
            "Against one answer, {} won {} and lost {} of {} tasks, for {}",
            best.name,
            lead.wins,
            lead.losses,
            single.marks.len(),
            cost(best)
        );
        let hint = if arms.iter().all(|arm| arm.right == 0) {
            " No answer at all was right: check that the expected answers are short and exact."
        } else {
            ""
        };
        if swarms.iter().all(|(_, paired)| paired.interval[1] < MIN_USEFUL_GAIN) {
            let points = MIN_USEFUL_GAIN * 100.0;
            let text = format!(
                "Use no swarm. {split}. A gain of {points} points or more is unlikely.{hint}"
            );
            return without(Choice::NoSwarm, text);
        }
        let chance = if lead.wins > lead.losses { ", which may be chance" } else { "" };
        let text = format!(
            "Too few tasks to tell. {split}{chance}. Use no swarm until more tasks show a gain.{hint}"
        );
        without(Choice::TooFewTasks, text)
    }

    /// Makes the recommendation from a judge's verdicts. The strategies are not judged against each
    /// other, so the cheapest of those that beat the single answer is chosen.
    pub fn of_judged(arms: &[JudgedMetrics]) -> Self {
        let swarms = arms.get(1..).unwrap_or_default();
        let Some(best) = swarms.iter().max_by(|a, b| a.win_rate.total_cmp(&b.win_rate)) else {
            let text = "Too few tasks to tell: none has been answered and judged in every way.";
            return Self { choice: Choice::TooFewTasks, strategy: None, text: text.into() };
        };
        let split = |arm: &JudgedMetrics| {
            let JudgedMetrics { name, wins, ties, losses, .. } = arm;
            let cost = arm.tokens as f64 / arms[0].tokens.max(1) as f64;
            format!(
                "Against one answer, {name} won {wins}, tied {ties} and lost {losses}, for {cost:.1} times the tokens"
            )
        };
        let level = SIGNIFICANCE_LEVEL / swarms.len() as f64;
        let better = swarms.iter().filter(|arm| arm.wins > arm.losses && arm.p < level);
        if let Some(arm) = better.min_by_key(|arm| (arm.usd, arm.tokens)) {
            let text = format!("Use {}. {}.", arm.name, split(arm));
            return Self { choice: Choice::Swarm, strategy: Some(arm.name.clone()), text };
        }
        let split = split(best);
        let (choice, text) = if swarms.iter().all(|arm| arm.interval[1] < 0.5 + MIN_USEFUL_GAIN) {
            (Choice::NoSwarm, format!("Use no swarm. {split}."))
        } else {
            let advice = "Use no swarm until more tasks show a gain";
            (Choice::TooFewTasks, format!("Too few tasks to tell. {split}. {advice}."))
        };
        Self { choice, strategy: None, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a recommendation for arms that are given as name, number of tasks right and tokens. An
    /// arm's right answers are those of the first tasks.
    fn recommend(tasks: usize, arms: &[(&str, usize, u64)]) -> (Choice, Option<String>) {
        let marks = |right| (0..tasks).map(|task| task < right).collect::<Vec<_>>();
        let metrics = arms.iter().enumerate().map(|(index, &(name, right, tokens))| Metrics {
            name: name.into(),
            right,
            tokens,
            marks: marks(right),
            against_single: (index > 0)
                .then(|| PairedComparison::of(&marks(right), &marks(arms[0].1))),
            ..Metrics::default()
        });
        let Recommendation { choice, strategy, .. } =
            Recommendation::of(&metrics.collect::<Vec<_>>());
        (choice, strategy)
    }

    #[test]
    fn a_swarm_is_recommended_only_for_a_gain_that_chance_does_not_explain() {
        let choice =
            |tasks, single, vote| recommend(tasks, &[("single", single, 1), ("vote", vote, 3)]).0;
        assert_eq!(choice(20, 10, 16), Choice::Swarm);
        assert_eq!(choice(20, 10, 15), Choice::TooFewTasks);
        assert_eq!(choice(20, 20, 20), Choice::TooFewTasks);
        assert_eq!(choice(60, 60, 60), Choice::NoSwarm);
        assert_eq!(choice(20, 18, 10), Choice::NoSwarm);
        assert_eq!(recommend(0, &[]).0, Choice::TooFewTasks);
    }

    #[test]
    fn more_strategies_need_more_proof_and_a_costlier_one_must_be_better() {
        let pick = |a, b| recommend(100, &[("single", 50, 1), ("a", a, 3), ("b", b, 9)]).1;
        assert_eq!(pick(56, 50), None);
        assert_eq!(pick(70, 72).as_deref(), Some("a"));
        assert_eq!(pick(70, 90).as_deref(), Some("b"));
    }
}
