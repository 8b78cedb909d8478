//! The routes under `/api/runs`, which read, follow, cancel and delete a run of any kind.

use std::io::Write;

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Data, Json, Path, Query},
};
use futures_util::StreamExt;
use ghostswarm_protocol::{
    Event, Kind, Message, Owner, RecordedEvent, RunId, RunView, Status, excerpt,
};
use ghostswarm_runs::run::Followed;
use ghostswarm_store::{messages, runs, runs::Filter};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    caller::Caller,
    deleted::Deleted,
    error::ApiError,
    event_stream,
    pagination::{List, page_size},
};
use crate::state::State;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    pub kind: Option<Kind>,
    status: Option<Status>,
    /// List this run's children instead of root runs.
    parent: Option<RunId>,
    /// List only the runs that this schedule started.
    schedule_id: Option<String>,
    /// List only this key's runs. Only an admin may name another key.
    key: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<RunId>,
    /// The page size, from 1 to 1000; 100 by default.
    limit: Option<u32>,
}

/// Loads a run, or fails with a 404 if the caller may not see it.
pub async fn find(state: &State, caller: &Caller, id: RunId) -> Result<RunView, ApiError> {
    let (scope, wanted) = (caller.scope(), id.clone());
    let run = state.runtime.store.read(move |db| runs::get(db, &scope, &wanted)).await?;
    let mut run = run.ok_or_else(|| not_found(&id))?;
    state.set_expiry(&mut run);
    Ok(run)
}

/// Loads a run and its owner, if the caller may act for that owner. An admin key gets no extra
/// access here.
pub async fn find_own(
    state: &State,
    caller: &Caller,
    id: RunId,
) -> Result<(RunView, Owner), ApiError> {
    let run = find(state, caller, id).await?;
    let owner = caller.authorize(Some(Owner::new(&run.key, run.user.as_deref())))?;
    owner.ok_or_else(|| not_found(&run.id)).map(|owner| (run, owner))
}

pub async fn find_of_kind(
    state: &State,
    caller: &Caller,
    id: RunId,
    kind: Kind,
) -> Result<RunView, ApiError> {
    let run = find(state, caller, id).await?;
    if run.kind == kind { Ok(run) } else { Err(not_found(&run.id)) }
}

pub fn not_found(id: &RunId) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "not_found",
        format!("there is no such run: {}", excerpt(id.as_str(), 100)),
    )
}

/// List runs, newest first
#[utoipa::path(get, path = "/api/runs", operation_id = "list_runs", tag = "Runs", params(RunQuery), responses((status = 200, body = List<RunView>)))]
pub async fn list(
    caller: Caller,
    state: Data<State>,
    Query(query): Query<RunQuery>,
) -> Result<Json<List<RunView>>, ApiError> {
    let (scope, limit) = (caller.list_scope(query.key)?, page_size(query.limit, 100)?);
    let filter = Filter {
        kind: query.kind,
        status: query.status,
        parent: query.parent,
        schedule: query.schedule_id,
        before: query.cursor,
        limit: limit + 1,
    };
    let mut rows = state.runtime.store.read(move |db| runs::list(db, &scope, &filter)).await?;
    rows.iter_mut().for_each(|run| state.set_expiry(run));
    Ok(Json(List::page(rows, limit, |run| run.id.to_string())))
}

/// Get a run
#[utoipa::path(get, path = "/api/runs/{id}", operation_id = "get_run", tag = "Runs", params(("id" = String, Path)), responses((status = 200, body = RunView)))]
pub async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<RunView>, ApiError> {
    find(&state, &caller, id.into_inner()).await.map(Json)
}

