//! The routes under `/api/cascades`, which fit, show and delete cascades.

mod request;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use ghostswarm_protocol::{Cascade, FitEstimate, RunError, RunView, Work};
use ghostswarm_store::cascades;
use utoipa::OpenApi;

use self::request::FitRequest;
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
#[openapi(paths(submit, estimate, list, get, delete))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/cascades").get(list).post(submit))
        .service(resource("/api/cascades/{name}").get(get).delete(delete))
        .service(resource("/api/cascade-estimates").post(estimate));
}

/// Fit a cascade
///
/// The fit is a run. When it is done, the cascade replaces any earlier one of its name.
#[utoipa::path(
    post, path = "/api/cascades", operation_id = "fit_cascade", tag = "Cascades", request_body = FitRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same key with the same fit gives the same run")),
    responses((status = 202, description = "The fit is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended", body = RunView))
)]
async fn submit(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let (params, idempotency) =
        (body::parse::<FitRequest>(&bytes)?, start::idempotency(&request, &bytes)?);
    let (size, wait) = (bytes.len(), params.wait.unwrap_or_default());
    drop(bytes);
    let options = start::submit_options(&caller, idempotency, params.webhook.clone()).await?;
    let (new, fit) = params.into_fit(&caller, &state).await?;
    let id = start::submit(&state, new, Work::Fit(fit), options, size).await?;
    start::wait_and_respond(&state, &caller, id, wait, "/api/runs").await
}

/// Project the cost of a fit, without starting it
#[utoipa::path(post, path = "/api/cascade-estimates", operation_id = "estimate_fit", tag = "Cascades", request_body = FitRequest, responses((status = 200, body = FitEstimate)))]
async fn estimate(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<FitEstimate>, ApiError> {
    let params: FitRequest = body::parse(&body::read(&caller, &request, payload).await?)?;
    let (new, fit) = params.into_fit(&caller, &state).await?;
    Ok(Json(state.runtime.estimate_fit(&new.owner, &fit).await?))
}

/// List cascades by name
#[utoipa::path(get, path = "/api/cascades", operation_id = "list_cascades", tag = "Cascades", params(PageQuery), responses((status = 200, body = List<Cascade>)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    query: Query<PageQuery>,
) -> Result<Json<List<Cascade>>, ApiError> {
    let (owner, limit) = (caller.owner(None)?, query.size()?);
    let after = query.into_inner().cursor.unwrap_or_default();
    let page = state.runtime.store.read(move |db| cascades::list(db, &owner, &after, limit + 1));
    Ok(Json(List::page(page.await?, limit, |cascade| cascade.name.clone())))
}

/// Get a cascade's steps and estimated figures
#[utoipa::path(get, path = "/api/cascades/{name}", operation_id = "get_cascade", tag = "Cascades", params(("name" = String, Path)), responses((status = 200, body = Cascade)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    name: Path<String>,
) -> Result<Json<Cascade>, ApiError> {
    let (owner, wanted) = (caller.owner(None)?, String::clone(&name));
    let found = state.runtime.store.read(move |db| cascades::get(db, &owner, &wanted)).await?;
    Ok(Json(found.ok_or_else(|| RunError::not_found("cascade", &name))?))
}

/// Delete a cascade
///
/// Jobs that were already accepted keep their copy of its plan.
#[utoipa::path(delete, path = "/api/cascades/{name}", operation_id = "delete_cascade", tag = "Cascades", params(("name" = String, Path)), responses((status = 200, body = Deleted)))]
async fn delete(
    caller: Caller,
    state: Data<State>,
    name: Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    let (owner, wanted) = (caller.owner(None)?, String::clone(&name));
    match state.runtime.store.delete(move |db| cascades::delete(db, &owner, &wanted)).await? {
        true => Ok(Json(Deleted { deleted: true })),
        false => Err(RunError::not_found("cascade", &name).into()),
    }
}
