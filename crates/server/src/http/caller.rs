//! Authentication: which key and end user a request comes from. A handler that takes a `Caller`
//! requires an API key.

use std::{
    future::{Ready, ready},
    sync::Arc,
    time::Instant,
};

use actix_web::{
    FromRequest, HttpRequest,
    dev::Payload,
    http::{StatusCode, header},
    web::{Data, Query},
};
use ghostswarm_protocol::{Budget, MemoryOptions, Owner, RunError, TraceParent};
use ghostswarm_store::runs::Scope;
use serde::Deserialize;

use super::{
    error::ApiError,
    headers::{PERSONAL_HEADER, USER_HEADERS, WEBUI_ROLE_HEADER, WEBUI_USER_HEADER},
};
use crate::{
    keyring::{Access, Keyring},
    settings::ConfigSnapshot,
    state::State,
};

const MAX_USER_BYTES: usize = 1024;

pub struct Caller {
    pub access: Arc<Access>,
    /// The settings and keys that were in force when the request arrived.
    pub current: Arc<ConfigSnapshot>,
    /// The request's `traceparent` header, if traces are exported.
    pub trace: Option<TraceParent>,
    /// The end user that the query or a header names.
    user: Option<String>,
    /// The only user whom the request may name. Open WebUI lets a person add fields to the body, so
    /// they could otherwise read another person's memory, or get a new allowance.
    signed_in: Option<Box<[u8]>>,
    /// Whether the key stands for one person, or the request asks to be treated as if it did.
    personal: bool,
}

#[derive(Deserialize)]
struct UserQuery {
    user: Option<String>,
}

/// Returns the first of a body's user fields that is set and not empty.
pub fn first_user<const N: usize>(fields: [Option<String>; N]) -> Option<String> {
    fields.into_iter().flatten().find(|user| !user.is_empty())
}

fn header_of<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a [u8]> {
    let value = request.headers().get(name)?;
    Some(value.as_bytes().trim_ascii()).filter(|value| !value.is_empty())
}

/// Looks up the permissions of the request's API key.
pub fn access_of(request: &HttpRequest, keyring: &Keyring) -> Result<Arc<Access>, ApiError> {
    let bearer = header_of(request, header::AUTHORIZATION.as_str()).and_then(|value| {
        let (scheme, key) = value.split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| key.trim_ascii())
    });
    let refused = |why| ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", why);
    // Anthropic's clients send both of their headers if the environment has a key for each.
    let keys = match header_of(request, "x-ghost-key") {
        Some(key) => [Some(key), None],
        None => [bearer, header_of(request, "x-api-key")],
    };
    if keys == [None, None] {
        return Err(refused(
            "send a key, in `Authorization: Bearer`, `x-api-key` or `X-Ghost-Key`",
        ));
    }
    let access = keys.into_iter().flatten().find_map(|key| keyring.find(key));
    access.ok_or_else(|| refused("the key is not one of this server's"))
}

impl Caller {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        let current = request.app_data::<Data<State>>().expect("the app holds the state").current();
        let header = |name| header_of(request, name);
        let access = access_of(request, &current.keyring)?;
        access.admit(Instant::now()).map_err(|wait| {
            let message = format!(
                "key `{}` may make {} requests a minute",
                access.name,
                access.requests_per_minute.unwrap_or_default()
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message)
                .retry_after(wait)
        })?;

