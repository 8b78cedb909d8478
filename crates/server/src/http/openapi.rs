//! The OpenAPI document, made from the handlers' own types, and the page that shows it.

use std::sync::LazyLock;

use actix_web::{
    HttpResponse, web,
    web::{ServiceConfig, resource},
};
use utoipa::{
    OpenApi,
    openapi::{
        Content, Ref, Required, ResponseBuilder, Type,
        path::{ParameterBuilder, ParameterIn},
        schema::Object,
        security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::{
    batches, chat, circadian, conversations, error::ErrorBody, files, goals, jobs, memory, metrics,
    models, projects, runs, schedules, status, tools, webhooks,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "ghostswarm",
        description = "An agent runtime in front of any OpenAI-compatible model: swarms, budgets and crash recovery in one binary"
    ),
    paths(
        chat::completions, models::list, models::get, super::embeddings::create,
        jobs::submit, jobs::list, jobs::get,
        runs::list, runs::get, runs::delete, runs::events, runs::messages, runs::cancel,
        tools::list, tools::call, tools::approvals, tools::answer,
        files::list, files::get, files::put, files::delete,
        memory::episodes::import, memory::search, memory::forget, memory::forget_owner,
        memory::facts::state, memory::facts::list, memory::facts::contradictions,
        memory::documents::upload, memory::documents::list, memory::skills, memory::accept,
        memory::transfer::export, memory::transfer::import,
        status::health, status::status, status::usage, metrics::scrape,
    ),
    components(schemas(ErrorBody)),
    security(("bearer" = []), ("header" = []))
)]
struct Api;

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let parts = [
        batches::Api::openapi,
        super::cascades::Api::openapi,
        circadian::Api::openapi,
        conversations::Api::openapi,
        super::evals::Api::openapi,
        goals::Api::openapi,
        super::top_ups::Api::openapi,
        super::links::Api::openapi,
        super::mcp::Api::openapi,
        super::media::Api::openapi,
        super::messages::Api::openapi,
        projects::Api::openapi,
        super::responses::Api::openapi,
        schedules::Api::openapi,
        super::uploads::Api::openapi,
        super::sign_in::Api::openapi,
        webhooks::Api::openapi,
    ];
    let mut api = parts.iter().fold(Api::openapi(), |api, part| api.merge_from(part()));
    let components = api.components.get_or_insert_default();
    components
        .add_security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    components.add_security_scheme(
        "header",
        SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("X-Ghost-Key"))),
    );

    let paths = &mut api.paths.paths;
    if let Some(mut alias) = paths.get("/v1/chat/completions").cloned() {
        alias.post.iter_mut().for_each(|operation| operation.operation_id = Some("chat".into()));
        paths.insert("/api/chat".into(), alias);
    }
    // Add the error response and the `user` parameter to every route that needs a key.
    let error = ResponseBuilder::new()
        .description("An error")
        .content("application/json", Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    let user = ParameterBuilder::new()
        .name("user")
        .parameter_in(ParameterIn::Query)
        .required(Required::False)
        .description(Some("The end user: the owner of a new run, and a filter for a list"))
        .schema(Some(Object::with_type(Type::String)))
        .build();
    for operation in paths
        .values_mut()
        .flat_map(|path| {
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
                .into_iter()
                .flatten()
        })
        .filter(|operation| operation.security.is_none())
    {
        operation.responses.responses.insert("default".into(), error.clone().into());
        operation.parameters.get_or_insert_default().push(user.clone().into());
    }
    ghostswarm_protocol::to_json(&api)
});

pub fn routes(app: &mut ServiceConfig) {
    // Turn the validator off, or the page would load a badge from the internet.
    let page = SwaggerUi::new("/docs/{_:.*}")
        .config(Config::from("../openapi.json").use_base_layout().validator_url("none"));
    app.service(
        resource("/openapi.json").get(async || {
            HttpResponse::Ok().content_type("application/json").body(DOCUMENT.as_str())
        }),
    )
    .service(web::redirect("/docs", "docs/"))
    .service(page);
}
