//! Runs as the API shows them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, Ref, RefOr, Schema, schema::AnyOfBuilder},
};

use crate::{Budget, Change, Kind, Output, RunError, RunId, Status, Usage};

/// A run as clients see it. Once it is `done`, it has the fields of its kind's result too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(from = "RunFields")]
#[schema(as = Run)]
pub struct RunView {
    pub id: RunId,
    pub kind: Kind,
    pub parent: Option<RunId>,
    pub status: Status,
    /// The name of the API key that owns the run.
    pub key: String,
    pub user: Option<String>,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    /// When the run becomes due for deletion under `server.keep_runs`. Without that setting, runs
    /// are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<DateTime<Utc>>,
    /// The start of a job's task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The schedule that started the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    pub budget: Budget,
    pub usage: Usage,
    pub error: Option<RunError>,
    /// Whatever the run and the runs below it left out or changed, in words.
    pub warnings: Vec<String>,
    #[serde(flatten)]
    #[schema(value_type = OutputIfDone)]
    pub output: Option<Output>,
}

/// A [`RunView`] as it is parsed, before its kind says how to read the remaining fields.
#[derive(Deserialize)]
struct RunFields {
    id: RunId,
    kind: Kind,
    parent: Option<RunId>,
    status: Status,
    key: String,
    user: Option<String>,
    created_at: DateTime<Utc>,
    ended_at: Option<DateTime<Utc>>,
    expires_at: Option<DateTime<Utc>>,
    title: Option<String>,
    schedule_id: Option<String>,
    budget: Budget,
    usage: Usage,
    error: Option<RunError>,
    #[serde(default)]
    warnings: Vec<String>,
    #[serde(flatten)]
    remaining: Map<String, Value>,
}

impl From<RunFields> for RunView {
    fn from(run: RunFields) -> Self {
        Self {
            id: run.id,
            kind: run.kind,
            parent: run.parent,
            status: run.status,
            key: run.key,
            user: run.user,
            created_at: run.created_at,
            ended_at: run.ended_at,
            expires_at: run.expires_at,
            title: run.title,
            schedule_id: run.schedule_id,
            budget: run.budget,
            usage: run.usage,
            error: run.error,
            warnings: run.warnings,
            // Every kind of output has a required field, which a run without output lacks.
            output: Output::read(run.kind, Value::Object(run.remaining)).ok(),
        }
    }
}

/// The OpenAPI schema of `output`. The derived schema of a flattened `Option` has `null`, which no
/// run can match.
struct OutputIfDone;

impl PartialSchema for OutputIfDone {
    fn schema() -> RefOr<Schema> {
        let output = Ref::from_schema_name(Output::name());
        Schema::from(AnyOfBuilder::new().item(output).item(ObjectBuilder::new()).build()).into()
    }
}

impl ToSchema for OutputIfDone {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((Output::name().into(), Output::schema()));
        Output::schemas(schemas);
    }
}

/// A row's job, once it has ended.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RowResult {
    pub row_id: String,
    #[serde(flatten)]
    pub job: RunView,
}

/// A sleep's run, with what it changed.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct SleepReport {
    #[serde(flatten)]
    pub run: RunView,
    /// The changes, oldest first. A list of sleeps includes only the first changes of each.
    pub changes: Vec<Change>,
    pub undone_at: Option<DateTime<Utc>>,
}
