//! Builds the HTTP server from its middleware and its table of routes.

use std::{io, net::TcpListener, time::Duration};

use actix_cors::Cors;
use actix_web::{
    App, HttpServer,
    dev::{ServerHandle, Service},
    middleware::{Condition, ErrorHandlers},
    web,
    web::{Data, ServiceConfig, resource},
};
use futures_util::TryFutureExt;

use super::{
    batches, body, chat, circadian, conversations, embeddings, error, files, goals,
    headers::RUN_HEADER, jobs, links, mcp, media, memory, messages, metrics, models, openapi,
    projects, responses, runs, schedules, sign_in, status, tools, top_ups, uploads, webhooks,
};
use crate::state::State;

/// This is longer than the idle timeout of common clients and proxies, so that they close the
/// connection first.
const KEEP_ALIVE: Duration = Duration::from_secs(95);

/// Starts the HTTP server on `listener`, and returns the handle that stops it.
pub fn serve(
    state: Data<State>,
    listener: TcpListener,
    threads: usize,
) -> io::Result<ServerHandle> {
    let app = move || {
        let current = state.current();
        let origins = &current.settings.cors_origins;
        let cors = origins.iter().fold(Cors::default(), |cors, origin| match origin.as_str() {
            "*" => cors.allow_any_origin(),
            origin => cors.allowed_origin(origin),
        });
        let cors =
            cors.allow_any_method().allow_any_header().expose_headers([RUN_HEADER, "retry-after"]);
        App::new()
            .app_data(state.clone())
            .configure(routes)
            .wrap(Condition::new(!origins.is_empty(), cors))
            .wrap(ErrorHandlers::new().default_handler(error::to_api_format))
            .wrap_fn(|request, routes| {
                routes.call(request).inspect_ok(metrics::count).map_ok(body::keep_reservation)
            })
    };
    let server = HttpServer::new(app)
        .workers(threads)
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true)
        // Otherwise a client's disconnect is noticed only at the next write.
        .h1_allow_half_closed(false)
        .disable_signals()
        .shutdown_timeout(1)
        .listen(listener)?
        .run();
    let handle = server.handle();
    actix::spawn(server);
    Ok(handle)
}

fn routes(app: &mut ServiceConfig) {
    app.service(resource("/v1/chat/completions").post(chat::completions))
        .service(resource("/api/chat").post(chat::completions))
        .service(resource("/v1/embeddings").post(embeddings::create))
        .service(resource("/v1/models").get(models::list))
        .service(resource("/v1/models/{id:.+}").get(models::get))
        .service(resource("/api/swarm/jobs").post(jobs::submit).get(jobs::list))
        .service(resource("/api/swarm/jobs/{id}").get(jobs::get))
        .service(resource("/api/runs").get(runs::list))
        .service(resource("/api/runs/{id}").get(runs::get).delete(runs::delete))
        .service(resource("/api/runs/{id}/events").get(runs::events))
        .service(resource("/api/runs/{id}/messages").get(runs::messages))
        .service(resource("/api/runs/{id}/cancel").post(runs::cancel))
        .service(resource("/api/tools").get(tools::list))
        .service(resource("/api/tools/{name}").post(tools::call))
        .service(resource("/api/approvals").get(tools::approvals))
        .service(resource("/api/approvals/{id}").post(tools::answer))
        .service(resource("/api/files").get(files::list))
        .service(
            resource("/api/files/{path:.*}").get(files::get).put(files::put).delete(files::delete),
        )
        .service(resource("/api/status").get(status::status))
        .service(resource("/api/usage").get(status::usage))
        .service(resource("/metrics").get(metrics::scrape))
        .service(resource("/health").get(status::health).route(web::head().to(status::health)))
        .configure(batches::routes)
        .configure(super::evals::routes)
        .configure(super::cascades::routes)
        .configure(circadian::routes)
        .configure(goals::routes)
        .configure(links::routes)
        .configure(mcp::routes)
        .configure(media::routes)
        .configure(messages::routes)
        .configure(projects::routes)
        .configure(responses::routes)
        .configure(schedules::routes)
        .configure(sign_in::routes)
        .configure(top_ups::routes)
        .configure(uploads::routes)
        .configure(webhooks::routes)
        .configure(memory::routes)
        .configure(conversations::routes)
        .configure(crate::page::routes)
        .configure(openapi::routes);
}
