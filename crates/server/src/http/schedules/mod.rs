//! The routes under `/api/schedules`. A schedule starts a prompt, a job or a goal at set times.

mod request;

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use ghostswarm_protocol::{Owner, RunView, Schedule, ScheduleSpec, to_json};
use ghostswarm_runs::run::NewRun;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{OpenApi, ToSchema};

use self::request::{ALTERNATIVES, ScheduleRequest};
use super::{
    body,
    caller::Caller,
    deleted::Deleted,
    error::ApiError,
    pagination::{List, PageQuery},
    start,
};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(create, list, get, change, delete, run))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/schedules").post(create).get(list))
        .service(resource("/api/schedules/{id}").get(get).patch(change).delete(delete))
        .service(resource("/api/schedules/{id}/run").post(run));
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RunNow {
    user: Option<String>,
    /// Respond when the run has ended, instead of as soon as it is stored.
    wait: Option<bool>,
}

async fn owner(caller: &Caller, state: &State, id: &str) -> Result<Owner, ApiError> {
    caller.authorize_or_404(state.runtime.services.schedules.owner_of(id).await?, "schedule", id)
}

/// Parses and validates a schedule, so that a mistake is refused now and not when the schedule
/// fires.
async fn validate(
    caller: &Caller,
    state: &State,
    owner: &Owner,
    json: &[u8],
) -> Result<ScheduleSpec, ApiError> {
    let spec = body::parse::<ScheduleRequest>(json)?.spec(body::parse(json)?, caller)?;
    state
        .runtime
        .check(&NewRun { owner: owner.clone(), budget: spec.budget, title: None }, &spec.work)
        .await?;
    start::submit_options(caller, None, spec.webhook.clone()).await?;
    Ok(spec)
}

/// Create a schedule
#[utoipa::path(post, path = "/api/schedules", operation_id = "create_schedule", tag = "Schedules", request_body = ScheduleRequest, responses((status = 201, body = Schedule)))]
async fn create(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let ScheduleRequest { user, paused, .. } = body::parse(&bytes)?;
    let owner = caller.owner(user.as_deref())?;
    let spec = validate(&caller, &state, &owner, &bytes).await?;
    let schedule =
        state.runtime.services.schedules.create(&owner, spec, paused == Some(true)).await?;
    Ok(HttpResponse::Created()
        .insert_header((header::LOCATION, format!("/api/schedules/{}", schedule.id)))
        .json(schedule))
}

/// List schedules, newest first
#[utoipa::path(get, path = "/api/schedules", operation_id = "list_schedules", tag = "Schedules", params(PageQuery), responses((status = 200, body = List<Schedule>)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    Query(page): Query<PageQuery>,
) -> Result<Json<List<Schedule>>, ApiError> {
    let limit = page.size()?;
    let rows =
        state.runtime.services.schedules.list(caller.own_scope()?, page.cursor, limit + 1).await?;
    Ok(Json(List::page(rows, limit, |schedule| schedule.id.clone())))
}

/// Get a schedule
#[utoipa::path(get, path = "/api/schedules/{id}", operation_id = "get_schedule", tag = "Schedules", params(("id" = String, Path)), responses((status = 200, body = Schedule)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Schedule>, ApiError> {
    let owner = owner(&caller, &state, &id).await?;
    Ok(Json(state.runtime.services.schedules.get(&owner, &id).await?))
}

/// Change, pause or resume a schedule
///
/// Omitted fields keep their values, and null removes a field.
#[utoipa::path(patch, path = "/api/schedules/{id}", operation_id = "change_schedule", tag = "Schedules", params(("id" = String, Path)), request_body = ScheduleRequest, responses((status = 200, body = Schedule)))]
async fn change(
    mut caller: Caller,
    state: Data<State>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Schedule>, ApiError> {
    let (bytes, schedules) =
        (body::read(&caller, &request, payload).await?, &state.runtime.services.schedules);
    let (ScheduleRequest { user, paused, .. }, mut changed): (_, Map<String, Value>) =
        (body::parse(&bytes)?, body::parse(&bytes)?);
    caller.set_user(user);
    let (owner, mut spec) = (owner(&caller, &state, &id).await?, None);
    changed.retain(|field, _| !["paused", "user"].contains(&field.as_str()));
    if !changed.is_empty() {
        let mut fields = schedules.get(&owner, &id).await?.given;
        let is_set = |field: &&str| changed.get(*field).is_some_and(|value| !value.is_null());
        for replaced in ALTERNATIVES.iter().filter(|group| group.iter().any(is_set)) {
            fields.retain(|field, _| !replaced.contains(&field.as_str()));
        }
        fields.extend(changed);
        spec = Some(validate(&caller, &state, &owner, to_json(&fields).as_bytes()).await?);
    }
    Ok(Json(schedules.change(&owner, &id, spec, paused).await?))
}

/// Delete a schedule
#[utoipa::path(delete, path = "/api/schedules/{id}", operation_id = "delete_schedule", tag = "Schedules", params(("id" = String, Path)), responses((status = 200, body = Deleted)))]
async fn delete(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    let owner = owner(&caller, &state, &id).await?;
    state.runtime.services.schedules.delete(&owner, &id).await?;
    Ok(Json(Deleted { deleted: true }))
}

/// Fire a schedule now
#[utoipa::path(
    post, path = "/api/schedules/{id}/run", operation_id = "run_schedule", tag = "Schedules", params(("id" = String, Path)), request_body = RunNow,
    responses((status = 202, description = "The run is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended", body = RunView))
)]
async fn run(
    mut caller: Caller,
    state: Data<State>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read_or_empty(&caller, &request, payload).await?;
    let RunNow { user, wait } = body::parse(&bytes)?;
    caller.set_user(user);
    let (owner, options) = (
        owner(&caller, &state, &id).await?,
        start::submit_options(&caller, start::idempotency(&request, &bytes)?, None).await?,
    );
    state.runtime.cycle.note_activity();
    let run = state.runtime.services.schedules.run_now(&owner, &id, options).await?;
    start::wait_and_respond(&state, &caller, run, wait == Some(true), "/api/runs").await
}
