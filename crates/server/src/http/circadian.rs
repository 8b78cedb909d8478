//! The routes under `/api/circadian`: the sleep state, the report of each sleep, and undoing a
//! sleep.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Path, Payload, ServiceConfig, resource},
};
use ghostswarm_agents::circadian::CircadianStatus;
use ghostswarm_protocol::{
    Budget, Owner, RunError, RunId, RunView, Sleep, SleepReport, Topic, TrialTask,
};
use ghostswarm_store::{
    memory::{OwnerIdRange, trials},
    runs::Scope,
    sleeps,
};
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};

use super::{body, caller::Caller, error::ApiError, headers::RUN_HEADER, start};
use crate::state::State;

const SLEEPS_LISTED: u32 = 20;
const CHANGES_LISTED: u32 = 50;
const CHANGES_REPORTED: u32 = 10_000;

#[derive(OpenApi)]
#[openapi(paths(overview, sleep, report, undo, add_tasks))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/circadian").get(overview))
        .service(resource("/api/circadian/sleep").post(sleep))
        .service(resource("/api/circadian/sleeps/{id}").get(report))
        .service(resource("/api/circadian/sleeps/{id}/undo").post(undo))
        .service(resource("/api/circadian/tasks").post(add_tasks));
}

#[derive(Serialize, ToSchema)]
struct Overview {
    #[serde(flatten)]
    status: CircadianStatus,
    /// The recent sleeps, newest first.
    sleeps: Vec<SleepReport>,
    /// The owner's self-play results, by topic.
    frontier: Vec<Topic>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SleepRequest {
    user: Option<String>,
    /// Whether to include the dreaming and graduation stages; true by default.
    dream: Option<bool>,
    /// Whether to include self-play. It defaults to `circadian.self_play`, or to true if `topic` is
    /// set.
    self_play: Option<bool>,
    topic: Option<String>,
    /// Lowers this sleep's share of `circadian.daily_tokens`.
    budget: Option<Budget>,
    webhook: Option<String>,
    /// Respond with the report once the sleep has ended.
    wait: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TasksRequest {
    user: Option<String>,
    tasks: Vec<TrialTask>,
    /// Delete the owner's existing tasks first.
    replace: Option<bool>,
}

#[derive(Deserialize)]
struct UndoRequest {
    user: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TaskCount {
    /// The number of tasks that the owner now has.
    tasks: usize,
}

/// Loads a sleep's report. A report quotes memory, so only its owner may read it, and an admin may
/// not.
async fn find(caller: &Caller, state: &State, id: &RunId) -> Result<SleepReport, ApiError> {
    let (scope, wanted) = (caller.own_scope()?, id.clone());
    let found = state
        .runtime
        .store
        .read(move |db| sleeps::report(db, &scope, &wanted, CHANGES_REPORTED))
        .await?;
    Ok(found.ok_or_else(|| RunError::not_found("sleep", id.as_str()))?)
}

/// Get the phase, and the recent sleeps
#[utoipa::path(get, path = "/api/circadian", operation_id = "get_circadian", tag = "Sleep", responses((status = 200, body = Overview)))]
async fn overview(caller: Caller, state: Data<State>) -> Result<Json<Overview>, ApiError> {
    let (status, scope, owner) =
        (state.runtime.cycle.status().await?, caller.own_scope()?, caller.owner(None)?);
    let read = move |db: &_| {
        let reports = sleeps::recent(db, &scope, SLEEPS_LISTED)?.into_iter();
        let reports = reports.filter_map(|id| {
            sleeps::report(db, &Scope::default(), &id, CHANGES_LISTED).transpose()
        });
        let frontier = OwnerIdRange::find(db, &owner)?
            .map(|id_range| trials::frontier(db, id_range))
            .transpose()?;
        Ok((reports.collect::<Result<_, _>>()?, frontier.unwrap_or_default()))
    };
    let (sleeps, frontier) = state.runtime.store.read(read).await?;
    Ok(Json(Overview { status, sleeps, frontier }))
}

/// Sleep now
#[utoipa::path(
    post, path = "/api/circadian/sleep", tag = "Sleep", request_body = SleepRequest,
    responses((status = 202, description = "The run is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended", body = SleepReport))
)]
async fn sleep(
    mut caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read_or_empty(&caller, &request, payload).await?;
    let SleepRequest { user, dream, self_play, topic, budget, webhook, wait } =
        body::parse(&bytes)?;
    caller.set_user(user);
    let self_play = self_play.unwrap_or(topic.is_some() || caller.current.settings.self_play);
    let sleep = Sleep { dream: dream != Some(false), self_play, topic, ..Sleep::default() };
    let options =
        start::submit_options(&caller, start::idempotency(&request, &bytes)?, webhook).await?;
    let id = state
        .runtime
        .cycle
        .request(caller.owner(None)?, sleep, start::budget(budget)?, options)
        .await?;
    let answer = start::wait_and_respond(
        &state,
        &caller,
        id.clone(),
        wait == Some(true),
        "/api/circadian/sleeps",
    )
    .await?;
    if wait != Some(true) {
        return Ok(answer);
    }
    Ok(HttpResponse::Ok()
        .insert_header((RUN_HEADER, id.as_str()))
        .json(find(&caller, &state, &id).await?))
}

/// Get a sleep's report
#[utoipa::path(get, path = "/api/circadian/sleeps/{id}", operation_id = "get_sleep", tag = "Sleep", params(("id" = String, Path)), responses((status = 200, body = SleepReport)))]
async fn report(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<SleepReport>, ApiError> {
    find(&caller, &state, &id).await.map(Json)
}

/// Undo a sleep's changes
///
/// Changes made since the sleep are kept. A sleep that has not ended is cancelled first.
#[utoipa::path(post, path = "/api/circadian/sleeps/{id}/undo", operation_id = "undo_sleep", tag = "Sleep", params(("id" = String, Path)), responses((status = 200, body = SleepReport)))]
async fn undo(
    mut caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<SleepReport>, ApiError> {
    let UndoRequest { user } =
        body::parse(&body::read_or_empty(&caller, &request, payload).await?)?;
    caller.set_user(user);
    let run = find(&caller, &state, &id).await?.run;
    state.runtime.runs.cancel(&run.id).await;
    state.runtime.cycle.undo(&Owner::new(&run.key, run.user.as_deref()), &run.id).await?;
    find(&caller, &state, &id).await.map(Json)
}

/// Add tasks on which lessons are tested
#[utoipa::path(post, path = "/api/circadian/tasks", operation_id = "add_trial_tasks", tag = "Sleep", request_body = TasksRequest, responses((status = 200, body = TaskCount)))]
async fn add_tasks(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<TaskCount>, ApiError> {
    let TasksRequest { user, tasks, replace } = body::json(&caller, &request, payload).await?;
    let tasks = state
        .runtime
        .cycle
        .set_trial_tasks(caller.owner(user.as_deref())?, tasks, replace == Some(true))
        .await?;
    Ok(Json(TaskCount { tasks }))
}
