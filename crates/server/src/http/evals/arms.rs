//! Derives the job of each strategy, and that of the single answer, from the job of a request.

use std::collections::HashMap;

use ghostswarm_protocol::{Eval, EvalTask, StrategyName};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// The fields of a job that say what is asked, as opposed to how a swarm goes about it.
const TASK_FIELDS: [&str; 9] =
    ["system", "tools", "files", "node", "user", "memory", "response_format", "vote_on", "budget"];
/// Fields that only some strategies take. Where none is named, the field implies the first.
const STRATEGY_FIELDS: [(&str, &[&str]); 2] =
    [("check", &["verify", "tree", "auto"]), ("parts", &["merge", "auto"])];

/// One way of answering, with the fields of its job.
pub struct Arm {
    pub name: String,
    pub job: Map<String, Value>,
}

/// Returns the arms, with the single answer first.
pub fn of(job: &Map<String, Value>, strategies: &[StrategyName], is_judged: bool) -> Vec<Arm> {
    let implied = STRATEGY_FIELDS.iter().find(|(field, _)| job.contains_key(*field));
    let in_job = job.get("strategy").and_then(Value::as_str).or(implied.map(|(_, by)| by[0]));
    let names: Vec<&str> = match in_job {
        _ if !strategies.is_empty() => strategies.iter().map(|name| name.as_str()).collect(),
        Some(name) => vec![name],
        None if is_judged => vec!["best", "synthesize"],
        None => vec!["vote"],
    };

    let mut single = job.clone();
    single.retain(|field, _| TASK_FIELDS.contains(&&**field));
    // One draft is a call with nothing added, where one vote is asked for a short answer.
    let strategy = if is_judged && !job.contains_key("vote_on") { "best" } else { "vote" };
    single.extend([("strategy".into(), strategy.into()), ("samples".into(), 1.into())]);
    let mut arms = vec![Arm { name: Eval::SINGLE.into(), job: single }];
    for name in &names {
        if arms.iter().all(|arm| arm.name != *name) {
            let mut job = job.clone();
            job.insert("strategy".into(), (*name).into());
            for (field, accepted_by) in STRATEGY_FIELDS {
                // A field that no arm accepts is kept, so that the job is refused.
                let takes = |name: &&str| accepted_by.contains(name);
                if !takes(name) && names.iter().any(takes) {
                    job.remove(field);
                }
            }
            arms.push(Arm { name: (*name).into(), job });
        }
    }
    if job.contains_key("check") && !job.contains_key("tools") {
        // With no tools, only the check can use the files, so arms without a check do not get them.
        for arm in arms.iter_mut().filter(|arm| !arm.job.contains_key("check")) {
            arm.job.remove("files");
        }
    }
    arms
}

/// Returns the names that a journal from before format 10 has for each task under each arm.
pub fn journal_trials(tasks: &[EvalTask], arms: &[Arm]) -> Vec<String> {
    let digest = |arm: &Arm| {
        let mut job = json!([arm.name, arm.job]);
        job.sort_all_objects();
        Sha256::digest(job.to_string())
    };
    let jobs: Vec<_> = arms.iter().map(digest).collect();
    let (mut trials, mut repeats) = (Vec::new(), HashMap::<_, u32>::new());
    for EvalTask { text, .. } in tasks {
        let repeat = repeats.entry(text).and_modify(|count| *count += 1).or_default();
        let asked = Sha256::new().chain_update(repeat.to_le_bytes()).chain_update(text);
        trials.extend(
            jobs.iter().map(|job| hex::encode(&asked.clone().chain_update(job).finalize()[..16])),
        );
    }
    trials
}
