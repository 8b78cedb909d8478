//! Serves the web page from static files embedded in the binary. The page uses only the public API.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{Path, ServiceConfig, resource},
};
use rust_embed::Embed;

/// The Content-Security-Policy allows no inline script or style, and nothing from another host. It
/// allows `data:` images because the page fetches images itself, with its key.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; manifest-src 'self'; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'";

/// The page's files. A debug build reads them from the source tree, so an edit needs only a browser
/// reload.
#[derive(Embed)]
#[folder = "src/page/static"]
struct Static;

pub fn routes(app: &mut ServiceConfig) {
    let page = async |request: HttpRequest| serve(&request, "index.html");
    let part = async |request: HttpRequest, name: Path<String>| serve(&request, &name);
    app.service(resource("/").get(page)).service(resource("/web/{name:.*}").get(part));
}

fn serve(request: &HttpRequest, name: &str) -> HttpResponse {
    let Some(file) = Static::get(name) else { return HttpResponse::NotFound().finish() };
    let tag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..12]));
    let is_known = request.headers().get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag);
    let mut response = if is_known { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    response
        .content_type(media_type(name))
        .insert_header((header::ETAG, tag))
        // The browser asks each time, so that an upgrade never mixes old files with new.
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"));
    if is_known { response.finish() } else { response.body(file.data.into_owned()) }
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        Some("webmanifest") => "application/manifest+json",
        _ => "text/plain; charset=utf-8",
    }
}
