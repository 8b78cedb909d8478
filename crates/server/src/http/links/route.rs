//! The route that serves a linked file.

use actix_web::{
    HttpResponse,
    http::{StatusCode, header},
    web::{Data, Path, ServiceConfig, resource},
};
use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::Owner;
use ghostswarm_store::runs::{self, Scope};
use utoipa::OpenApi;

use super::link::{Presented, Signer};
use crate::{
    http::{error::ApiError, files},
    state::State,
};

/// A run's end is stored in whole milliseconds.
const TIME_PRECISION: TimeDelta = TimeDelta::milliseconds(1);

#[derive(OpenApi)]
#[openapi(paths(get))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/links/{token}/{name}").get(get));
}

/// Open a link to a file
///
/// A reply links the files that its run made. The link is signed, and needs no key.
#[utoipa::path(
    get, path = "/links/{token}/{name}", operation_id = "open_link", tag = "Files", security(()),
    params(("token" = String, Path), ("name" = String, Path)),
    responses((status = 200, content_type = "application/octet-stream"))
)]
async fn get(state: Data<State>, path: Path<(String, String)>) -> Result<HttpResponse, ApiError> {
    let refused = |why: &str| ApiError::new(StatusCode::NOT_FOUND, "not_found", why);
    let unknown = || refused("this link is not valid, or its file has been deleted or changed");
    let (token, name) = path.into_inner();
    let presented = Presented::of_token(&token).ok_or_else(unknown)?;
    let (link, id) = (&presented.link, presented.link.run.clone());
    let run = state.runtime.store.read(move |db| runs::get(db, &Scope::default(), &id)).await?;
    let run = run.ok_or_else(unknown)?;
    let owner = Owner::new(&run.key, run.user.as_deref());
    if !Signer::new(state.link_secret().await?, &owner).has_signed(&presented)
        || name != link.name()
        || state.current().keyring.named(&run.key).is_none()
    {
        return Err(unknown());
    }
    if Utc::now().timestamp() >= link.expires {
        return Err(refused("this link has expired; ask for the file again in its conversation"));
    }

    let workspaces = &state.runtime.services.workspaces;
    let workspace = match &link.holder {
        Some(holder) => workspaces.of_run(&owner, holder),
        None => workspaces.of_owner(&owner),
    };
    let (file, size) = workspace.open(&link.path).await.map_err(|_| unknown())?;
    // Whoever holds the link must not get what is later written to the same path.
    let written =
        file.metadata().and_then(|metadata| metadata.modified()).map_err(|_| unknown())?;
    if run.ended_at.is_some_and(|ended| DateTime::<Utc>::from(written) > ended + TIME_PRECISION) {
        return Err(unknown());
    }
    // An SVG can hold scripts. It shows in an `img` element, but is saved if it is opened itself.
    let picture_type = link.picture_type();
    let is_inline = picture_type.is_some_and(|kind| kind != "image/svg+xml");
    let (how, name) = (if is_inline { "inline" } else { "attachment" }, link.encoded_name());
    let mut response = HttpResponse::Ok();
    response
        .content_type(picture_type.unwrap_or("application/octet-stream"))
        .insert_header((header::CONTENT_DISPOSITION, format!("{how}; filename*=UTF-8''{name}")))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CROSS_ORIGIN_RESOURCE_POLICY, "cross-origin"));
    Ok(files::send(&mut response, file, size))
}
