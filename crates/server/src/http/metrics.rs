//! The `/metrics` route, and the middleware function that counts requests.

use actix_web::{HttpResponse, dev::ServiceResponse, http::StatusCode, web::Data};
use ghostswarm_agents::runtime::Runtime;

use super::{caller::Caller, error::ApiError};
use crate::{keyring::Access, state::State, telemetry};

/// Metrics for Prometheus
///
/// Metrics cover every key, so this route needs an admin key.
#[utoipa::path(get, path = "/metrics", operation_id = "get_metrics", tag = "Operation", responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn scrape(caller: Caller, state: Data<State>) -> Result<HttpResponse, ApiError> {
    for_admin(&caller.access, &state.runtime).await
}

pub async fn for_admin(access: &Access, runtime: &Runtime) -> Result<HttpResponse, ApiError> {
    if !access.admin {
        let message = "metrics cover the whole server, so they need a key with `admin = true`";
        return Err(ApiError::new(StatusCode::FORBIDDEN, "admin_required", message));
    }
    let text = telemetry::scrape(runtime).await?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}

/// Counts a response by its route pattern. Counting by path would let clients create any number of
/// series.
pub fn count<B>(response: &ServiceResponse<B>) {
    let route = response.request().match_pattern().unwrap_or_else(|| "none".into());
    telemetry::count_request(route, response.status().as_str());
}
