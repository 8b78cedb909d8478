//! What a cluster keeps in JetStream. None of it is needed for recovery, so whichever process finds
//! it missing makes it again.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use async_nats::{
    Client,
    jetstream::{
        self, Context,
        consumer::{AckPolicy, PullConsumer, pull},
        object_store::{self, ObjectStore},
        stream::{self, RetentionPolicy, StorageType},
    },
};
use ghostswarm_protocol::ports::BrokerError;
use tokio::sync::Mutex;

use super::failed;

const CONSUMER: &str = "workers";
/// An offer that is pulled and not claimed in this time goes to another worker.
const CLAIM_WITHIN: Duration = Duration::from_secs(3);
/// An offer that is repeated within this time is dropped.
const SAME_OFFER_WITHIN: Duration = Duration::from_secs(10);
const OFFERS_LAST: Duration = Duration::from_secs(60);
/// Only what a killed process left is ever this old.
const OBJECTS_LAST: Duration = Duration::from_secs(600);
const MOST_OFFERS: i64 = 1_000_000;

#[derive(Clone)]
pub(super) struct Handles {
    pub consumer: PullConsumer,
    pub objects: ObjectStore,
}

pub(super) struct Streams {
    pub context: Context,
    /// That of the work queue.
    pub subject: String,
    name: String,
    client: Client,
    doubts: AtomicU64,
    /// With the counts of connections and of doubts when they were looked up.
    known: Mutex<Option<((u64, u64), Handles)>>,
}

impl Streams {
    pub fn new(client: Client, cluster: &str, subject: String) -> Self {
        let (context, name) = (jetstream::new(client.clone()), format!("ghostswarm_{cluster}"));
        Self { context, subject, name, client, doubts: 0.into(), known: Mutex::default() }
    }

    pub async fn get(&self) -> Result<Handles, BrokerError> {
        let mut known = self.known.lock().await;
        let connects = self.client.statistics().connects.load(Ordering::Relaxed);
        let now = (connects, self.doubts.load(Ordering::Relaxed));
        if let Some((_, handles)) = known.as_ref().filter(|(then, _)| *then == now) {
            return Ok(handles.clone());
        }
        let handles = Handles { consumer: self.consumer().await?, objects: self.objects().await? };
        *known = Some((now, handles.clone()));
        Ok(handles)
    }

    /// Something failed, perhaps because a stream is gone.
    pub fn invalidate(&self) {
        self.doubts.fetch_add(1, Ordering::Relaxed);
    }

    async fn consumer(&self) -> Result<PullConsumer, BrokerError> {
        let queue = stream::Config {
            name: self.name.clone(),
            subjects: vec![self.subject.clone()],
            retention: RetentionPolicy::WorkQueue,
            storage: StorageType::Memory,
            max_age: OFFERS_LAST,
            max_messages: MOST_OFFERS,
            duplicate_window: SAME_OFFER_WITHIN,
            ..Default::default()
        };
        let consumer = pull::Config {
            durable_name: Some(CONSUMER.into()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: CLAIM_WITHIN,
            max_waiting: MOST_OFFERS,
            max_ack_pending: MOST_OFFERS,
            memory_storage: true,
            ..Default::default()
        };
        let queue = self.context.get_or_create_stream(queue).await.map_err(failed)?;
        queue.get_or_create_consumer(CONSUMER, consumer).await.map_err(failed)
    }

    async fn objects(&self) -> Result<ObjectStore, BrokerError> {
        if let Ok(objects) = self.context.get_object_store(&self.name).await {
            return Ok(objects);
        }
        let bucket = object_store::Config {
            bucket: self.name.clone(),
            max_age: OBJECTS_LAST,
            max_bytes: -1,
            ..Default::default()
        };
        self.context.create_object_store(bucket).await.map_err(failed)
    }
}
