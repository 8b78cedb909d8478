//! The routes under `/api/swarm/batches`. A batch runs one job for each of many rows, under one
//! budget.

mod rows;

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Bytes, Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use futures_util::TryStreamExt;
use ghostswarm_agents::batch::LiveBatch;
use ghostswarm_protocol::{
    Batch, BatchRow, Budget, Files, Kind, Prompt, RowResult, RunId, RunView, Work, to_json,
};
use ghostswarm_runs::run::NewRun;
use ghostswarm_store::batches;
use serde::{Deserialize, de::IgnoredAny};
use utoipa::{OpenApi, ToSchema};

use self::rows::Rows;
use super::{
    body, caller::Caller, error::ApiError, jobs, jobs::JobRequest, pagination::List, runs,
    runs::RunQuery, start,
};
use crate::state::State;

const BASE_PATH: &str = "/api/swarm/batches";

#[derive(OpenApi)]
#[openapi(paths(submit, list, get, results, pause, resume))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/swarm/batches").get(list).post(submit))
        .service(resource("/api/swarm/batches/{id}").get(get))
        .service(resource("/api/swarm/batches/{id}/results").get(results))
        .service(resource("/api/swarm/batches/{id}/pause").post(pause))
        .service(resource("/api/swarm/batches/{id}/resume").post(resume));
}

/// `user`, `node`, `files` and `webhook` may be given here or in `job`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BatchRequest {
    /// The job to run for each row, without its `task`. Its `budget` applies to each row.
    job: Option<JobRequest>,
    /// The rows, from 1 to 100,000 of them.
    #[schema(value_type = Vec<BatchRow>)]
    rows: Vec<IgnoredAny>,
    /// The budget for all rows together. The batch pauses once it is spent.
    budget: Option<Budget>,
    user: Option<String>,
    node: Option<String>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    files: Option<Files>,
    /// A URL that receives the batch when it pauses and when it ends.
    webhook: Option<String>,
    /// Respond when the batch has ended or paused, instead of as soon as it is stored.
    wait: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResumeRequest {
    /// The new total budget, including what is already spent. If omitted, the budget stays the
    /// same.
    budget: Option<Budget>,
    /// Run the failed rows again. This also works for a batch that has ended.
    retry_failed: Option<bool>,
    /// Respond when the batch has ended or paused again.
    wait: Option<bool>,
}

/// Submit a batch
#[utoipa::path(
    post, path = "/api/swarm/batches", operation_id = "submit_batch", tag = "Batches", request_body = BatchRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same key with the same batch gives the same run")),
    responses((status = 202, description = "The batch is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended, or is paused", body = RunView))
)]
async fn submit(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let params: BatchRequest = body::parse(&bytes)?;
    let size = bytes.len();
    let rows = Rows::parse(bytes)?;
    let mut job = params.job.unwrap_or_default();
    refuse_misplaced(&job)?;
    job.node = merge_field("node", params.node, job.node)?;
    job.files = merge_field("files", params.files, job.files)?;
    let user = merge_field("user", params.user, job.user.take())?;
    let webhook = merge_field("webhook", params.webhook, job.webhook.take())?;

    let first = rows.iter().next().map(|row| row.task).unwrap_or_default();
    let new = NewRun {
        owner: caller.owner(user.as_deref())?,
        budget: start::budget(params.budget)?,
        title: Some(start::title(&format!("{} rows: {first}", params.rows.len()))),
    };
    job.load_cascade(&new.owner, &state).await?;
    let batch = batch(job, &caller)?;
    if batch.row_budget.usd.is_some() {
        let row = NewRun { budget: batch.row_budget, ..new.clone() };
        state.runtime.check(&row, &Work::Swarm(batch.job.clone())).await?;
    }
    let idempotency = start::idempotency(&request, &rows.fingerprint_input)?;
    let mut options = start::submit_options(&caller, idempotency, webhook).await?;
    options.on_submit = Some(Box::new(move |db, id| batches::insert(db, id, rows.iter())));
    let size = size.max(batch.job.footprint());
    let id = start::submit(&state, new, Work::Batch(batch), options, size).await?;
    answer(&state, &caller, id, params.wait.unwrap_or_default()).await
}

pub(super) fn refuse_misplaced(job: &JobRequest) -> Result<(), ApiError> {
    let misplaced = [
        ("job.task", job.task.is_some(), "each row has its own `task`"),
        ("job.wait", job.wait.is_some(), "put `wait` beside `job`"),
    ];
    match misplaced.into_iter().find(|(_, given, _)| *given) {
        Some((param, _, why)) => {
            Err(ApiError::invalid(param, format!("`{param}` does not apply: {why}")))
        }
        None => Ok(()),
    }
}

/// Returns a field that may be given at the top level or inside `job`. Conflicting values are an
/// error.
pub(super) fn merge_field<T: PartialEq>(
    field: &str,
    outer: Option<T>,
    inner: Option<T>,
) -> Result<Option<T>, ApiError> {
    match (outer, inner) {
        (Some(outer), Some(inner)) if outer != inner => {
            Err(ApiError::invalid(field, format!("`{field}` and `job.{field}` differ; give one")))
        }
        (outer, inner) => Ok(outer.or(inner)),
    }
}

