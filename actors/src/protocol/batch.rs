//! Batches: one job for each of many rows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Job;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub job: Job,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RowCounts {
    pub total: u32,
    pub done: u32,
    pub failed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BatchOutput {
    pub counts: RowCounts,
}
