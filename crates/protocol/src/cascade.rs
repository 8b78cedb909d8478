//! Cascades: the plan that a job follows, and the report on it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{RunError, RunId, Usd};

/// Whom to ask in what order, how far to believe each, and when to stop or abstain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CascadePlan {
    pub steps: Vec<CascadeStep>,
    /// The weights of the signs, for each set of steps that may have replied.
    pub weights: Vec<Vec<f64>>,
    pub stop_at: f64,
    pub abstain_below: f64,
    /// The promised precision, or 0 if there is none.
    pub precision: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CascadeStep {
    pub node: String,
    /// The model that the node served during the fit.
    pub model: Option<String>,
    /// The share of the labelled tasks that the model got right alone.
    pub accuracy: f64,
    /// The usual logarithm of a reply's tokens.
    pub length: Spread,
    /// The usual mean log-probability of a reply, if the node reports it.
    pub logprob: Option<Spread>,
}

impl CascadeStep {
    /// Refuses a node that serves another model than it did during the fit.
    pub fn check_model(node: &str, fitted: &str, served: &str) -> Result<(), RunError> {
        if fitted == served {
            return Ok(());
        }
        Err(RunError::conflict(format!(
            "node `{node}` served `{fitted}` when the cascade was fitted, and now serves `{served}`; fit the cascade again"
        )))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spread {
    pub mean: f64,
    pub deviation: f64,
}

/// What a cascade is fitted for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FitTarget {
    /// Answer as many tasks as possible, with this share of the answers right.
    Precision(f64),
    /// Answer every task as well as this mean cost allows.
    UsdPerTask(Usd),
    Best,
}

/// The fields of a job that are kept with a cascade, because its confidence depends on them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CascadeJob {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vote_on: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
}

/// A fitted cascade, which is also the result of its fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cascade {
    pub name: String,
    /// The run that fitted it.
    pub run_id: RunId,
    pub fitted_at: DateTime<Utc>,
    pub target: FitTarget,
    pub job: CascadeJob,
    pub steps: Vec<CascadeStep>,
    /// No further step is asked once the confidence is at least this.
    pub stop_at: f64,
    /// A job abstains if its confidence is below this.
    pub abstain_below: f64,
    pub report: CascadeReport,
}

/// A cascade's estimated figures. Each task is scored by a fit that did not see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CascadeReport {
    /// The number of tasks that were scored. Corrected tasks are not among them.
    pub tasks: usize,
    pub corrected_tasks: usize,
    /// The share of the tasks on which the cascade did not abstain.
    pub answered: Share,
    /// The share of those that it got right. It is null if it answered none.
    pub precision: Option<Share>,
    /// The figures over all tasks, with the best answer counted where the cascade abstained.
    #[serde(flatten)]
    pub overall: Performance,
    pub calls_per_task: f64,
    /// The expected calibration error, over ten equal bins.
    pub calibration_error: f64,
    /// One answer of each model, the most accurate first.
    pub models: Vec<ModelPerformance>,
    /// The precision of the most confident answers, for growing shares of the tasks.
    pub coverage: Vec<CoveragePoint>,
    pub calibration: Vec<CalibrationBin>,
    /// About how many labelled tasks the promised precision needs, if the fit had too few.
    pub labels_needed: Option<usize>,
    /// What a reader should know before relying on the cascade.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Share {
    pub value: f64,
    /// Wilson's 95% interval.
    pub interval: [f64; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Performance {
    pub accuracy: Share,
    pub tokens_per_task: f64,
    /// It is null unless every node of the fit has a price.
    pub usd_per_task: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelPerformance {
    pub node: String,
    pub model: Option<String>,
    #[serde(flatten)]
    pub performance: Performance,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CoveragePoint {
    pub answered: f64,
    pub precision: Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CalibrationBin {
    pub tasks: usize,
    /// The mean confidence of the bin's tasks.
    pub confidence: f64,
    pub accuracy: Share,
}
