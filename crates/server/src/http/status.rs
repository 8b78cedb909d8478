//! The routes for operators: health, status and usage.

use actix_web::web::{Data, Json, Query};
use chrono::NaiveDate;
use ghostswarm_agents::runtime::Health;
use ghostswarm_protocol::{Usage, lock};
use ghostswarm_store::{
    spend,
    spend::{Dimension, Report, UsageRow},
};
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use utoipa::{IntoParams, ToSchema};

use super::{
    caller::Caller,
    error::ApiError,
    pagination::{List, page_size},
};
use crate::{slack::SlackStatus, state::State};

#[derive(Serialize, ToSchema)]
pub struct Alive {
    status: &'static str,
}

/// Check that the server is up
#[utoipa::path(get, path = "/health", tag = "Operation", security(()), responses((status = 200, body = Alive)))]
pub async fn health() -> Json<Alive> {
    Json(Alive { status: "ok" })
}

#[derive(Serialize, ToSchema)]
pub struct ServerStatus {
    version: &'static str,
    /// The name of the key that made this request.
    key: String,
    #[serde(flatten)]
    health: Health,
    /// The state of the Slack connection, or null if the config has no `[slack]`.
    slack: Option<SlackStatus>,
    /// Why the current config file could not be applied. Only an admin sees this.
    config_error: Option<String>,
}

/// Get the status of workers, nodes and runs
#[utoipa::path(get, path = "/api/status", tag = "Operation", responses((status = 200, body = ServerStatus)))]
pub async fn status(caller: Caller, state: Data<State>) -> Result<Json<ServerStatus>, ApiError> {
    let health = state.runtime.health().await?;
    let slack = state.slack.status().await?;
    let config_error = lock(&state.config_error).clone().filter(|_| caller.access.admin);
    let key = caller.access.name.to_string();
    Ok(Json(ServerStatus { version: env!("CARGO_PKG_VERSION"), key, health, slack, config_error }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// A comma-separated list of `key`, `user`, `model` and `day`. All four by default.
    group_by: Option<String>,
    /// Report only this key. Only an admin may name another key.
    key: Option<String>,
    model: Option<String>,
    /// The first UTC day.
    from: Option<NaiveDate>,
    /// The last UTC day.
    to: Option<NaiveDate>,
    /// The `next` value of the previous page.
    cursor: Option<u32>,
    /// The page size, from 1 to 1000; 1000 by default.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct UsageReport {
    #[serde(flatten)]
    rows: List<UsageRow>,
    /// The total over all pages.
    total: Usage,
}

/// Tokens and money spent, by key, user, model and day
#[utoipa::path(get, path = "/api/usage", tag = "Operation", params(UsageQuery), responses((status = 200, body = UsageReport)))]
pub async fn usage(
    caller: Caller,
    state: Data<State>,
    Query(query): Query<UsageQuery>,
) -> Result<Json<UsageReport>, ApiError> {
    let names = query
        .group_by
        .as_deref()
        .unwrap_or("key,user,model,day")
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let group_by = names
        .map(|name| Dimension::deserialize(name.into_deserializer()))
        .collect::<Result<_, serde::de::value::Error>>();
    let group_by =
        group_by.map_err(|error| ApiError::invalid("group_by", format!("`group_by`: {error}")))?;
    let (scope, limit, offset) = (
        caller.list_scope(query.key)?,
        page_size(query.limit, 1000)?,
        query.cursor.unwrap_or_default(),
    );
    let report = Report {
        group_by,
        model: query.model,
        from: query.from,
        to: query.to,
        offset,
        limit: limit + 1,
    };
    let (rows, total) = state
        .runtime
        .store
        .read(move |db| {
            Ok((
                spend::report(db, &scope, &report)?,
                spend::report(db, &scope, &Report { group_by: Vec::new(), offset: 0, ..report })?,
            ))
        })
        .await?;
    let rows = List::page(rows, limit, |_| offset.saturating_add(limit).to_string());
    Ok(Json(UsageReport { rows, total: total.first().map(|row| row.usage).unwrap_or_default() }))
}
