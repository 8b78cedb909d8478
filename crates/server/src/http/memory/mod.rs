//! The routes under `/api/memory`. This file holds searching, skills and forgetting.

pub mod documents;
mod embedding;
pub mod episodes;
pub mod facts;
mod page;
mod time;
pub mod transfer;

use actix_web::{
    HttpRequest,
    http::StatusCode,
    web::{Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use ghostswarm_memory::Degraded;
use ghostswarm_protocol::{MemoryId, Owner, RecalledMemory, Skill, Tier, excerpt};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::page::Page;
use super::{
    body, caller::Caller, deleted::Deleted, error::ApiError, headers::USER_HEADERS,
    pagination::List,
};
use crate::state::State;

const MAX_RESULTS: u32 = 100;
const MAX_QUERY_BYTES: usize = 100_000;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/memory").delete(forget_owner))
        .service(resource("/api/memory/episodes").post(episodes::import))
        .service(resource("/api/memory/search").post(search))
        .service(resource("/api/memory/facts").post(facts::state).get(facts::list))
        .service(resource("/api/memory/contradictions").get(facts::contradictions))
        .service(resource("/api/memory/documents").post(documents::upload).get(documents::list))
        .service(resource("/api/memory/skills").get(skills))
        .service(resource("/api/memory/skills/{id}/accept").post(accept))
        .service(resource("/api/memory/export").get(transfer::export))
        .service(resource("/api/memory/import").post(transfer::import))
        .service(resource("/api/memory/{id}").delete(forget));
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchRequest {
    user: Option<String>,
    query: String,
    /// The number of results, from 1 to 100; 10 by default.
    #[serde(default, deserialize_with = "body::count")]
    limit: Option<u32>,
    /// The memory tiers to leave out of the search.
    without: Option<Vec<Tier>>,
}

#[derive(Serialize, ToSchema)]
pub struct Found {
    #[serde(flatten)]
    rows: List<RecalledMemory>,
    /// The tiers that failed, or did not answer in time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    degraded: Vec<Degraded>,
}

/// Search memory
///
/// Returns what the agent would be shown, best match first.
#[utoipa::path(post, path = "/api/memory/search", operation_id = "search_memory", tag = "Memory", request_body = SearchRequest, responses((status = 200, body = Found)))]
pub async fn search(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Found>, ApiError> {
    let SearchRequest { user, query, limit, without } =
        body::json(&caller, &request, payload).await?;
    let (owner, limit) = (caller.owner(user.as_deref())?, limit.unwrap_or(10));
    if !(1..=MAX_RESULTS).contains(&limit) {
        return Err(ApiError::invalid("limit", format!("`limit` must be from 1 to {MAX_RESULTS}")));
    }
    if query.len() > MAX_QUERY_BYTES {
        return Err(ApiError::invalid(
            "query",
            format!("`query` may have at most {MAX_QUERY_BYTES} bytes"),
        ));
    }
    let found = state
        .memory()
        .search(&owner, None, query, limit as usize, without.unwrap_or_default())
        .await?;
    Ok(Json(Found { rows: List { data: found.rows, next: None }, degraded: found.degraded }))
}

/// List lessons and runnable skills
#[utoipa::path(get, path = "/api/memory/skills", tag = "Memory", params(Page), responses((status = 200, body = List<Skill>)))]
pub async fn skills(
    caller: Caller,
    state: Data<State>,
    Query(page): Query<Page>,
) -> Result<Json<List<Skill>>, ApiError> {
    let owner = caller.owner(None)?;
    page.of(
        async |after, limit| state.memory().skills(&owner, after, limit).await,
        |skill| skill.id,
    )
    .await
    .map(Json)
}

/// Accept a candidate skill
#[utoipa::path(post, path = "/api/memory/skills/{id}/accept", tag = "Memory", params(("id" = String, Path)), responses((status = 200, body = Skill)))]
pub async fn accept(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Skill>, ApiError> {
    let (owner, found) = locate(&caller, &state, &id).await?;
    state.memory().accept(&owner, found).await?.map(Json).ok_or_else(|| not_found(&id))
}

/// Forget one thing
///
/// Forgetting a message also deletes its turn, and the facts, summaries and rules derived from it.
/// Forgetting a document deletes its passages. Sentences that quote either are removed from other
/// records.
#[utoipa::path(delete, path = "/api/memory/{id}", tag = "Memory", params(("id" = String, Path)), responses((status = 200, body = Deleted)))]
pub async fn forget(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    let (owner, found) = locate(&caller, &state, &id).await?;
    let deleted = state.runtime.deleter.forget_memory(&owner, found).await?;
    deleted.then_some(Json(Deleted { deleted })).ok_or_else(|| not_found(&id))
}

/// Unknown fields are refused, because a misspelt `user` would otherwise erase the owner that has
/// no user.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnlyUser {
    user: Option<String>,
}

/// Forget an owner
///
/// Cancels the owner's runs, and erases their runs, memory and files.
#[utoipa::path(delete, path = "/api/memory", tag = "Memory", responses((status = 200, body = Deleted)))]
pub async fn forget_owner(
    caller: Caller,
    state: Data<State>,
    Query(query): Query<OnlyUser>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Deleted>, ApiError> {
    let body = body::read(&caller, &request, payload).await?;
    let user = if body.is_empty() {
        query.user
    } else {
        body::parse::<OnlyUser>(&body)?.user.or(query.user)
    };
    let blank_header = USER_HEADERS.iter().any(|name| {
        request.headers().get(*name).is_some_and(|value| value.as_bytes().trim_ascii().is_empty())
    });
    if blank_header || user.as_deref() == Some("") {
        return Err(ApiError::invalid(
            "user",
            "`user` is empty; to forget the owner who has no user, leave it out",
        ));
    }
    state.runtime.deleter.forget_owner(caller.owner(user.as_deref())?).await?;
    Ok(Json(Deleted { deleted: true }))
}

async fn locate(caller: &Caller, state: &State, id: &str) -> Result<(Owner, MemoryId), ApiError> {
    let found = id.parse().map_err(|_| not_found(id))?;
    let owner = caller.authorize(state.memory().owner_of(found).await?)?;
    Ok((owner.ok_or_else(|| not_found(id))?, found))
}

fn not_found(id: &str) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "not_found",
        format!("there is no memory `{}`", excerpt(id, 80)),
    )
}
