//! The routes for a webhook's receiver: the signing secret, and a run's deliveries.

use actix_web::web::{Data, Json, Path, ServiceConfig, resource};
use ghostswarm_adapters::web::Webhooks;
use ghostswarm_protocol::{Delivery, RunId};
use ghostswarm_store::deliveries;
use serde::Serialize;
use utoipa::{OpenApi, ToSchema};

use super::{caller::Caller, error::ApiError, pagination::List, runs};
use crate::state::State;

#[derive(OpenApi)]
#[openapi(paths(secret, renew, list))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/webhooks/secret").get(secret).post(renew))
        .service(resource("/api/runs/{id}/deliveries").get(list));
}

#[derive(Serialize, ToSchema)]
struct WebhookSecret {
    /// `whsec_` and 32 bytes in Base64.
    secret: String,
}

async fn load_secret(
    caller: Caller,
    state: &State,
    renew: bool,
) -> Result<Json<WebhookSecret>, ApiError> {
    let key = caller.access.name.to_string();
    let secret = state.runtime.store.write(move |db| deliveries::secret(db, &key, renew)).await?;
    Ok(Json(WebhookSecret { secret: Webhooks::format_secret(&secret) }))
}

/// Get the secret that signs this key's webhooks
#[utoipa::path(get, path = "/api/webhooks/secret", operation_id = "get_webhook_secret", tag = "Webhooks", responses((status = 200, body = WebhookSecret)))]
async fn secret(caller: Caller, state: Data<State>) -> Result<Json<WebhookSecret>, ApiError> {
    load_secret(caller, &state, false).await
}

/// Replace the secret that signs this key's webhooks
#[utoipa::path(post, path = "/api/webhooks/secret", operation_id = "renew_webhook_secret", tag = "Webhooks", responses((status = 200, body = WebhookSecret)))]
async fn renew(caller: Caller, state: Data<State>) -> Result<Json<WebhookSecret>, ApiError> {
    load_secret(caller, &state, true).await
}

/// List a run's past and pending webhook deliveries
#[utoipa::path(get, path = "/api/runs/{id}/deliveries", operation_id = "list_deliveries", tag = "Webhooks", params(("id" = String, Path)), responses((status = 200, body = List<Delivery>)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<List<Delivery>>, ApiError> {
    let id = runs::find(&state, &caller, id.into_inner()).await?.id;
    let data = state.runtime.store.read(move |db| deliveries::of_run(db, &id)).await?;
    Ok(Json(List { data, next: None }))
}
