//! The request for a fit, and its validation.

use std::collections::BTreeMap;

use ghostswarm_agents::fit::MIN_TASKS;
use ghostswarm_protocol::{
    Budget, CascadeJob, ErrorCode, Fit, FitNode, FitTarget, LabelledTask, RunError, Usd,
};
use ghostswarm_runs::run::NewRun;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{
    http::{caller::Caller, error::ApiError, jobs::JobRequest, start},
    state::State,
};

const MAX_TASKS: usize = 5000;
const MAX_NODES: usize = 40;
const MAX_NAME_CHARS: usize = 64;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FitRequest {
    /// Up to 64 ASCII letters, digits, `-`, `_` and `.`.
    #[schema(example = "tickets")]
    name: String,
    /// From 10 to 5,000 labelled tasks.
    tasks: Vec<LabelledTaskRequest>,
    /// The nodes to choose among; by default one for each model of pool `swarm`.
    nodes: Option<Vec<String>>,
    job: Option<CascadeJob>,
    /// The share of the answers that must be right, above 0 and below 1.
    precision: Option<f64>,
    /// The most that a task may cost on average. With neither target, the fit seeks the best
    /// accuracy.
    usd_per_task: Option<Usd>,
    /// The budget for the fit's own calls.
    budget: Option<Budget>,
    user: Option<String>,
    /// A URL that receives the fit when it ends.
    pub webhook: Option<String>,
    /// Respond when the fit has ended, instead of as soon as it is stored.
    pub wait: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LabelledTaskRequest {
    task: String,
    /// The right answer, or a list of answers of which any is right.
    expected: Value,
    /// Whether a person picked this task out of a cascade's results to correct it.
    #[serde(default)]
    corrected: bool,
}

impl FitRequest {
    pub async fn into_fit(self, caller: &Caller, state: &State) -> Result<(NewRun, Fit), ApiError> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_name = self.name.len() <= MAX_NAME_CHARS
            && self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.name.chars().all(is_plain);
        if !is_name {
            let message = format!(
                "`name` must be up to {MAX_NAME_CHARS} ASCII letters, digits, `-`, `_` and `.`, and start with a letter or a digit"
            );
            return Err(ApiError::invalid("name", message));
        }
        let target = self.target()?;
        let new = NewRun {
            owner: caller.owner(self.user.as_deref())?,
            budget: start::budget(self.budget)?,
            title: Some(format!("Fit of cascade {}", self.name)),
        };
        let settings = self.job.unwrap_or_default();
        let CascadeJob { system, response_format, vote_on, tools } = settings.clone();
        let (task, samples) = (Some(String::new()), Some(1));
        let sample = JobRequest {
            task,
            samples,
            system,
            response_format,
            vote_on,
            tools,
            ..Default::default()
        };
        let job = sample.into_standalone_job(caller, new.budget)?;
        let tasks = labelled(self.tasks, job.prompt.sampling.structured())?;
        let nodes = nodes(self.nodes.as_deref(), target, state).await?;
        Ok((new, Fit { name: self.name, target, tasks, nodes, settings, job }))
    }

    fn target(&self) -> Result<FitTarget, ApiError> {
        match (self.precision, self.usd_per_task) {
            (Some(_), Some(_)) => {
                Err(ApiError::invalid("precision", "give `precision` or `usd_per_task`, not both"))
            }
            (Some(share), None) if share > 0.0 && share < 1.0 => Ok(FitTarget::Precision(share)),
            (Some(_), None) => Err(ApiError::invalid(
                "precision",
                "`precision` must be above 0 and below 1, such as 0.95",
            )),
            (None, Some(usd)) => Ok(FitTarget::UsdPerTask(usd)),
            (None, None) => Ok(FitTarget::Best),
        }
    }
}

/// Returns each distinct task once, with its last label. The order is that of their hashes, so that
/// the first tasks and each fold are fair samples even of a sorted file. Corrected tasks come last.
fn labelled(
    given: Vec<LabelledTaskRequest>,
    is_structured: bool,
) -> Result<Vec<LabelledTask>, ApiError> {
    let refuse = |message: String| Err(ApiError::invalid("tasks", message));
    if given.len() > MAX_TASKS {
        return refuse(format!("`tasks` may hold at most {MAX_TASKS} tasks"));
    }
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    };
    let mut tasks = BTreeMap::<Vec<u8>, LabelledTask>::new();
    for (index, LabelledTaskRequest { task, expected, corrected }) in given.into_iter().enumerate()
    {
        let mut labels: Vec<_> = expected.as_array().into_iter().flatten().map(text).collect();
        // A structured answer may itself be a list.
        labels.extend((is_structured || !expected.is_array()).then(|| text(&expected)));
        labels.retain(|label| !label.is_empty());
        if task.trim().is_empty() || labels.is_empty() {
            return refuse(format!(
                "`tasks[{index}]` needs both a `task` and an `expected` answer"
            ));
        }
        let hash = Sha256::digest(&task).to_vec();
        let corrected = corrected && tasks.get(&hash).is_none_or(|earlier| earlier.corrected);
        tasks.insert(hash, LabelledTask { task, expected: labels, corrected });
    }
    match tasks.values().filter(|task| !task.corrected).count() {
        count if count < MIN_TASKS => refuse(format!(
            "a fit needs at least {MIN_TASKS} different tasks beside any corrected ones, and has {count}; a few hundred would do"
        )),
        _ => {
            let mut tasks: Vec<_> = tasks.into_values().collect();
            tasks.sort_by_key(|task| task.corrected);
            Ok(tasks)
        }
    }
}

async fn nodes(
    names: Option<&[String]>,
    target: FitTarget,
    state: &State,
) -> Result<Vec<FitNode>, ApiError> {
    let wrong_count = || ApiError::invalid("nodes", format!("name from 1 to {MAX_NODES} `nodes`"));
    if names.is_some_and(|names| !(1..=MAX_NODES).contains(&names.len())) {
        return Err(wrong_count());
    }
    let mut nodes = state.runtime.fit_nodes(names).await?;
    nodes.sort_by(|a, b| a.node.cmp(&b.node));
    nodes.dedup();
    match nodes.iter().find(|node| !node.priced) {
        _ if nodes.is_empty() => {
            Err(RunError::new(ErrorCode::NoNode, "there is no node to fit; add one to the config")
                .into())
        }
        _ if nodes.len() > MAX_NODES => Err(wrong_count()),
        Some(unpriced) if matches!(target, FitTarget::UsdPerTask(_)) => {
            Err(RunError::no_price(&unpriced.node).into())
        }
        _ => Ok(nodes),
    }
}
