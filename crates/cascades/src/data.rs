//! The models' replies to labelled tasks, from which a cascade is fitted.

use ghostswarm_protocol::FitNode;

/// The most calls that a cascade makes for one task.
pub const MAX_STEPS: usize = 7;
/// The fewest tasks that a fit accepts, not counting corrected ones.
pub const MIN_TASKS: usize = 10;

/// What can be seen of a reply without knowing the right answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// A number that equal answers to one task share. It is `None` if the reply gives no answer.
    pub answer: Option<usize>,
    pub output_tokens: Option<u64>,
    pub logprob: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reply {
    pub reading: Reading,
    pub is_right: bool,
    pub tokens: f64,
    pub usd: f64,
}

#[derive(Clone, Debug)]
pub struct Example {
    /// One reply for each source.
    pub replies: Vec<Reply>,
    pub is_corrected: bool,
}

pub struct Labelled {
    /// Either different nodes, or one node repeated for each of its samples.
    pub sources: Vec<FitNode>,
    /// The tasks, in a random order.
    pub examples: Vec<Example>,
}

impl Labelled {
    pub(crate) fn is_one_model(&self) -> bool {
        self.sources.iter().all(|source| source.node == self.sources[0].node)
    }

    pub(crate) fn is_priced(&self) -> bool {
        self.sources.iter().all(|source| source.priced)
    }

    /// Returns the tasks that are a fair sample of the user's work.
    pub(crate) fn ordinary(&self) -> Vec<&Example> {
        self.examples.iter().filter(|example| !example.is_corrected).collect()
    }
}

/// Returns the mean, or 0 if there are no values.
pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, n), it| (sum + it, n + 1.0));
    sum / f64::max(count, 1.0)
}

/// Rounds to four decimals. Such a number is read back from JSON exactly, so a replay of a job
/// decides as its first execution did.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}
