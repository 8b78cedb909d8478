//! The calls in flight, so that they can be cancelled by name.
//!
//! A client of the protocol before 2026 cancels with a notification, in a request of its own. Its
//! session's id serves only to tell its calls from those of its owner's other clients.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex},
};

use actix_web::http::header::HeaderValue;
use ghostswarm_protocol::{Owner, lock};
use rmcp::model::RequestId;
use tokio_util::sync::CancellationToken;

type Call = (Client, RequestId);

/// It has at most one entry for each open connection.
static IN_FLIGHT: LazyLock<Mutex<HashMap<Call, CancellationToken>>> = LazyLock::new(Mutex::default);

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

    /// Lists a call until the result is dropped. Without a session, only hanging up cancels it.
    pub fn begin(&self, id: RequestId, stop: CancellationToken) -> Option<Listed> {
        self.session.as_ref()?;
        let call = (self.clone(), id);
        lock(&IN_FLIGHT).insert(call.clone(), stop);
        Some(Listed(call))
    }

    pub fn cancel(&self, id: RequestId) {
        lock(&IN_FLIGHT).get(&(self.clone(), id)).inspect(|stop| stop.cancel());
    }
}

pub struct Listed(Call);

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&IN_FLIGHT).remove(&self.0);
    }
}