pub(super) fn batch(mut params: JobRequest, caller: &Caller) -> Result<Batch, ApiError> {
    let (row_budget, mut prompt) = (params.budget()?, Prompt::default());
    params.task = Some(String::new());
    params.extend(&mut prompt);
    let memory = caller.remembering(params.memory == Some(true), row_budget);
    let job = params.job(prompt, memory, &caller.current.settings)?;
    jobs::check_files(&job)?;
    Ok(Batch { job, row_budget, eval: None })
}

async fn answer(
    state: &State,
    caller: &Caller,
    id: RunId,
    wait: bool,
) -> Result<HttpResponse, ApiError> {
    if wait && let Some(batch) = state.runtime.live_batch(&id).await {
        batch.until_settled().await;
    }
    start::respond(state, caller, id, wait, BASE_PATH).await
}

async fn find(state: &State, caller: &Caller, id: RunId) -> Result<RunView, ApiError> {
    let run = runs::find(state, caller, id).await?;
    if run.kind == Kind::Batch { Ok(run) } else { Err(runs::not_found(&run.id)) }
}

/// Returns the handle of an unfinished batch, or `None` if the batch has ended.
async fn live(state: &State, caller: &Caller, id: &RunId) -> Result<Option<LiveBatch>, ApiError> {
    let batch = state.runtime.live_batch(id).await;
    if batch.is_none() && find(state, caller, id.clone()).await?.ended_at.is_none() {
        let message = "a command with a runtime of its own had the batch when this server started; once that has ended, restart the server";
        return Err(ApiError::new(StatusCode::CONFLICT, "batch_held", message));
    }
    Ok(batch)
}

/// List batches, newest first
#[utoipa::path(get, path = "/api/swarm/batches", operation_id = "list_batches", tag = "Batches", params(RunQuery), responses((status = 200, body = List<RunView>)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    mut query: Query<RunQuery>,
) -> Result<Json<List<RunView>>, ApiError> {
    query.kind = Some(Kind::Batch);
    runs::list(caller, state, query).await
}

/// Get a batch
#[utoipa::path(get, path = "/api/swarm/batches/{id}", operation_id = "get_batch", tag = "Batches", params(("id" = String, Path)), responses((status = 200, body = RunView)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<RunView>, ApiError> {
    find(&state, &caller, id.into_inner()).await.map(Json)
}

/// Get a batch's results
///
/// Returns JSON Lines in row order. Each line is the job of a row that has ended, with its
/// `row_id`.
#[utoipa::path(get, path = "/api/swarm/batches/{id}/results", operation_id = "batch_results", tag = "Batches", params(("id" = String, Path)), responses((status = 200, body = RowResult, content_type = "application/x-ndjson")))]
async fn results(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<HttpResponse, ApiError> {
    let lines = |page: Vec<RowResult>| {
        Bytes::from(page.iter().map(|result| to_json(result) + "\n").collect::<String>())
    };
    let pages = state.runtime.batch_results(find(&state, &caller, id.into_inner()).await?.id);
    Ok(HttpResponse::Ok().content_type("application/x-ndjson").streaming(pages.map_ok(lines)))
}

/// Pause a batch
///
/// Responds once the batch's calls in flight have ended. A batch that has already ended is not
/// changed.
#[utoipa::path(post, path = "/api/swarm/batches/{id}/pause", operation_id = "pause_batch", tag = "Batches", params(("id" = String, Path)), responses((status = 200, body = RunView)))]
async fn pause(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<HttpResponse, ApiError> {
    let run = find(&state, &caller, id.into_inner()).await?;
    if let Some(batch) = live(&state, &caller, &run.id).await? {
        batch.pause().await;
    }
    start::respond(&state, &caller, run.id, true, BASE_PATH).await
}

/// Resume a batch, give it a new total budget, or retry its failed rows
#[utoipa::path(
    post, path = "/api/swarm/batches/{id}/resume", operation_id = "resume_batch", tag = "Batches", params(("id" = String, Path)), request_body = ResumeRequest,
    responses((status = 202, description = "The budget is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended, or is paused again", body = RunView))
)]
async fn resume(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let params = match &*body::read(&caller, &request, payload).await? {
        [] => ResumeRequest::default(),
        bytes => body::parse(bytes)?,
    };
    let run = find(&state, &caller, id.into_inner()).await?;
    let retry_failed = params.retry_failed.unwrap_or_default();
    if live(&state, &caller, &run.id).await?.is_none() && !retry_failed {
        let message =
            "the batch has ended; with `retry_failed: true` its failed rows are done again";
        return Err(ApiError::new(StatusCode::CONFLICT, "batch_ended", message));
    }
    state.runtime.resume_batch(&run.id, start::budget(params.budget)?, retry_failed).await?;
    answer(&state, &caller, run.id, params.wait.unwrap_or_default()).await
}
