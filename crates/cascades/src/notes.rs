//! Says in words where a cascade does not help, or cannot keep its promise.

use ghostswarm_protocol::{CascadePlan, CascadeReport, FitTarget, Performance};

/// A precision can be checked only on answers among which this many errors are expected.
const EXPECTED_ERRORS: f64 = 5.0;
/// A cascade that answers a smaller share is assumed to reach this one with more labels.
const MIN_ASSUMED_SHARE: f64 = 0.5;
/// With fewer tasks, the interval of an accuracy is about 20 points wide.
const FEW_TASKS: usize = 100;

pub(crate) fn add(report: &mut CascadeReport, plan: &CascadePlan, target: FitTarget) {
    let (tasks, mut notes) = (report.tasks, Vec::new());
    let best = &report.models[0];
    let is_beaten = best.performance.accuracy.value >= report.overall.accuracy.value;
    let cost = |of: &Performance| {
        of.usd_per_task
            .filter(|_| best.performance.usd_per_task > Some(0.0))
            .unwrap_or(of.tokens_per_task)
    };
    if let [only] = &plan.steps[..] {
        notes.push(format!(
            "One model alone is the best plan: asking more than `{}` once does not pay.",
            only.node
        ));
    } else if is_beaten
        && cost(&best.performance) <= cost(&report.overall)
        && !matches!(target, FitTarget::Precision(_))
    {
        notes.push(format!(
            "One model alone may be the best plan: `{}` was as accurate as the cascade, for no more.",
            best.node
        ));
    }
    match target {
        FitTarget::Precision(precision) => {
            let percent = format!("{}%", (precision * 1e5).round() / 1e3);
            let share = report.answered.value.max(MIN_ASSUMED_SHARE);
            let needed = (EXPECTED_ERRORS / (1.0 - precision) / share / 10.0).round() as usize * 10;
            report.labels_needed = (needed > tasks).then_some(needed);
            notes.extend(report.labels_needed.map(|needed| {
                format!("{tasks} labels are too few to promise {percent}; about {needed} would do.")
            }));
            if plan.abstain_below >= 1.0 {
                notes.push(format!(
                    "No answers could be shown to reach {percent}, so the cascade abstains on every task. Ask for less, or add labels or a stronger model."
                ));
            } else if let Some(found) = report.precision.filter(|it| it.value < precision) {
                let verdict = match found.interval[1] < precision {
                    true => "so do not rely on the promise",
                    false => "which is within the noise of so few tasks",
                };
                notes.push(format!(
                    "On unseen tasks the precision was {:.1}% and not {percent}, {verdict}.",
                    100.0 * found.value
                ));
            }
        }
        FitTarget::UsdPerTask(budget) if report.overall.usd_per_task > Some(budget.into()) => {
            notes.push(format!("On unseen tasks the mean cost was above {budget}."));
        }
        FitTarget::UsdPerTask(_) | FitTarget::Best => {}
    }
    if tasks < FEW_TASKS && report.labels_needed.is_none() {
        notes.push(format!("{tasks} labels give only rough figures; a few hundred would do."));
    }
    report.notes = notes;
}
