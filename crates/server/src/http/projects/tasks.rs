//! The routes under `/api/projects/{id}/tasks`.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Path, Payload, Query},
};
use ghostswarm_protocol::{NewTask, Task, TaskChange, TaskStatus};
use serde::{Deserialize, de::IgnoredAny};
use utoipa::IntoParams;

use super::checks::{owner, validate_checks};
use crate::{
    http::{
        body,
        caller::Caller,
        deleted::Deleted,
        error::ApiError,
        pagination::{List, PageQuery},
    },
    state::State,
};

#[derive(Deserialize)]
struct Shape {
    tasks: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Many {
    tasks: Vec<NewTask>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TaskQuery {
    #[param(inline)]
    status: Option<TaskStatus>,
}

/// Add a task, or many
///
/// With `{"tasks": […]}`, either all tasks are added or none, and the response is a list.
#[utoipa::path(post, path = "/api/projects/{id}/tasks", operation_id = "add_tasks", tag = "Projects", params(("id" = String, Path)), request_body = NewTask, responses((status = 201, body = Task)))]
pub async fn add(
    mut caller: Caller,
    state: Data<State>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::for_user(&mut caller, &request, payload).await?;
    let owner = owner(&caller, &state, &id).await?;
    let is_many = body::parse::<Shape>(&bytes)?.tasks.is_some();
    let tasks =
        if is_many { body::parse::<Many>(&bytes)?.tasks } else { vec![body::parse(&bytes)?] };
    validate_checks(&state, tasks.iter().filter_map(|task| task.check.as_ref()).collect()).await?;
    let data = state
        .runtime
        .services
        .projects
        .edit(&owner, &id, |tree| Ok(tree.add(tasks)?.to_vec()))
        .await?;
    let mut created = HttpResponse::Created();
    Ok(if is_many { created.json(List { data, next: None }) } else { created.json(data.first()) })
}

/// List a project's tasks, in the order in which they were added
#[utoipa::path(get, path = "/api/projects/{id}/tasks", operation_id = "list_tasks", tag = "Projects", params(("id" = String, Path), TaskQuery, PageQuery), responses((status = 200, body = List<Task>)))]
pub async fn list(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
    query: Query<TaskQuery>,
    page: Query<PageQuery>,
) -> Result<Json<List<Task>>, ApiError> {
    let (owner, after, limit) = (owner(&caller, &state, &id).await?, page.after()?, page.size()?);
    let open = state.runtime.services.projects.open(&owner, &id).await?;
    let is_wanted = |task: &&Task| {
        task.number > after && query.status.is_none_or(|status| status == task.status)
    };
    let rows =
        open.tree().tasks().iter().filter(is_wanted).take(limit as usize + 1).cloned().collect();
    Ok(Json(List::page(rows, limit, |task| task.number.to_string())))
}

/// Get a task
#[utoipa::path(get, path = "/api/projects/{id}/tasks/{task}", operation_id = "get_task", tag = "Projects", params(("id" = String, Path), ("task" = String, Path)), responses((status = 200, body = Task)))]
pub async fn get(
    caller: Caller,
    state: Data<State>,
    path: Path<(String, String)>,
) -> Result<Json<Task>, ApiError> {
    let (id, task) = path.into_inner();
    let open =
        state.runtime.services.projects.open(&owner(&caller, &state, &id).await?, &id).await?;
    Ok(Json(open.tree().get(&task)?.clone()))
}

/// Change a task, approve it, or end it by hand
#[utoipa::path(patch, path = "/api/projects/{id}/tasks/{task}", operation_id = "change_task", tag = "Projects", params(("id" = String, Path), ("task" = String, Path)), request_body = TaskChange, responses((status = 200, body = Task)))]
pub async fn change(
    mut caller: Caller,
    state: Data<State>,
    path: Path<(String, String)>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Task>, ApiError> {
    let (id, task) = path.into_inner();
    let bytes = body::for_user(&mut caller, &request, payload).await?;
    let (owner, change): (_, TaskChange) =
        (owner(&caller, &state, &id).await?, body::parse(&bytes)?);
    validate_checks(
        &state,
        change.check.iter().filter(|check| !check.command.is_empty()).collect(),
    )
    .await?;
    Ok(Json(
        state
            .runtime
            .services
            .projects
            .edit(&owner, &id, |tree| tree.change(&task, change).cloned())
            .await?,
    ))
}

/// Remove a task and all its subtasks
#[utoipa::path(delete, path = "/api/projects/{id}/tasks/{task}", operation_id = "remove_task", tag = "Projects", params(("id" = String, Path), ("task" = String, Path)), responses((status = 200, body = Deleted)))]
pub async fn remove(
    caller: Caller,
    state: Data<State>,
    path: Path<(String, String)>,
) -> Result<Json<Deleted>, ApiError> {
    let (id, task) = path.into_inner();
    let owner = owner(&caller, &state, &id).await?;
    state.runtime.services.projects.edit(&owner, &id, |tree| tree.remove(&task)).await?;
    Ok(Json(Deleted { deleted: true }))
}
