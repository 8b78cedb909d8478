//! What is particular to evaluations: what identifies an answer, the judge's prompts, scoring and
//! the figures. The module `batch` runs them.

mod identity;
mod judge;
mod metrics;
mod recommendation;
mod report;
mod score;
pub mod stats;

pub(crate) use self::{
    identity::{changed_model, digests, served_models},
    judge::job_for,
    report::reply_of,
};
pub use self::{
    metrics::{JudgedMetrics, Metrics, Preference},
    report::{Cell, JudgeReport, Report, Row},
};
