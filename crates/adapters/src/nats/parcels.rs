//! Large messages. The body goes through the object store, and the request only names it.
//!
//! The receiver deletes the object before it answers, and the sender does if no answer comes.

use std::time::Duration;

use async_nats::{HeaderMap, Request};
use ghostswarm_protocol::ports::BrokerError;
use tokio::io::AsyncReadExt;

use super::{ANSWER_WITHIN, Nats, failed, within};

const HEADER: &str = "Ghost-Object";
/// A transfer that is slower than this counts as failed.
const LEAST_BYTES_A_SECOND: u64 = 1_000_000;
/// For the several round trips of even a small one.
const LEAST_TIME: Duration = Duration::from_secs(5);

pub(super) fn named_in(headers: Option<&HeaderMap>) -> Option<&str> {
    Some(headers?.get(HEADER)?.as_str())
}

fn time_for(bytes: usize) -> Duration {
    LEAST_TIME + Duration::from_secs(bytes as u64 / LEAST_BYTES_A_SECOND)
}

impl Nats {
    pub(super) async fn ask_by_parcel(
        &self,
        to: &str,
        mut message: &[u8],
    ) -> Result<Vec<u8>, BrokerError> {
        let objects = within(ANSWER_WITHIN, self.0.streams.get()).await?.objects;
        let (name, allowed) = (format!("{:032x}", fastrand::u128(..)), time_for(message.len()));
        let mut described = async_nats::jetstream::object_store::ObjectMetadata::from(&*name);
        described.chunk_size = Some(self.0.client.max_payload() / 4);
        let put = async { objects.put(described, &mut message).await.map_err(failed) };
        if let Err(error) = within(allowed, put).await {
            tracing::warn!("NATS did not take a large message into its object store: {error}");
            self.0.streams.invalidate();
            return Err(error);
        }
        let mut headers = HeaderMap::new();
        headers.insert(HEADER, &*name);
        let answer = self.request(to, Request::new().headers(headers), allowed).await;
        if answer.is_err() {
            let _ =
                within(ANSWER_WITHIN, async { objects.delete(&name).await.map_err(failed) }).await;
        }
        answer
    }

    pub(super) async fn collect(&self, name: &str) -> Result<Vec<u8>, BrokerError> {
        let objects = within(ANSWER_WITHIN, self.0.streams.get()).await?.objects;
        let mut object =
            within(ANSWER_WITHIN, async { objects.get(name).await.map_err(failed) }).await?;
        let (allowed, mut message) = (time_for(object.info.size), Vec::new());
        let read = async {
            object.read_to_end(&mut message).await.map_err(failed)?;
            objects.delete(name).await.map_err(failed)
        };
        within(allowed, read).await.map(|()| message)
    }
}
