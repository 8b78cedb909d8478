//! Computes a cascade's figures from its trials on held-out tasks.

use ghostswarm_protocol::{
    CalibrationBin, CascadeReport, CoveragePoint, ModelPerformance, Performance,
};

use crate::{
    data::{Labelled, mean, rounded},
    learner::Standing,
    policy::Trial,
    wilson::share,
};

const BINS: usize = 10;
const COVERAGE_POINTS: usize = 10;

pub(crate) fn of(data: &Labelled, trials: &[Trial]) -> CascadeReport {
    let answered: Vec<_> = trials.iter().filter(|trial| !trial.abstained).collect();
    let calibration = calibration(trials);
    let error =
        |bin: &CalibrationBin| bin.tasks as f64 * (bin.confidence - bin.accuracy.value).abs();
    CascadeReport {
        tasks: trials.len(),
        corrected_tasks: data.examples.len() - trials.len(),
        answered: share(trials.iter().map(|trial| !trial.abstained)),
        precision: (!answered.is_empty())
            .then(|| share(answered.iter().map(|trial| trial.standing.is_right))),
        overall: performance(data, trials),
        calls_per_task: rounded(mean(trials.iter().map(|trial| trial.calls as f64))),
        calibration_error: rounded(
            calibration.iter().map(error).sum::<f64>() / trials.len() as f64,
        ),
        models: models(data),
        coverage: coverage(trials),
        calibration,
        labels_needed: None,
        notes: Vec::new(),
    }
}

fn performance(data: &Labelled, trials: &[Trial]) -> Performance {
    let usd = mean(trials.iter().map(|trial| trial.usd));
    Performance {
        accuracy: share(trials.iter().map(|trial| trial.standing.is_right)),
        tokens_per_task: mean(trials.iter().map(|trial| trial.tokens)).round(),
        usd_per_task: data.is_priced().then_some((usd * 1e9).round() / 1e9),
    }
}

fn models(data: &Labelled) -> Vec<ModelPerformance> {
    let count = if data.is_one_model() { 1 } else { data.sources.len() };
    let models = data.sources.iter().enumerate().take(count).map(|(index, source)| {
        let replies = data.ordinary().into_iter().map(|task| task.replies[index]);
        let trials = replies.map(|reply| Trial {
            standing: Standing { confidence: 0.0, is_right: reply.is_right },
            tokens: reply.tokens,
            usd: reply.usd,
            ..Trial::default()
        });
        let performance = performance(data, &trials.collect::<Vec<_>>());
        ModelPerformance { node: source.node.clone(), model: source.model.clone(), performance }
    });
    let mut models: Vec<_> = models.collect();
    models.sort_by(|a, b| b.performance.accuracy.value.total_cmp(&a.performance.accuracy.value));
    models
}

fn coverage(trials: &[Trial]) -> Vec<CoveragePoint> {
    let mut standings: Vec<_> = trials.iter().map(|trial| trial.standing).collect();
    standings.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    let point = |step: usize| {
        let answered = &standings[..(standings.len() * step).div_ceil(COVERAGE_POINTS)];
        CoveragePoint {
            answered: rounded(answered.len() as f64 / standings.len() as f64),
            precision: share(answered.iter().map(|standing| standing.is_right)),
        }
    };
    (1..=COVERAGE_POINTS).map(point).collect()
}

fn calibration(trials: &[Trial]) -> Vec<CalibrationBin> {
    let mut bins = vec![Vec::new(); BINS];
    for Trial { standing, .. } in trials {
        bins[((standing.confidence * BINS as f64) as usize).min(BINS - 1)].push(*standing);
    }
    let bins = bins.into_iter().filter(|bin| !bin.is_empty()).map(|bin| CalibrationBin {
        tasks: bin.len(),
        confidence: rounded(mean(bin.iter().map(|standing| standing.confidence))),
        accuracy: share(bin.iter().map(|standing| standing.is_right)),
    });
    bins.collect()
}
