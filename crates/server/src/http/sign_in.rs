//! The `/api/sign-in` route, where the web page exchanges the code in a printed link for an API
//! key.

use std::time::Instant;

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
    web::{Data, Payload, ServiceConfig, resource},
};
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};

use super::{body, error::ApiError};
use crate::state::State;

/// This route needs no key, so it accepts only a very small body.
const MAX_BODY_BYTES: usize = 1000;

#[derive(OpenApi)]
#[openapi(paths(sign_in))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/sign-in").post(sign_in));
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SignInRequest {
    /// What follows `#code=` in the link that `serve` printed.
    code: String,
}

#[derive(Serialize, ToSchema)]
struct SignedIn<'a> {
    key: &'a str,
}

/// Exchange the code of a sign-in link for a key
///
/// A code works once, within ten minutes of the server's start.
#[utoipa::path(
    post, path = "/api/sign-in", tag = "Operation", security(()), request_body = SignInRequest,
    responses(
        (status = 200, body = SignedIn),
        (status = 401, description = "The code is wrong, used or too old"),
    )
)]
async fn sign_in(
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let mut bytes = Vec::new();
    let keep = async |chunk: &[u8]| {
        bytes.extend_from_slice(chunk);
        Ok(())
    };
    body::stream(&request, payload, (MAX_BODY_BYTES, "a sign-in"), keep).await?;
    let refused = |why| ApiError::new(StatusCode::UNAUTHORIZED, "invalid_code", why);
    let SignInRequest { code } = body::parse(&bytes)
        .map_err(|_| refused(r#"send the code of a sign-in link, as {"code": "…"}"#))?;
    let key = state.sign_in.redeem(&code, Instant::now());
    let key =
        key.ok_or_else(|| refused("this link has been used, or is too old; sign in with a key"))?;
    Ok(HttpResponse::Ok()
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(SignedIn { key: key.expose() }))
}
