//! The routes that raise the budget of a paused job or goal. Such a run pauses when the reservation
//! of a lost model call holds its budget.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Path, Payload, ServiceConfig, resource},
};
use ghostswarm_protocol::{Budget, Kind, RunId, RunView};
use serde::Deserialize;
use utoipa::{OpenApi, ToSchema};

use super::{body, caller::Caller, error::ApiError, runs, start};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(resume_job, resume_goal))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/swarm/jobs/{id}/resume").post(resume_job))
        .service(resource("/api/goals/{id}/resume").post(resume_goal));
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TopUpRequest {
    /// The new total budget, including what is spent and held. Omitted limits keep their values.
    budget: Option<Budget>,
    /// Respond when the run has ended or needs more budget again.
    wait: Option<bool>,
}

/// Resume a job with a new total budget
#[utoipa::path(
    post, path = "/api/swarm/jobs/{id}/resume", tag = "Swarm jobs", params(("id" = String, Path)), request_body = TopUpRequest,
    responses((status = 202, description = "The budget is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended, or waits again", body = RunView))
)]
async fn resume_job(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let job = runs::find_of_kind(&state, &caller, id.into_inner(), Kind::Swarm).await?;
    top_up(&state, &caller, job.id, &bytes, "/api/swarm/jobs").await
}

/// Resume a goal with a new total budget
#[utoipa::path(
    post, path = "/api/goals/{id}/resume", tag = "Goals", params(("id" = String, Path)), request_body = TopUpRequest,
    responses((status = 202, description = "The budget is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended, or waits again", body = RunView))
)]
async fn resume_goal(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let goal = runs::find_of_kind(&state, &caller, id.into_inner(), Kind::Goal).await?;
    top_up(&state, &caller, goal.id, &bytes, "/api/goals").await
}

async fn top_up(
    state: &State,
    caller: &Caller,
    id: RunId,
    bytes: &[u8],
    base_path: &str,
) -> Result<HttpResponse, ApiError> {
    let params = if bytes.is_empty() { TopUpRequest::default() } else { body::parse(bytes)? };
    state.runtime.runs.top_up(id.clone(), start::budget(params.budget)?).await?;
    start::wait_and_respond(state, caller, id, params.wait.unwrap_or_default(), base_path).await
}
