//! The accuracy and cost of one strategy over all the tasks that are compared.

use ghostswarm_protocol::Usd;
use serde::Serialize;

use super::stats::PairedComparison;

#[derive(Default, Serialize)]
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