        let query = Query::<UserQuery>::from_query(request.query_string())
            .map_err(|error| ApiError::invalid("user", error.to_string()))?;
        let in_header = USER_HEADERS
            .into_iter()
            .find_map(header)
            .map(|user| String::from_utf8(user.to_vec()))
            .transpose();
        let in_header = in_header.map_err(|_| {
            ApiError::invalid("user", "the header that names the user is not UTF-8")
        })?;
        let trace = current.settings.exports_traces.then(|| header("traceparent")).flatten();
        let says_personal =
            header(PERSONAL_HEADER).is_some_and(|it| it.eq_ignore_ascii_case(b"true"));
        let is_restricted =
            header(WEBUI_ROLE_HEADER).map_or(access.require_user, |role| role != b"admin");
        Ok(Self {
            signed_in: header(WEBUI_USER_HEADER).filter(|_| is_restricted).map(Box::from),
            personal: access.personal || says_personal,
            access,
            trace: trace.and_then(|trace| TraceParent::parse(str::from_utf8(trace).ok()?)),
            current,
            user: query.into_inner().user.filter(|user| !user.is_empty()).or(in_header),
        })
    }

    /// Returns the owner of whatever this request creates. A user in the body overrides one in the
    /// query or a header.
    pub fn owner(&self, in_body: Option<&str>) -> Result<Owner, ApiError> {
        let user = in_body.filter(|user| !user.is_empty()).or(self.user.as_deref());
        if user.is_some_and(|user| user.len() > MAX_USER_BYTES) {
            return Err(ApiError::invalid(
                "user",
                format!("`user` may have at most {MAX_USER_BYTES} bytes"),
            ));
        }
        if self.signed_in.is_some() && self.signed_in.as_deref() != user.map(str::as_bytes) {
            let message = "the request may name no other user than the one in X-OpenWebUI-User-Id";
            return Err(ApiError::invalid("user", message));
        }
        if user.is_none() && self.access.require_user {
            let message = "this key requires an end user: send `user`, or the header X-Ghost-User. In Open WebUI, set ENABLE_FORWARD_USER_INFO_HEADERS=true";
            return Err(
                ApiError::new(StatusCode::BAD_REQUEST, "user_required", message).with_param("user")
            );
        }
        Ok(Owner::new(&self.access.name, user))
    }

    /// Returns whether the request could come from anybody: it names no user and is not personal.
    pub fn is_anonymous(&self, in_body: Option<&str>) -> bool {
        !self.personal && self.user.is_none() && in_body.is_none_or(str::is_empty)
    }

    /// Sets the end user to the one that the body names, if it names one.
    pub fn set_user(&mut self, in_body: Option<String>) {
        self.user = in_body.filter(|user| !user.is_empty()).or(self.user.take());
    }

    /// Returns the memory options for a run, or `None` if the run, the key or the config turns
    /// memory off.
    pub fn remembering(&self, wanted: bool, budget: Budget) -> Option<MemoryOptions> {
        // A model call reserves one token for each byte of its prompt, so recalled text must be a
        // small part of a small budget.
        let tokens = budget.tokens.map(|tokens| tokens / 16);
        (wanted && self.access.memory && self.current.settings.memory_enabled)
            .then(|| MemoryOptions { tokens, ..MemoryOptions::default() })
    }

    /// Returns `owner` if the caller may act on that owner's resources. A request that names no
    /// user may act for every user of its key.
    pub fn authorize(&self, owner: Option<Owner>) -> Result<Option<Owner>, ApiError> {
        let own = self.owner(None)?;
        Ok(owner
            .filter(|owner| owner.key == own.key && (own.user.is_none() || owner.user == own.user)))
    }

    /// Like `authorize`, but fails with a 404 that names the resource by `what` and `id`.
    pub fn authorize_or_404(
        &self,
        owner: Option<Owner>,
        what: &str,
        id: &str,
    ) -> Result<Owner, ApiError> {
        Ok(self.authorize(owner)?.ok_or_else(|| RunError::not_found(what, id))?)
    }

    /// Returns the scope that lists exactly the owners that `authorize` accepts.
    pub fn own_scope(&self) -> Result<Scope, ApiError> {
        let Owner { key, user } = self.owner(None)?;
        Ok(Scope { key: Some(key.to_string()), user: user.as_deref().map(Into::into) })
    }

    /// Returns everything that the key may see: its own runs, or all runs for an admin key.
    pub fn scope(&self) -> Scope {
        Scope { key: (!self.access.admin).then(|| self.access.name.to_string()), user: None }
    }

    /// Returns `scope` narrowed to the user that the request names and, for an admin, to `key`.
    pub fn list_scope(&self, key: Option<String>) -> Result<Scope, ApiError> {
        match (self.scope().key, key) {
            (Some(own), Some(requested)) if own != requested => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "only an admin key sees other keys",
            )
            .with_param("key")),
            (own, requested) => Ok(Scope { key: own.or(requested), user: self.user.clone() }),
        }
    }
}

impl FromRequest for Caller {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}
