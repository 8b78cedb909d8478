//! `/api/swarm/batches`: one job for each of many rows, under one budget.

use actix_web::web::ServiceConfig;
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(paths())]
pub struct Api;

pub fn routes(_: &mut ServiceConfig) {}
