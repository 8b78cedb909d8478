//! The recommendation: the cheapest way that is not shown to be worse than the best.

use serde::Serialize;

use super::{stats::Paired, summary::Figures};

/// The chance that we take of recommending a swarm that is no better, over all strategies together.
const RISK: f64 = 0.05;
/// A gain in accuracy that is surely below this is not worth a swarm.
const WORTHWHILE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Swarm,
    NoSwarm,
    TooFewTasks,
}

#[derive(Serialize)]
pub struct Advice {
    pub choice: Choice,
    /// Which swarm.
    pub strategy: Option<String>,
    pub text: String,
}

impl Advice {
    /// `arms` has one answer first, or is empty if no task could be compared.
    pub fn of(arms: &[Figures]) -> Self {
        let without = |choice, text| Self { choice, strategy: None, text };
        let swarms: Vec<_> =
            arms.iter().filter_map(|arm| Some((arm, arm.against_single?))).collect();
        let best = swarms.iter().max_by_key(|(arm, _)| (arm.right, std::cmp::Reverse(arm.tokens)));
        let Some(&(best, lead)) = best else {
            let text = "Too few tasks to tell: none has been answered in every way.";
            return without(Choice::TooFewTasks, text.into());
        };
        let (single, level) = (&arms[0], RISK / swarms.len() as f64);
        let cost = |arm: &Figures| {
            format!("{:.1} times the tokens", arm.tokens as f64 / single.tokens.max(1) as f64)
        };

        let gainers = || swarms.iter().filter(|(_, paired)| paired.is_gain(level));
        let is_outdone = |arm: &Figures| {
            gainers().any(|(other, _)| Paired::of(&other.marks, &arm.marks).is_gain(level))
        };
        let chosen = gainers().filter(|(arm, _)| !is_outdone(arm));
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
        if swarms.iter().all(|(_, paired)| paired.interval[1] < WORTHWHILE) {
            let points = WORTHWHILE * 100.0;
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
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each arm gets the first so many of `tasks` right, for so many tokens.
    fn advice(tasks: usize, arms: &[(&str, usize, u64)]) -> (Choice, Option<String>) {
        let marks = |right| (0..tasks).map(|task| task < right).collect::<Vec<_>>();
        let figures = arms.iter().enumerate().map(|(index, &(name, right, tokens))| Figures {
            name: name.into(),
            right,
            tokens,
            marks: marks(right),
            against_single: (index > 0).then(|| Paired::of(&marks(right), &marks(arms[0].1))),
            ..Figures::default()
        });
        let Advice { choice, strategy, .. } = Advice::of(&figures.collect::<Vec<_>>());
        (choice, strategy)
    }

    #[test]
    fn a_swarm_is_recommended_only_for_a_gain_that_chance_does_not_explain() {
        let choice =
            |tasks, single, vote| advice(tasks, &[("single", single, 1), ("vote", vote, 3)]).0;
        assert_eq!(choice(20, 10, 16), Choice::Swarm);
        assert_eq!(choice(20, 10, 15), Choice::TooFewTasks);
        assert_eq!(choice(20, 20, 20), Choice::TooFewTasks);
        assert_eq!(choice(60, 60, 60), Choice::NoSwarm);
        assert_eq!(choice(20, 18, 10), Choice::NoSwarm);
        assert_eq!(advice(0, &[]).0, Choice::TooFewTasks);
    }

    #[test]
    fn more_strategies_need_more_proof_and_the_dearer_must_earn_its_cost() {
        let pick = |a, b| advice(100, &[("single", 50, 1), ("a", a, 3), ("b", b, 9)]).1;
        assert_eq!(pick(56, 50), None);
        assert_eq!(pick(70, 72).as_deref(), Some("a"));
        assert_eq!(pick(70, 90).as_deref(), Some("b"));
    }
}
