//! The three plots of a cascade's report, as SVG.

use ghostswarm_protocol::{Cascade, CascadeReport, FitTarget, Performance, Share};

use super::text::{dollars, performances};
use crate::cli::markup::{Chart, Point};

/// Returns the plots in the order of the report's tables.
pub fn all(Cascade { report, target, .. }: &Cascade) -> [String; 3] {
    let percents =
        || (0..=5).map(|tick| (f64::from(tick) / 5.0, format!("{}%", tick * 20))).collect();
    let coverage = Chart {
        titles: ["share answered, most confident first", "precision"],
        ticks: percents(),
        level: if let FitTarget::Precision(share) = target { Some([*share; 2]) } else { None },
        points: report.coverage.iter().map(|it| point(it.answered, it.precision, "")).collect(),
    };
    let calibration = Chart {
        titles: ["confidence", "share right"],
        ticks: percents(),
        level: Some([0.0, 1.0]),
        points: report.calibration.iter().map(|it| point(it.confidence, it.accuracy, "")).collect(),
    };
    [cost(report).svg(), coverage.svg(), calibration.svg()]
}

/// Prices differ by orders of magnitude, so the cost is on a logarithmic scale.
fn cost(report: &CascadeReport) -> Chart<'_> {
    let is_in_dollars = performances(report).all(|(_, it)| it.usd_per_task > Some(0.0));
    let exponent = |it: &Performance| {
        it.usd_per_task.filter(|_| is_in_dollars).unwrap_or(it.tokens_per_task.max(1.0)).log10()
    };
    let exponents = || performances(report).map(|(_, it)| exponent(it));
    let low = exponents().fold(f64::MAX, f64::min).floor();
    let span = (exponents().fold(f64::MIN, f64::max).ceil() - low).max(1.0);
    let tick = |step: u32| {
        let cost = 10f64.powf(low + f64::from(step));
        (f64::from(step) / span, if is_in_dollars { dollars(cost) } else { format!("{cost:.0}") })
    };
    let points = performances(report);
    let points = points.map(|(name, it)| point((exponent(it) - low) / span, it.accuracy, name));
    Chart {
        titles: [
            if is_in_dollars { "dollars for a task" } else { "tokens for a task" },
            "accuracy",
        ],
        ticks: (0..=span as u32).map(tick).collect(),
        level: Some([report.overall.accuracy.value; 2]),
        points: points.collect(),
    }
}

fn point(across: f64, Share { value, interval }: Share, name: &str) -> Point<'_> {
    Point { across, share: value, interval, name }
}
