//! The HTTP server of a remote worker process, which has only `/health` and `/metrics`.

use std::{io, net::TcpListener};

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer,
    http::StatusCode,
    middleware::ErrorHandlers,
    web::{Data, resource},
};
use ghostswarm_agents::{cluster::RemoteWorkerHost, runtime::Runtime};
use serde_json::json;

use super::{caller::access_of, error, error::ApiError, metrics};
use crate::keyring::Keyring;

pub struct WorkerState {
    pub host: RemoteWorkerHost,
    pub runtime: Runtime,
    pub keyring: Keyring,
}

/// Starts the server and returns its URL.
pub fn serve(state: WorkerState, listener: TcpListener) -> io::Result<String> {
    let (state, url) = (Data::new(state), format!("http://{}", listener.local_addr()?));
    let app = move || {
        App::new()
            .app_data(state.clone())
            .service(resource("/health").get(health))
            .service(resource("/metrics").get(scrape))
            .wrap(ErrorHandlers::new().default_handler(error::to_api_format))
    };
    actix::spawn(HttpServer::new(app).workers(1).disable_signals().listen(listener)?.run());
    Ok(url)
}

async fn health(state: Data<WorkerState>) -> Result<HttpResponse, ApiError> {
    match state.host.unavailable_reason() {
        None => Ok(HttpResponse::Ok().json(json!({"status": "ok"}))),
        Some(why) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_joined", why)),
    }
}

async fn scrape(request: HttpRequest, state: Data<WorkerState>) -> Result<HttpResponse, ApiError> {
    metrics::for_admin(&*access_of(&request, &state.keyring)?, &state.runtime).await
}
