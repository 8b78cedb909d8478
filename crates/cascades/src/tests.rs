//! Fits cascades to simulated models, and tries them on new tasks.

use fastrand::Rng;
use ghostswarm_protocol::{CascadePlan, FitNode, FitTarget, Usd};

use crate::{data::mean, *};

/// Simulates models of these names, accuracies and prices. On a hard task each is wrong more often,
/// and a wrong reply has a lower log-probability.
fn simulated(models: &[(&str, f64, f64)], tasks: usize, seed: u64) -> Labelled {
    let mut rng = Rng::with_seed(seed);
    let mut example = || {
        let hardness = 2.0 * rng.f64();
        let replies = models.iter().map(|&(_, accuracy, usd)| {
            let is_right = rng.f64() > (1.0 - accuracy) * hardness;
            let reading = Reading {
                answer: Some(if is_right { 0 } else { rng.usize(1..4) }),
                output_tokens: Some((100.0 * (1.0 + hardness + rng.f64())) as u64),
                logprob: Some(-rng.f64() - if is_right { 0.0 } else { 0.3 }),
            };
            Reply { reading, is_right, tokens: 300.0, usd }
        });
        Example { replies: replies.collect(), is_corrected: false }
    };
    let source =
        |it: &(&str, f64, f64)| FitNode { node: it.0.into(), priced: true, ..FitNode::default() };
    Labelled {
        sources: models.iter().map(source).collect(),
        examples: (0..tasks).map(|_| example()).collect(),
    }
}

/// Follows a plan as a job does, without the node `down`. Returns each task's confidence and outcome.
fn follow(plan: &CascadePlan, data: &Labelled, down: &str) -> Vec<(f64, bool)> {
    let follow = |task: &Example| {
        let (mut readings, mut rights, mut result) = (Vec::new(), Vec::new(), (0.0, false));
        for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.node != down) {
            let own = data.sources.iter().position(|source| source.node == step.node).unwrap();
            let reply = task.replies[if data.is_one_model() { index } else { own }];
            readings.push((index, reply.reading));
            rights.push(reply.is_right);
            let leader = leader(plan, &readings).unwrap();
            result = (leader.confidence, rights[leader.reply]);
            if leader.confidence >= plan.stop_at {
                break;
            }
        }
        result
    };
    data.examples.iter().map(follow).collect()
}

fn overconfidence(results: &[(f64, bool)]) -> f64 {
    mean(results.iter().map(|(confidence, is_right)| confidence - f64::from(*is_right)))
}

const MODELS: [(&str, f64, f64); 4] =
    [("a", 0.65, 0.001), ("b", 0.7, 0.001), ("c", 0.7, 0.002), ("d", 0.8, 0.02)];

#[test]
fn a_promised_precision_holds_on_new_tasks_with_many_models_or_one() {
    for models in [&MODELS[..], &[("a", 0.7, 0.001); MAX_STEPS]] {
        let (plan, report) = fit(&simulated(models, 400, 1), FitTarget::Precision(0.95));
        let mut results = follow(&plan, &simulated(models, 5000, 2), "");
        results.retain(|(confidence, _)| *confidence >= plan.abstain_below);
        let precision = mean(results.iter().map(|it| f64::from(it.1)));
        assert!(precision > 0.935 && results.len() > 2500, "{precision} {}", results.len());
        assert!((report.answered.value - results.len() as f64 / 5000.0).abs() < 0.12);
    }
}

#[test]
fn the_confidence_stays_calibrated_when_a_node_is_skipped() {
    let (plan, _) = fit(&simulated(&MODELS, 600, 3), FitTarget::Best);
    assert!(plan.steps.len() > 2);
    for down in ["", "a", "b", "c", "d"] {
        let error = overconfidence(&follow(&plan, &simulated(&MODELS, 5000, 4), down));
        assert!(error.abs() < 0.05, "{down}: {error}");
    }
}

#[test]
fn a_budget_is_kept_and_a_dominant_model_is_asked_alone() {
    let budget = FitTarget::UsdPerTask(Usd::try_from(0.004).unwrap());
    let (_, report) = fit(&simulated(&MODELS, 300, 5), budget);
    assert!(report.overall.usd_per_task < Some(0.0045));

    let (plan, report) =
        fit(&simulated(&[("a", 0.4, 0.01), ("b", 1.0, 0.001)], 200, 6), FitTarget::Best);
    assert_eq!((plan.steps.len(), &*plan.steps[0].node), (1, "b"));
    assert!(report.notes[0].starts_with("One model alone"));
}

#[test]
fn corrected_mistakes_do_not_make_every_answer_look_doubtful() {
    let mut data = simulated(&MODELS, 400, 7);
    let mistakes = simulated(&MODELS, 8000, 8).examples.into_iter();
    let mistakes = mistakes.filter(|task| task.replies.iter().filter(|it| it.is_right).count() < 2);
    data.examples.extend(mistakes.take(400).map(|task| Example { is_corrected: true, ..task }));
    let (plan, report) = fit(&data, FitTarget::Best);
    assert_eq!((report.tasks, report.corrected_tasks), (400, 400));
    let error = overconfidence(&follow(&plan, &simulated(&MODELS, 5000, 9), ""));
    assert!(error.abs() < 0.05, "{error}");
}

#[test]
fn too_few_labels_promise_nothing_and_say_how_many_would_do() {
    let (plan, report) = fit(&simulated(&MODELS, MIN_TASKS, 10), FitTarget::Precision(0.99));
    assert_eq!((plan.abstain_below, report.precision), (1.0, None));
    assert_eq!(report.labels_needed, Some(1000));
}

#[test]
fn models_that_never_answer_give_a_plan_that_abstains() {
    let mut data = simulated(&MODELS, 30, 11);
    data.examples.iter_mut().for_each(|task| task.replies.fill(Reply::default()));
    let (plan, report) = fit(&data, FitTarget::Best);
    assert_eq!((leader(&plan, &[(0, Reading::default())]), report.answered.value), (None, 0.0));
}
