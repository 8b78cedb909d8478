//! The server's side of a cluster. It posts offers, answers workers, and starts a `Proxy` for each
//! claim.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use ghostswarm_protocol::ports::BrokerRequest;
use serde::Serialize;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep},
};
use utoipa::ToSchema;

use super::{
    channel::Channels,
    proxy::Proxy,
    settings::Cluster,
    wire::{self, Answer, Attempt, Message, WireError},
};
use crate::{
    arbiters::Arbiters,
    services::Services,
    swarm::{ClaimResult, NO_WORKER, RemoteWorker, Workers},
};

const TICK: Duration = Duration::from_millis(500);
const MAX_QUEUED_OFFERS: usize = 10_000;
const MAX_CONCURRENT_POSTS: usize = 64;
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const BROKER_POLL_INTERVAL: Duration = Duration::from_millis(100);
const DUPLICATE_SERVER: &str =
    "another server has this `cluster.name` on this NATS; give each its own";

#[derive(Debug, Serialize, ToSchema)]
pub struct ClusterStatus {
    /// Why remote workers can be given no work now.
    pub error: Option<String>,
    /// The connected worker processes, one entry for each.
    pub workers: Vec<RemoteWorker>,
}

#[derive(Clone)]
pub(crate) struct ClusterServer {
    /// The id is new at each start, and sorts after the id of any server that started earlier.
    id: Arc<str>,
    cluster: Cluster,
    services: Services,
    workers: Workers,
    arbiters: Arbiters,
    channels: Channels,
    has_duplicate: Arc<AtomicBool>,
}

impl ClusterServer {
    pub fn start(
        cluster: Cluster,
        services: Services,
        workers: Workers,
        arbiters: Arbiters,
    ) -> Self {
        let (post, offers) = mpsc::channel(MAX_QUEUED_OFFERS);
        workers.enable_remote_workers(post, cluster.lost_after);
        let (id, (channels, has_duplicate)) =
            (ghostswarm_protocol::fresh_id("server").into(), Default::default());
        let server = Self { id, cluster, services, workers, arbiters, channels, has_duplicate };
        let this = server.clone();
        actix::spawn(async move { tokio::join!(this.post(offers), this.tick(), this.listen()) });
        server
    }

    pub async fn status(&self) -> ClusterStatus {
        let other_server =
            self.has_duplicate.load(Ordering::Relaxed).then(|| DUPLICATE_SERVER.to_owned());
        let (workers, counts) = tokio::join!(self.workers.remote_workers(), self.workers.counts());
        let has_no_workers = workers.is_empty() && counts.configured == 0 && counts.queued > 0;
        let error = self
            .unavailable_reason()
            .or(other_server)
            .or_else(|| has_no_workers.then(|| NO_WORKER.into()));
        ClusterStatus { error, workers }
    }

    /// Returns why the broker cannot be used, if it cannot.
    pub fn unavailable_reason(&self) -> Option<String> {
        self.cluster.broker.unavailable_reason()
    }

    async fn tick(&self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.workers.tick(self.unavailable_reason().is_some());
        }
    }

    /// Posts the pool's offers. The pool repeats an offer until it is claimed, and the broker drops
    /// the duplicates.
    async fn post(&self, mut offers: mpsc::Receiver<u64>) {
        let post = async |number| {
            let (id, offer) = (format!("{}-{number}", self.id), self.attempt(number));
            if let Err(error) = self.cluster.broker.post(&id, wire::encode(&offer, &[])).await {
                tracing::debug!("an offer is not posted: {error}");
            }
        };
        let offers = stream::poll_fn(|context| offers.poll_recv(context));
        offers.map(post).buffer_unordered(MAX_CONCURRENT_POSTS).count().await;
    }

    /// Answers workers, for as long as no other server does.
    async fn listen(&self) {
        loop {
            let has_duplicate = self.other_server().await.is_some();
            let had_duplicate = self.has_duplicate.swap(has_duplicate, Ordering::Relaxed);
            if has_duplicate && !had_duplicate {
                tracing::error!("remote workers are off: {DUPLICATE_SERVER}");
            }
            if has_duplicate || self.cluster.broker.unavailable_reason().is_some() {
                sleep(if has_duplicate { PROBE_INTERVAL } else { BROKER_POLL_INTERVAL }).await;
                continue;
            }
            let Ok(requests) = self.cluster.broker.listen(wire::SERVER).await else {
                sleep(PROBE_INTERVAL).await;
                continue;
            };
            // Two servers that start at the same time both listen, and then the newer one stops.
            let superseded = async {
                while self.other_server().await.is_none_or(|other_server| other_server > self.id) {
                    sleep(PROBE_INTERVAL).await;
                }
            };
            tokio::select! {
                () = requests.for_each(|request| self.answer(request)) => {}
                () = superseded => {}
            }
        }
    }

    /// Returns the id of another server that answers. A server with another protocol version counts
    /// as the older one.
    async fn other_server(&self) -> Option<Arc<str>> {
        match wire::ask_server(&*self.cluster.broker, &Message::Who).await {
            Ok(Answer::Server { id, .. }) => Some(id),
            Err(WireError::VersionMismatch(_)) => Some("".into()),
            _ => None,
        }
    }

    async fn answer(&self, BrokerRequest { message, answer }: BrokerRequest) {
        let reply = match wire::decode(&message) {
            Ok((Message::Packet(packet), bytes)) => self.channels.deliver(packet, bytes),
            Ok((Message::Claim { attempt, worker }, _)) => self.claim(attempt, worker).await,
            Ok((Message::Hello(info), _)) => {
                self.workers.register_remote(info);
                self.server_info().await
            }
            Ok((Message::Goodbye { worker }, _)) => {
                self.workers.unregister_remote(worker);
                Answer::Taken
            }
            Ok((Message::Who, _)) => self.server_info().await,
            // The envelope tells the sender which version this is, and it reports the mismatch.
            Err(error) => {
                tracing::debug!("a worker is refused: {error}");
                Answer::Unreadable
            }
        };
        answer(wire::encode(&reply, &[]));
    }

    async fn server_info(&self) -> Answer {
        let workers = self.workers.counts().await.remote;
        Answer::Server { id: self.id.clone(), lost_after: self.cluster.lost_after, workers }
    }

    async fn claim(&self, attempt: Attempt, worker: Arc<str>) -> Answer {
        let address = wire::address_of(&worker);
        // The worker repeats its claim if the first answer was lost.
        if self.channels.is_open_to(&attempt, &address) {
            return Answer::Taken;
        }
        if attempt.server != self.id {
            return Answer::Stale;
        }
        let (assign, slot) = match self.workers.claim(attempt.number, worker.clone()).await {
            ClaimResult::Granted(assign, slot) => (assign, slot),
            ClaimResult::NotForYou => return Answer::NotForYou,
            ClaimResult::Stale => return Answer::Stale,
        };
        let Some(inbox) = self.channels.open(attempt, address) else { return Answer::Stale };
        let Self { cluster, services, workers, .. } = self.clone();
        let proxy = Proxy { outbox: inbox.outbox(cluster), services, workers, worker };
        self.arbiters
            .next()
            .spawn_fn(move || drop(actix::spawn(proxy.serve(*assign, slot, inbox))));
        Answer::Taken
    }

    fn attempt(&self, number: u64) -> Attempt {
        Attempt { server: self.id.clone(), number }
    }
}
