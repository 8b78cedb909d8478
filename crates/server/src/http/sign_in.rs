//! The `/api/sign-in` route, where the web page exchanges the code in a printed link for an API
//! key.
//!
//! The output of `serve` often ends up in a log, so the link holds a code that soon stops working.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
    web::{Data, Payload, ServiceConfig, resource},
};
use ghostswarm_net::Secret;
use ghostswarm_protocol::lock;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use utoipa::{OpenApi, ToSchema};

use super::{body, error::ApiError};
use crate::state::State;

pub const CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// This route needs no key, so it accepts only a very small body.
const LARGEST_BODY: usize = 1000;

#[derive(OpenApi)]
#[openapi(paths(sign_in))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/sign-in").post(sign_in));
}

/// Holds the one sign-in code that is currently valid, if there is one.
#[derive(Default)]
pub struct SignIn(Mutex<Option<Offer>>);

struct Offer {
    code: String,
    key: Secret,
    expires: Instant,
}

impl SignIn {
    /// Creates a code that can be exchanged for `key` once. It replaces any earlier code.
    pub fn offer(&self, key: Secret, now: Instant) -> Result<String, getrandom::Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        let code = hex::encode(bytes);
        *lock(&self.0) = Some(Offer { code: code.clone(), key, expires: now + CODE_LIFETIME });
        Ok(code)
    }

    fn redeem(&self, code: &str, now: Instant) -> Option<Secret> {
        let is_right = |offer: &mut Offer| offer.code.as_bytes().ct_eq(code.as_bytes()).into();
        let offer = lock(&self.0).take_if(is_right)?;
        (now < offer.expires).then_some(offer.key)
    }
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
    body::stream(&request, payload, (LARGEST_BODY, "a sign-in"), keep).await?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_only_for_minutes() {
        let (sign_in, key, start) = (SignIn::default(), Secret::new("k").unwrap(), Instant::now());
        let code = sign_in.offer(key.clone(), start).unwrap();
        assert_eq!(sign_in.redeem("wrong", start), None);
        assert_eq!(sign_in.redeem(&code, start + CODE_LIFETIME / 2), Some(key.clone()));
        assert_eq!(sign_in.redeem(&code, start + CODE_LIFETIME / 2), None);

        let code = sign_in.offer(key, start).unwrap();
        assert_eq!(sign_in.redeem(&code, start + CODE_LIFETIME), None);
    }
}
