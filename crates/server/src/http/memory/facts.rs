//! The routes that add and list facts, and list the facts that were superseded.

use actix_web::{
    HttpRequest,
    web::{Data, Json, Payload, Query},
};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Contradiction, Fact, Statement};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{page::Page, time};
use crate::{
    http::{body, caller::Caller, error::ApiError, pagination::List},
    state::State,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FactRequest {
    user: Option<String>,
    /// Whom or what the fact is about. `user` stands for the owner.
    subject: String,
    predicate: String,
    object: String,
    /// When the fact became true; now by default.
    #[serde(default, deserialize_with = "time::optional")]
    time: Option<DateTime<Utc>>,
    /// With true, this object is added to the earlier ones. With false, it supersedes the previous
    /// one. If omitted, it supersedes only for predicates that allow a single object, such as
    /// "lives in".
    many: Option<bool>,
    /// The fact stopped being true at `time`.
    ended: Option<bool>,
}

/// State a fact
#[utoipa::path(post, path = "/api/memory/facts", operation_id = "state_fact", tag = "Memory", request_body = FactRequest, responses((status = 200, body = Fact)))]
pub async fn state(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Fact>, ApiError> {
    let FactRequest { user, subject, predicate, object, time, many, ended } =
        body::json(&caller, &request, payload).await?;
    let statement = Statement {
        subject,
        predicate,
        object,
        time: time.unwrap_or_else(Utc::now),
        many,
        ended: ended.unwrap_or_default(),
    };
    let fact = state.memory().state(&caller.owner(user.as_deref())?, statement).await?;
    fact.map(Json).ok_or_else(|| ApiError::invalid("ended", "no such fact held at that time"))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct History {
    /// Include the facts that have ended.
    history: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Facts {
    #[serde(flatten)]
    rows: List<Fact>,
    /// The minimum importance, from 1 to 10, that an extracted fact currently needs to be kept.
    threshold: f64,
}

/// List facts, in the order in which they were stored
#[utoipa::path(get, path = "/api/memory/facts", operation_id = "list_facts", tag = "Memory", params(History, Page), responses((status = 200, body = Facts)))]
pub async fn list(
    caller: Caller,
    state: Data<State>,
    Query(History { history }): Query<History>,
    Query(page): Query<Page>,
) -> Result<Json<Facts>, ApiError> {
    let (owner, memory) = (caller.owner(None)?, state.memory());
    let rows = page
        .of(
            async |after, limit| memory.facts(&owner, history == Some(true), after, limit).await,
            |fact| fact.id,
        )
        .await?;
    Ok(Json(Facts { rows, threshold: memory.threshold(&owner).await? }))
}

/// List the facts that others have superseded
#[utoipa::path(get, path = "/api/memory/contradictions", tag = "Memory", params(Page), responses((status = 200, body = List<Contradiction>)))]
pub async fn contradictions(
    caller: Caller,
    state: Data<State>,
    Query(page): Query<Page>,
) -> Result<Json<List<Contradiction>>, ApiError> {
    let owner = caller.owner(None)?;
    page.of(
        async |after, limit| state.memory().contradictions(&owner, after, limit).await,
        |entry| entry.old.id,
    )
    .await
    .map(Json)
}
