//! The routes under `/api/projects`. A project is a persistent tree of tasks.

mod checks;
mod tasks;

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use ghostswarm_protocol::{
    Advance, Budget, NewTask, Project, ProjectChange, ProjectEvent, RunView, Work,
};
use ghostswarm_runs::run::NewRun;
use ghostswarm_store::projects;
use serde::Deserialize;
use utoipa::{IntoParams, OpenApi, ToSchema};

pub(super) use self::checks::owner;
use self::checks::validate_checks;
use super::{
    body,
    caller::Caller,
    deleted::Deleted,
    error::ApiError,
    goals::GoalRequest,
    pagination::{List, PageQuery},
    start,
};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(
    create,
    list,
    get,
    change,
    delete,
    advance,
    events,
    tasks::add,
    tasks::list,
    tasks::get,
    tasks::change,
    tasks::remove
))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/projects").post(create).get(list))
        .service(resource("/api/projects/{id}").get(get).patch(change).delete(delete))
        .service(resource("/api/projects/{id}/advance").post(advance))
        .service(resource("/api/projects/{id}/events").get(events))
        .service(resource("/api/projects/{id}/tasks").post(tasks::add).get(tasks::list))
        .service(
            resource("/api/projects/{id}/tasks/{task}")
                .get(tasks::get)
                .patch(tasks::change)
                .delete(tasks::remove),
        );
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewProject {
    /// The name, which must be unique among the owner's projects.
    name: String,
    #[serde(alias = "description")]
    goal: Option<String>,
    notes: Option<String>,
    tasks: Option<Vec<NewTask>>,
    /// Make this the project that the owner's chats work in.
    active: Option<bool>,
    user: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AdvanceRequest {
    /// Continue until the project is done or blocked, instead of running one task.
    all: Option<bool>,
    /// The maximum number of steps for each task. `tools`, `node` and `memory` also apply to each
    /// task.
    #[serde(default, deserialize_with = "body::count")]
    max_iterations: Option<u32>,
    /// The maximum number of tasks that run at once; 4 by default.
    #[serde(default, deserialize_with = "body::count")]
    parallel: Option<u32>,
    tools: Option<Vec<String>>,
    node: Option<String>,
    memory: Option<bool>,
    /// The budget for all the tasks together.
    budget: Option<Budget>,
    user: Option<String>,
    webhook: Option<String>,
    wait: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ProjectQuery {
    /// With true, list only archived projects. With false, list only the others.
    archived: Option<bool>,
}

/// Create a project
#[utoipa::path(post, path = "/api/projects", operation_id = "create_project", tag = "Projects", request_body = NewProject, responses((status = 201, body = Project)))]
async fn create(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let NewProject { name, goal, notes, tasks, active, user } =
        body::json(&caller, &request, payload).await?;
    let (owner, tasks) = (caller.owner(user.as_deref())?, tasks.unwrap_or_default());
    validate_checks(&state, tasks.iter().filter_map(|task| task.check.as_ref()).collect()).await?;
    let fields = ProjectChange { name: Some(name), goal, notes, active, archived: None };
    let project = state.runtime.services.projects.create(&owner, fields, tasks).await?;
    Ok(HttpResponse::Created()
        .insert_header((header::LOCATION, format!("/api/projects/{}", project.id)))
        .json(project))
}

/// List projects, newest first
#[utoipa::path(get, path = "/api/projects", operation_id = "list_projects", tag = "Projects", params(ProjectQuery, PageQuery), responses((status = 200, body = List<Project>)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    query: Query<ProjectQuery>,
    page: Query<PageQuery>,
) -> Result<Json<List<Project>>, ApiError> {
    let (scope, limit) = (caller.own_scope()?, page.size()?);
    let rows = state
        .runtime
        .store
        .read(move |db| {
            projects::list(db, &scope, query.archived, page.cursor.as_deref(), limit + 1)
        })
        .await?;
    Ok(Json(List::page(rows, limit, |project| project.id.clone())))
}

/// Get a project
#[utoipa::path(get, path = "/api/projects/{id}", operation_id = "get_project", tag = "Projects", params(("id" = String, Path)), responses((status = 200, body = Project)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Project>, ApiError> {
    let owner = owner(&caller, &state, &id).await?;
    Ok(Json(state.runtime.services.projects.get(&owner, &id).await?))
}

/// Change, archive or activate a project
#[utoipa::path(patch, path = "/api/projects/{id}", operation_id = "change_project", tag = "Projects", params(("id" = String, Path)), request_body = ProjectChange, responses((status = 200, body = Project)))]
async fn change(
    mut caller: Caller,
    state: Data<State>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Project>, ApiError> {
    let bytes = body::for_user(&mut caller, &request, payload).await?;
    let (owner, change) = (owner(&caller, &state, &id).await?, body::parse(&bytes)?);
    Ok(Json(state.runtime.services.projects.change(&owner, &id, change).await?))
}

/// Delete a project, with its tasks, history and files
#[utoipa::path(delete, path = "/api/projects/{id}", operation_id = "delete_project", tag = "Projects", params(("id" = String, Path)), responses((status = 200, body = Deleted)))]
async fn delete(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    let owner = owner(&caller, &state, &id).await?;
    state.runtime.services.projects.delete(&owner, &id).await?;
    Ok(Json(Deleted { deleted: true }))
}

/// Run the next ready task, or all tasks that can run
#[utoipa::path(
    post, path = "/api/projects/{id}/advance", operation_id = "advance_project", tag = "Projects", params(("id" = String, Path)), request_body = AdvanceRequest,
    responses((status = 202, description = "The run is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended", body = RunView))
)]
async fn advance(
    mut caller: Caller,
    state: Data<State>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read_or_empty(&caller, &request, payload).await?;
    let AdvanceRequest {
        all,
        max_iterations,
        parallel,
        tools,
        node,
        memory,
        budget,
        user,
        webhook,
        wait,
    } = body::parse(&bytes)?;
    caller.set_user(user);
    let new = NewRun {
        owner: owner(&caller, &state, &id).await?,
        budget: start::budget(budget)?,
        title: None,
    };
    let memory = start::memory(memory, webhook.as_deref());
    let each =
        GoalRequest { max_iterations, parallel, tools, node, memory, ..GoalRequest::default() }
            .goal(&caller, new.budget)?;
    let advance = Advance { project: id.into_inner(), all: all == Some(true), each };
    state.runtime.check(&new, &Work::Project(advance.clone())).await?;
    let options =
        start::submit_options(&caller, start::idempotency(&request, &bytes)?, webhook).await?;
    state.runtime.cycle.note_activity();
    let run = state.runtime.services.projects.advance(new, advance, options).await?;
    start::wait_and_respond(&state, &caller, run, wait == Some(true), "/api/runs").await
}

/// List a project's history, oldest first
#[utoipa::path(get, path = "/api/projects/{id}/events", operation_id = "list_project_events", tag = "Projects", params(("id" = String, Path), PageQuery), responses((status = 200, body = List<ProjectEvent>)))]
async fn events(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
    page: Query<PageQuery>,
) -> Result<Json<List<ProjectEvent>>, ApiError> {
    let (owner, limit) = (owner(&caller, &state, &id).await?, page.size()?);
    let rows =
        state.runtime.services.projects.events(&owner, &id, Some(page.after()?), limit + 1).await?;
    Ok(Json(List::page(rows, limit, |event| event.seq.to_string())))
}