/// Get a chat run's conversation
#[utoipa::path(get, path = "/api/runs/{id}/messages", tag = "Runs", params(("id" = String, Path)), responses((status = 200, body = List<Message>)))]
pub async fn messages(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<List<Message>>, ApiError> {
    let run = find(&state, &caller, id.into_inner()).await?;
    let owner = Owner::new(&run.key, run.user.as_deref());
    let data = state.runtime.store.read(move |db| messages::of_run(db, &owner, &run.id)).await?;
    Ok(Json(List { data, next: None }))
}

/// Cancel a run and all its children
///
/// Responds once they have all ended. A run that has already ended is not changed.
#[utoipa::path(post, path = "/api/runs/{id}/cancel", tag = "Runs", params(("id" = String, Path)), responses((status = 200, body = RunView)))]
pub async fn cancel(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<RunView>, ApiError> {
    let id = find(&state, &caller, id.into_inner()).await?.id;
    state.runtime.runs.cancel(&id).await;
    state.runtime.store.writable()?;
    find(&state, &caller, id).await.map(Json)
}

/// Delete a run
///
/// Cancels the run if it has not ended. Then deletes it with its children, events, messages, own
/// files and the memories derived from it. Its spending stays in the usage totals.
#[utoipa::path(delete, path = "/api/runs/{id}", operation_id = "delete_run", tag = "Runs", params(("id" = String, Path)), responses((status = 200, body = Deleted)))]
pub async fn delete(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<Deleted>, ApiError> {
    let (id, owner) = find_to_delete(&state, &caller, id.into_inner()).await?;
    if !id.is_root() {
        let message = format!("run {id} is part of another; delete {} in its place", id.root());
        return Err(ApiError::invalid("id", message));
    }
    state.runtime.deleter.delete_run(owner, id).await?;
    Ok(Json(Deleted { deleted: true }))
}

/// Returns a run's id and owner, if the caller may see the run. A request that names a user cannot
/// delete another user's run.
pub async fn find_to_delete(
    state: &State,
    caller: &Caller,
    id: RunId,
) -> Result<(RunId, Owner), ApiError> {
    let (run, named) = (find(state, caller, id).await?, caller.owner(None)?.user);
    let owner = Owner::new(&run.key, run.user.as_deref());
    if named.is_some() && named != owner.user {
        return Err(not_found(&run.id));
    }
    Ok((run.id, owner))
}

/// Follow a run's events
///
/// Streams past events and then live ones as server-sent events, ending with one `finished` event.
/// Events named `delta` carry the reply as it is written; they have no id and are not replayed.
#[utoipa::path(
    get, path = "/api/runs/{id}/events", tag = "Runs",
    params(("id" = String, Path), ("Last-Event-ID" = Option<u64>, Header, description = "Only the events after this one")),
    responses((status = 200, body = RecordedEvent, content_type = "text/event-stream"))
)]
pub async fn events(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let after = match request
        .headers()
        .get("last-event-id")
        .map(|after| after.to_str().unwrap_or("?").trim())
    {
        None | Some("") => 0,
        Some(after) => after.parse::<u32>().map_err(|_| {
            ApiError::invalid("Last-Event-ID", "Last-Event-ID must be the number of an event")
        })?,
    };
    let id = find(&state, &caller, id.into_inner()).await?.id;
    let followed = state.runtime.runs.follow(caller.scope(), id.clone(), after.into()).await;
    let frames = followed.map(move |followed| {
        let mut frame = Vec::new();
        match followed {
            Ok(Followed::Event(mut recorded)) => {
                if let Event::Finished { run } = &mut recorded.event {
                    state.set_expiry(run);
                }
                let _ = write!(frame, "id: {}\nevent: {}\n", recorded.seq, recorded.event.name());
                event_stream::data(&mut frame, &recorded);
            }
            Ok(Followed::Delta(delta)) => {
                frame.extend_from_slice(b"event: delta\n");
                event_stream::data(
                    &mut frame,
                    &serde_json::json!({"type": "delta", "delta": delta}),
                );
            }
            Err(error) => {
                frame.extend_from_slice(b"event: error\n");
                event_stream::data(&mut frame, &ApiError::from(error).body());
            }
        }
        frame
    });
    Ok(event_stream::respond(&id, frames))
}
