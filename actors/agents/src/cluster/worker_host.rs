//! A worker process's side of a cluster. It sends heartbeats to the server, pulls offers while it
//! has free workers, and runs a `RemoteAttempt` for each offer that it can claim.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all};
use ghostswarm_protocol::{
    lock,
    ports::{Acknowledgement, Broker, BrokerRequest, Delivery},
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    channel::{Channels, Inbox, request_with_retry},
    permits::{Permit, Permits},
    remote_attempt::{Phase, RemoteAttempt},
    settings::{Cluster, heartbeat_interval},
    wire::{self, Answer, Attempt, Message, ToWorker, WireError},
};
use crate::{
    services::Services,
    swarm::{Capabilities, WorkerInfo, Workers},
};

/// How many pulls one process may have open at once. Each pull holds a permit.
const PULLERS: usize = 8;
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Heartbeats are at most this far apart, since a restarted server knows no worker until it gets
/// one.
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a process that must stop waits for the server to take its runs back.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct RemoteWorkerHost(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    broker: Arc<dyn Broker>,
    services: Services,
    workers: Workers,
    /// Holds a folder for each attempt that has files.
    folder: PathBuf,
    permits: Permits,
    channels: Channels,
    /// The server's `lost_after`, which is known once the server has accepted this worker.
    accepted: watch::Sender<Option<Duration>>,
    /// Why the server has not accepted this worker.
    unavailable_reason: Mutex<Option<String>>,
    /// Each attempt holds a receiver, so the channel closes when the last attempt ends.
    phase: watch::Sender<Phase>,
    /// Triggers a heartbeat at once, so that the server learns the new number of workers.
    resized: Notify,
}

impl RemoteWorkerHost {
    /// `name` is unique in the cluster, and has only letters, digits, `-` and `_`.
    pub(crate) fn start(
        name: &str,
        broker: Arc<dyn Broker>,
        folder: PathBuf,
        services: Services,
        workers: Workers,
    ) -> Self {
        let host = Self(Arc::new(Shared {
            name: name.into(),
            broker,
            services,
            workers,
            folder,
            permits: Permits::default(),
            channels: Channels::default(),
            accepted: watch::Sender::new(None),
            unavailable_reason: Mutex::new(Some("it is starting".into())),
            phase: watch::Sender::new(Phase::Working),
            resized: Notify::new(),
        }));
        actix::spawn(host.clone().work());
        host
    }

    /// Sets how many assignments this process takes at once. Pass the runtime's number of workers.
    pub fn resize(&self, workers: usize) {
        self.0.permits.resize(workers);
        self.0.resized.notify_one();
    }

    /// Returns why this process can take no work now, if it cannot.
    pub fn unavailable_reason(&self) -> Option<String> {
        lock(&self.0.unavailable_reason).clone()
    }

    /// Takes no more work, gives the calls in flight `grace` to end, and hands the rest back.
    pub async fn drain(&self, grace: Duration) {
        let Shared { phase, name, broker, .. } = &*self.0;
        self.resize(0);
        for (next, within) in [(Phase::Draining, grace), (Phase::Leaving, HAND_BACK_TIMEOUT)] {
            phase.send_replace(next);
            let _ = timeout(within, phase.closed()).await;
        }
        phase.send_replace(Phase::Gone);
        let _ = wire::ask_server(&**broker, &Message::Goodbye { worker: name.clone() }).await;
    }

