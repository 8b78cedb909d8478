//! Large messages. The body goes through the object store, and the request only names it.
//!
//! The receiver deletes the object before it answers, and the sender does if no answer comes.

use std::time::Duration;

use async_nats::{HeaderMap, Request};
use ghostswarm_protocol::ports::BrokerError;
use tokio::io::AsyncReadExt;

use super::{
    client::{Nats, REQUEST_TIMEOUT},
    error::{broker_error, with_timeout},
};

const HEADER: &str = "Ghost-Object";
/// A transfer that is slower than this counts as failed.
const MIN_BYTES_PER_SECOND: u64 = 1_000_000;
/// This covers the several round trips that even a small transfer needs.
const MIN_TRANSFER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn object_name(headers: Option<&HeaderMap>) -> Option<&str> {
    Some(headers?.get(HEADER)?.as_str())
}

fn transfer_timeout(bytes: usize) -> Duration {
    MIN_TRANSFER_TIMEOUT + Duration::from_secs(bytes as u64 / MIN_BYTES_PER_SECOND)
}

impl Nats {
    pub(super) async fn request_through_object_store(
        &self,
        to: &str,
        mut message: &[u8],
    ) -> Result<Vec<u8>, BrokerError> {
        let objects = with_timeout(REQUEST_TIMEOUT, self.0.streams.get()).await?.objects;
        let (name, limit) =
            (format!("{:032x}", fastrand::u128(..)), transfer_timeout(message.len()));
        let mut metadata = async_nats::jetstream::object_store::ObjectMetadata::from(&*name);
        metadata.chunk_size = Some(self.0.client.max_payload() / 4);
        let put = async { objects.put(metadata, &mut message).await.map_err(broker_error) };
        if let Err(error) = with_timeout(limit, put).await {
            tracing::warn!("NATS did not take a large message into its object store: {error}");
            self.0.streams.invalidate();
            return Err(error);
        }
        let mut headers = HeaderMap::new();
        headers.insert(HEADER, &*name);
        let answer = self.request(to, Request::new().headers(headers), limit).await;
        if answer.is_err() {
            let _ = with_timeout(REQUEST_TIMEOUT, async {
                objects.delete(&name).await.map_err(broker_error)
            })
            .await;
        }
        answer
    }

    pub(super) async fn fetch_large_message(&self, name: &str) -> Result<Vec<u8>, BrokerError> {
        let objects = with_timeout(REQUEST_TIMEOUT, self.0.streams.get()).await?.objects;
        let mut object =
            with_timeout(REQUEST_TIMEOUT, async { objects.get(name).await.map_err(broker_error) })
                .await?;
        let (limit, mut message) = (transfer_timeout(object.info.size), Vec::new());
        let read = async {
            object.read_to_end(&mut message).await.map_err(broker_error)?;
            objects.delete(name).await.map_err(broker_error)
        };
        with_timeout(limit, read).await.map(|()| message)
    }
}
