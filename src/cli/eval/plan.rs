//! The jobs of an evaluation. Each task runs once for a single answer, and once with each strategy.

use std::collections::HashMap;

use ghostswarm_protocol::{Budget, StrategyName};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::tasks::Task;

/// The name of the arm that the others are compared with.
pub const SINGLE: &str = "single";
/// The fields of a job that say what is asked, as opposed to how a swarm goes about it.
const TASK_FIELDS: [&str; 9] =
    ["system", "tools", "files", "node", "user", "memory", "response_format", "vote_on", "budget"];
/// Fields that only some strategies take. Where none is named, the field implies the first.
const STRATEGY_FIELDS: [(&str, &[&str]); 2] =
    [("check", &["verify", "tree", "auto"]), ("parts", &["merge", "auto"])];

/// One arm of the experiment: the single-answer baseline, or a swarm strategy.
pub struct Arm {
    pub name: String,
    job: Map<String, Value>,
}

/// One task under one arm.
pub struct Trial {
    /// The trial's identity. It is the same for the same job in a later run, even if its row has
    /// moved.
    pub key: String,
    pub task: usize,
    pub arm: usize,
}

pub struct Plan {
    pub tasks: Vec<Task>,
    /// The arms, of which the single-answer baseline comes first.
    pub arms: Vec<Arm>,
    /// The trials are ordered by task, so that an evaluation which stops early has complete pairs
    /// to compare.
    pub trials: Vec<Trial>,
}

impl Plan {
    pub fn new(
        tasks: Vec<Task>,
        strategies: &[String],
        samples: Option<u32>,
        mut job: Map<String, Value>,
    ) -> Self {
        job.retain(|field, value| !value.is_null() && !["task", "wait"].contains(&&**field));
        job.extend(samples.map(|samples| ("samples".into(), samples.into())));
        let vote = StrategyName::Vote.as_str();
        let implied = STRATEGY_FIELDS.iter().find(|(field, _)| job.contains_key(*field));
        let default = job.get("strategy").and_then(Value::as_str);
        let default =
            default.or(implied.map(|(_, accepted_by)| accepted_by[0])).unwrap_or(vote).to_owned();
        let names = if strategies.is_empty() { &[default] } else { strategies };

        let mut single = job.clone();
        single.retain(|field, _| TASK_FIELDS.contains(&&**field));
        single.extend([("strategy".into(), vote.into()), ("samples".into(), 1.into())]);
        let mut arms = vec![Arm { name: SINGLE.into(), job: single }];
        for name in names {
            if arms.iter().all(|arm| arm.name != *name) {
                let mut job = job.clone();
                job.insert("strategy".into(), name.as_str().into());
                for (field, accepted_by) in STRATEGY_FIELDS {
                    // A field that no arm accepts is kept, so that the server refuses it.
                    let takes = |name: &String| accepted_by.contains(&&**name);
                    if !takes(name) && names.iter().any(takes) {
                        job.remove(field);
                    }
                }
                arms.push(Arm { name: name.clone(), job });
            }
        }
        if job.contains_key("check") && !job.contains_key("tools") {
            // With no tools, only the check can use the files, so arms without a check do not get
            // them.
            for arm in arms.iter_mut().filter(|arm| !arm.job.contains_key("check")) {
                arm.job.remove("files");
            }
        }
        Self { trials: trials(&tasks, &arms), tasks, arms }
    }

    /// Returns the request for the trial's job, with no more than `share` to spend.
    pub fn body(&self, trial: &Trial, share: Budget) -> Value {
        let mut job = self.arms[trial.arm].job.clone();
        let own: Budget = job
            .remove("budget")
            .and_then(|own| serde_json::from_value(own).ok())
            .unwrap_or_default();
        job.insert("budget".into(), json!(own.within(share)));
        job.insert("task".into(), self.tasks[trial.task].text.as_str().into());
        job.into()
    }
}

fn trials(tasks: &[Task], arms: &[Arm]) -> Vec<Trial> {
    let jobs: Vec<_> = arms
        .iter()
        .map(|arm| {
            let mut job = json!([arm.name, arm.job]);
            job.sort_all_objects();
            Sha256::digest(job.to_string())
        })
        .collect();
    let (mut trials, mut repeats) = (Vec::new(), HashMap::<_, u32>::new());
    for (task, Task { text, .. }) in tasks.iter().enumerate() {
        let repeat = repeats.entry(text).and_modify(|count| *count += 1).or_default();
        let asked = Sha256::new().chain_update(repeat.to_le_bytes()).chain_update(text);
        trials.extend(jobs.iter().enumerate().map(|(arm, job)| Trial {
            key: hex::encode(&asked.clone().chain_update(job).finalize()[..16]),
            task,
            arm,
        }));
    }
    trials
}
