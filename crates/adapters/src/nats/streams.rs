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

use super::error::broker_error;

const CONSUMER: &str = "workers";
/// An offer that is pulled and not claimed in this time goes to another worker.
const ACK_WAIT: Duration = Duration::from_secs(3);
/// An offer that is repeated within this time is dropped.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(10);
const OFFER_MAX_AGE: Duration = Duration::from_secs(60);
/// Only objects that a killed process left behind ever reach this age.
const OBJECT_MAX_AGE: Duration = Duration::from_secs(600);
const MAX_OFFERS: i64 = 1_000_000;

#[derive(Clone)]
pub(super) struct Handles {
    pub consumer: PullConsumer,
    pub objects: ObjectStore,
}

pub(super) struct Streams {
    pub context: Context,
    /// The subject of the work queue.
    pub subject: String,
    name: String,
    client: Client,
    invalidations: AtomicU64,
    /// The cached handles, with the counts of connections and invalidations at the time of the
    /// lookup. A change in either count makes them stale.
    cached: Mutex<Option<((u64, u64), Handles)>>,
}

impl Streams {
    pub fn new(client: Client, cluster: &str, subject: String) -> Self {
        let (context, name) = (jetstream::new(client.clone()), format!("ghostswarm_{cluster}"));
        Self { context, subject, name, client, invalidations: 0.into(), cached: Mutex::default() }
    }

    pub async fn get(&self) -> Result<Handles, BrokerError> {
        let mut cached = self.cached.lock().await;
        let connects = self.client.statistics().connects.load(Ordering::Relaxed);
        let now = (connects, self.invalidations.load(Ordering::Relaxed));
        if let Some((_, handles)) = cached.as_ref().filter(|(then, _)| *then == now) {
            return Ok(handles.clone());
        }
        let handles = Handles { consumer: self.consumer().await?, objects: self.objects().await? };
        *cached = Some((now, handles.clone()));
        Ok(handles)
    }

    /// Makes the next `get` look the streams up again. Call it after a failure, which may mean that
    /// a stream is gone.
    pub fn invalidate(&self) {
        self.invalidations.fetch_add(1, Ordering::Relaxed);
    }

    async fn consumer(&self) -> Result<PullConsumer, BrokerError> {
        let queue = stream::Config {
            name: self.name.clone(),
            subjects: vec![self.subject.clone()],
            retention: RetentionPolicy::WorkQueue,
            storage: StorageType::Memory,
            max_age: OFFER_MAX_AGE,
            max_messages: MAX_OFFERS,
            duplicate_window: DUPLICATE_WINDOW,
            ..Default::default()
        };
        let consumer = pull::Config {
            durable_name: Some(CONSUMER.into()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_waiting: MAX_OFFERS,
            max_ack_pending: MAX_OFFERS,
            memory_storage: true,
            ..Default::default()
        };
        let queue = self.context.get_or_create_stream(queue).await.map_err(broker_error)?;
        queue.get_or_create_consumer(CONSUMER, consumer).await.map_err(broker_error)
    }

    async fn objects(&self) -> Result<ObjectStore, BrokerError> {
        if let Ok(objects) = self.context.get_object_store(&self.name).await {
            return Ok(objects);
        }
        let bucket = object_store::Config {
            bucket: self.name.clone(),
            max_age: OBJECT_MAX_AGE,
            max_bytes: -1,
            ..Default::default()
        };
        self.context.create_object_store(bucket).await.map_err(broker_error)
    }
}
