//! What makes two questions the same, so that one model's answer is never taken for another's.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ghostswarm_protocol::{Budget, Eval, Job, Trial};
use ghostswarm_runs::llm::{Models, PoolName};
use serde_json::json;
use sha2::{Digest, Sha256};

/// Returns the model of each node that may answer, where it is known.
pub async fn served_models(models: &Models) -> BTreeMap<String, String> {
    let mut nodes = models.served().await;
    nodes.retain(|node| !node.pool.is_media() && node.pool != PoolName::Embedding);
    nodes.into_iter().filter_map(|node| Some((node.node.to_string(), node.model?))).collect()
}

/// Says which node serves another model than before, if one does.
pub fn changed_model(
    before: &BTreeMap<String, String>,
    now: &BTreeMap<String, String>,
) -> Option<String> {
    now.iter().find_map(|(node, now)| {
        let before = before.get(node).filter(|before| *before != now)?;
        Some(format!(
            "the kept results are of the model `{before}`, and node `{node}` now serves `{now}`; give --fresh (or `fresh: true`) to start over"
        ))
    })
}

/// Returns a hash of the task, the job and the models for each row, in order. It stays the same
/// when a task moves, or its expected answer is corrected.
pub fn digests(eval: &Eval, row_budget: Budget) -> Vec<String> {
    let describe = |job: &Job| {
        let pinned = job.node.as_ref().filter(|_| !job.is_team());
        let models: BTreeSet<_> = match pinned.and_then(|node| eval.models.get(node)) {
            Some(model) => [model].into(),
            None => eval.models.values().collect(),
        };
        json!([job, models, row_budget, eval.tag])
    };
    let of_trial = |trial: Trial| {
        let mut question = match (trial, &eval.judge) {
            (Trial::Answer(arm), _) => json!([eval.arms[arm].name, describe(&eval.arms[arm].job)]),
            (_, judge) => {
                json!(judge.as_ref().map(|it| (it.method, &it.rubric, describe(&it.job))))
            }
        };
        question.sort_all_objects();
        Sha256::digest(question.to_string())
    };
    let jobs: Vec<_> = eval.trials().into_iter().map(of_trial).collect();
    let (mut digests, mut repeats) = (Vec::new(), HashMap::<_, u32>::new());
    for task in eval.tasks.iter() {
        // A task that is listed twice is a second sample, and is asked twice.
        let repeat = repeats.entry(&task.text).and_modify(|count| *count += 1).or_default();
        let asked = Sha256::new().chain_update(repeat.to_le_bytes()).chain_update(&task.text);
        digests.extend(
            jobs.iter().map(|job| hex::encode(&asked.clone().chain_update(job).finalize()[..16])),
        );
    }
    digests
}
