//! The figures of one strategy over all the tasks that are compared.

use std::cmp::Ordering;

use ghostswarm_protocol::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::stats::PairedComparison;

/// A strategy's figures on tasks with expected answers.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = EvalMetrics)]
pub struct Metrics {
    pub name: String,
    pub right: usize,
    pub accuracy: f64,
    pub interval: [f64; 2],
    pub tokens: u64,
    pub usd: Usd,
    /// The sum of its jobs' times, waits for a node included.
    pub seconds: f64,
    pub against_single: Option<PairedComparison>,
    /// Whether the answer was right, for each task that is compared.
    #[serde(skip)]
    pub marks: Vec<bool>,
}

/// How a judge finds a reply, beside the single answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Preference {
    Win,
    Tie,
    Loss,
}

impl From<Ordering> for Preference {
    fn from(ordering: Ordering) -> Self {
        match ordering {
            Ordering::Greater => Self::Win,
            Ordering::Equal => Self::Tie,
            Ordering::Less => Self::Loss,
        }
    }
}

/// A strategy's figures on tasks that a judge decides. The single answer ties with itself.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct JudgedMetrics {
    pub name: String,
    pub wins: usize,
    pub ties: usize,
    pub losses: usize,
    /// The share of wins, where a tie counts as half of one. A strategy that is no better than the
    /// single answer has 0.5.
    pub win_rate: f64,
    /// The 95% interval of `win_rate`.
    pub interval: [f64; 2],
    /// The chance of so uneven a split between equally good strategies.
    pub p: f64,
    /// The mean score from 1 to 10, if the judge scores by a rubric.
    pub score: Option<f64>,
    /// The cost of the replies, without that of the judge.
    pub tokens: u64,
    pub usd: Usd,
    pub seconds: f64,
}

impl JudgedMetrics {
    pub(super) fn of(preferences: &[Preference]) -> Self {
        let [won, lost] = [Preference::Win, Preference::Loss]
            .map(|wanted| preferences.iter().map(|it| *it == wanted).collect::<Vec<_>>());
        let PairedComparison { wins, losses, difference, interval, p } =
            PairedComparison::of(&won, &lost);
        let rate = |difference: f64| (1.0 + difference) / 2.0;
        Self {
            wins,
            ties: preferences.len() - wins - losses,
            losses,
            win_rate: rate(difference),
            interval: interval.map(rate),
            p,
            ..Self::default()
        }
    }
}
