//! The handle to a NATS connection, and plain requests over it.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, Request, connection::State};
use ghostswarm_protocol::ports::BrokerError;

use super::{
    error::{broker_error, with_timeout},
    health::Health,
    streams::Streams,
};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Nats(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub client: Client,
    /// The prefix of every subject.
    prefix: String,
    pub streams: Streams,
    pub health: Health,
}

impl Nats {
    pub(super) fn new(client: Client, name: &str, health: Health) -> Self {
        let prefix = format!("ghostswarm.{name}");
        let streams = Streams::new(client.clone(), name, format!("{prefix}.offers"));
        Self(Arc::new(Shared { client, prefix, streams, health }))
    }

    /// Fails while NATS is disconnected. The client would otherwise buffer a message until it
    /// reconnects, when the message is stale.
    pub(super) fn check_connected(&self) -> Result<(), BrokerError> {
        match self.0.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(broker_error("NATS is not connected")),
        }
    }

    pub(super) fn subject(&self, address: &str) -> String {
        format!("{}.{address}", self.0.prefix)
    }

    pub(super) async fn request(
        &self,
        to: &str,
        request: Request,
        limit: Duration,
    ) -> Result<Vec<u8>, BrokerError> {
        let sent = self.0.client.send_request(self.subject(to), request.timeout(None));
        with_timeout(limit, async { Ok(sent.await.map_err(broker_error)?.payload.into()) }).await
    }
}
