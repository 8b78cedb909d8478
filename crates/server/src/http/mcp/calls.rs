//! The registry of MCP calls in flight, so that a client can cancel one by its request id.
//!
//! Clients of protocol versions before 2026 cancel a call with a notification, sent as a separate
//! HTTP request. The session id only separates a client's calls from those of the owner's other
//! clients.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex},
};

use actix_web::http::header::HeaderValue;
use ghostswarm_protocol::{Owner, lock};
use rmcp::model::RequestId;
use tokio_util::sync::CancellationToken;

type CallId = (Client, RequestId);

/// The cancellation token of each call. There is at most one entry for each open connection.
static IN_FLIGHT: LazyLock<Mutex<HashMap<CallId, CancellationToken>>> =
    LazyLock::new(Mutex::default);

pub fn session() -> HeaderValue {
    fastrand::u64(..).into()
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Client {
    pub owner: Owner,
    session: Option<String>,
}

impl Client {
    pub fn new(owner: Owner, session: Option<&str>) -> Self {
        Self { owner, session: session.map(Into::into) }
    }

    /// Registers a call until the returned guard is dropped. A client without a session is not
    /// registered, and can cancel only by disconnecting.
    pub fn register(&self, id: RequestId, stop: CancellationToken) -> Option<Registration> {
        self.session.as_ref()?;
        let call = (self.clone(), id);
        lock(&IN_FLIGHT).insert(call.clone(), stop);
        Some(Registration(call))
    }

    pub fn cancel(&self, id: RequestId) {
        lock(&IN_FLIGHT).get(&(self.clone(), id)).inspect(|stop| stop.cancel());
    }
}

pub struct Registration(CallId);

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&IN_FLIGHT).remove(&self.0);
    }
}
