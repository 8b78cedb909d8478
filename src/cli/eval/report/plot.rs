//! Plots accuracy against tokens, as SVG.

use ghostswarm_agents::eval::Metrics;

use super::text::label;
use crate::cli::markup::{Chart, Point};

const TICKS: f64 = 5.0;

/// Draws the plot. `arms` has the single-answer baseline first.
pub fn svg(arms: &[Metrics], tasks: usize) -> String {
    let cost = |arm: &Metrics| arm.tokens as f64 / tasks as f64;
    let max_cost = arms.iter().map(cost).fold(1.0, f64::max);
    let step = round_step(max_cost / TICKS);
    let steps = (max_cost / step).ceil();
    let tick = |tick: u32| (f64::from(tick) / steps, (f64::from(tick) * step).to_string());
    let points = arms.iter().map(|arm| Point {
        across: cost(arm) / (steps * step),
        share: arm.accuracy,
        interval: arm.interval,
        name: label(&arm.name),
    });
    let chart = Chart {
        titles: ["tokens for a task", "accuracy"],
        ticks: (0..=steps as u32).map(tick).collect(),
        level: arms.first().map(|one| [one.accuracy; 2]),
        points: points.collect(),
    };
    chart.svg()
}

/// Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor().max(0.0));
    [1.0, 2.0, 5.0]
        .map(|by| by * power)
        .into_iter()
        .find(|step| *step >= least)
        .unwrap_or(10.0 * power)
}