    async fn work(self) {
        let address = wire::address_of(&self.0.name);
        let requests = loop {
            match self.0.broker.listen(&address).await {
                Ok(requests) => break requests,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        };
        let answer = async |BrokerRequest { message, answer }| {
            let reply = match wire::decode(&message) {
                Ok((Message::Packet(packet), bytes)) => self.0.channels.deliver(packet, bytes),
                _ => Answer::Unreadable,
            };
            answer(wire::encode(&reply, &[]));
        };
        let pull = async {
            let mut phase = self.0.phase.subscribe();
            tokio::select! {
                _ = phase.wait_for(|phase| *phase != Phase::Working) => {}
                _ = join_all((0..PULLERS).map(|_| self.pull())) => {}
            }
        };
        tokio::join!(requests.for_each(answer), self.send_heartbeats(), pull);
    }

    async fn send_heartbeats(&self) {
        let Shared { name, broker, services, permits, accepted, phase, resized, .. } = &*self.0;
        services.until_ready().await;
        while *phase.borrow() != Phase::Gone {
            let hello = Message::Hello(WorkerInfo {
                name: name.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                workers: permits.total(),
                capabilities: Capabilities::of(services),
            });
            let lost_after = match wire::ask_server(&**broker, &hello).await {
                Ok(Answer::Server { lost_after, .. }) => Ok(lost_after),
                Ok(_) => Err(WireError::Malformed),
                Err(error) => Err(error),
            };
            self.set_status(lost_after.as_ref().err());
            accepted.send_replace(lost_after.as_ref().ok().copied());
            let pause = lost_after.map_or(RETRY_AFTER, |lost_after| {
                heartbeat_interval(lost_after).min(MAX_HEARTBEAT_INTERVAL)
            });
            let _ = timeout(pause, resized.notified()).await;
        }
    }

    fn set_status(&self, error: Option<&WireError>) {
        let unavailable_reason = error.map(|error| match error {
            WireError::Broker(_) => self.0.broker.unavailable_reason().unwrap_or_else(|| {
                "no server answers; it needs the same `cluster.nats_url` and `cluster.name`".into()
            }),
            _ => format!("the server is refused: {error}"),
        });
        if std::mem::replace(&mut *lock(&self.0.unavailable_reason), unavailable_reason.clone())
            != unavailable_reason
        {
            match unavailable_reason {
                Some(why) => tracing::warn!("waiting for work, but {why}"),
                None => tracing::info!(worker = %self.0.name, "joined the cluster"),
            }
        }
    }

    async fn pull(&self) {
        let mut accepted = self.0.accepted.subscribe();
        loop {
            let permit = self.0.permits.take().await;
            let lost_after = accepted.wait_for(Option::is_some).await.ok().and_then(|given| *given);
            let Some(lost_after) = lost_after else { return };
            match self.0.broker.pull().await {
                Ok(Some(delivery)) => {
                    let cluster = Cluster { broker: self.0.broker.clone(), lost_after };
                    let phase = self.0.phase.subscribe();
                    actix::spawn(self.clone().run_offer(delivery, cluster, permit, phase));
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!("cannot pull: {error}");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    async fn run_offer(
        self,
        delivery: Delivery,
        cluster: Cluster,
        permit: Permit,
        phase: watch::Receiver<Phase>,
    ) {
        let Some((attempt, inbox)) = self.claim(delivery, &cluster).await else { return };
        let remote_attempt = RemoteAttempt {
            outbox: inbox.outbox(cluster),
            inbox,
            services: self.0.services.clone(),
            workers: self.0.workers.clone(),
            folder: self.0.folder.join(format!("{}-{}", attempt.server, attempt.number)),
            permit: Some(permit),
            phase,
        };
        remote_attempt.run().await;
    }

    /// Claims an offer from the server. An offer that is not acknowledged here goes to another
    /// worker after a while.
    async fn claim(
        &self,
        Delivery { message, acknowledge }: Delivery,
        cluster: &Cluster,
    ) -> Option<(Attempt, Inbox<ToWorker>)> {
        let (attempt, _) = wire::decode::<Attempt>(&message).ok()?;
        // Open the channel before claiming, since the server's first packet may overtake its
        // answer.
        let inbox = self.0.channels.open(attempt.clone(), wire::SERVER.into())?;
        let claim = Message::Claim { attempt: attempt.clone(), worker: self.0.name.clone() };
        let answer = request_with_retry(cluster, wire::SERVER, wire::encode(&claim, &[]).into())
            .await
            .ok()?;
        let claimed = matches!(answer, Answer::Taken).then_some((attempt, inbox));
        acknowledge(if matches!(answer, Answer::NotForYou) {
            Acknowledgement::Redeliver
        } else {
            Acknowledgement::Done
        });
        claimed
    }
}
