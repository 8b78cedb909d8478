//! Fits, which are the runs that make cascades.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CascadeJob, FitTarget, Job, Price, Usd};

/// The input of a fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    pub name: String,
    pub target: FitTarget,
    pub tasks: Vec<LabelledTask>,
    pub nodes: Vec<FitNode>,
    pub settings: CascadeJob,
    /// The job of one sample that `settings` give. A task replaces its last message.
    pub job: Job,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelledTask {
    pub task: String,
    /// Any of these is right.
    pub expected: Vec<String>,
    /// Whether a person chose the task for correction, so that it may be harder than most.
    pub corrected: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FitNode {
    pub node: String,
    pub model: Option<String>,
    pub priced: bool,
    /// The node's price, unless only a remote worker knows it.
    pub price: Option<Price>,
}

/// What a fit would cost if it dropped no model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FitEstimate {
    pub nodes: Vec<String>,
    /// The number of answers still to be asked for.
    pub calls: u64,
    /// The number of answers that earlier fits have paid for.
    pub kept: u64,
    pub tokens: u64,
    /// It is null if the price of a node is unknown.
    pub usd: Option<Usd>,
}
