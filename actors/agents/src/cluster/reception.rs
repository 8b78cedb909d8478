//! The server's side of a cluster: it posts offers, hears workers, and starts a proxy for each claim.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use ghostswarm_protocol::ports::Question;
use serde::Serialize;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep},
};
use utoipa::ToSchema;

use super::{
    Cluster,
    line::Switchboard,
    proxy::Proxy,
    wire::{self, Answer, Attempt, Fault, Message},
};
use crate::{
    arbiters::Arbiters,
    services::Services,
    swarm::{Claimed, NO_WORKER, RemoteWorker, Workers},
};

const TICK: Duration = Duration::from_millis(500);
const OFFERS_AHEAD: usize = 10_000;
const POSTS_AT_ONCE: usize = 64;
const LOOK_EVERY: Duration = Duration::from_secs(2);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);
const RIVAL: &str = "another server has this `cluster.name` on this NATS; give each its own";

#[derive(Debug, Serialize, ToSchema)]
pub struct ClusterStatus {
    /// Why no work can be lent now.
    pub error: Option<String>,
    /// One for each worker process.
    pub workers: Vec<RemoteWorker>,
}

#[derive(Clone)]
pub(crate) struct ClusterServer {
    /// New at each start, and greater than that of a server which started earlier.
    id: Arc<str>,
    cluster: Cluster,
    services: Services,
    workers: Workers,
    arbiters: Arbiters,
    board: Switchboard,
    has_rival: Arc<AtomicBool>,
}

impl ClusterServer {
    pub fn start(
        cluster: Cluster,
        services: Services,
        workers: Workers,
        arbiters: Arbiters,
    ) -> Self {
        let (post, offers) = mpsc::channel(OFFERS_AHEAD);
        workers.lend(post, cluster.patience);
        let (id, (board, has_rival)) =
            (ghostswarm_protocol::fresh_id("server").into(), Default::default());
        let reception = Self { id, cluster, services, workers, arbiters, board, has_rival };
        let this = reception.clone();
        actix::spawn(async move { tokio::join!(this.post(offers), this.tick(), this.preside()) });
        reception
    }

    pub async fn status(&self) -> ClusterStatus {
        let rival = self.has_rival.load(Ordering::Relaxed).then(|| RIVAL.to_owned());
        let (workers, counts) = tokio::join!(self.workers.roster(), self.workers.counts());
        let is_deserted = workers.is_empty() && counts.configured == 0 && counts.queued > 0;
        let error = self.trouble().or(rival).or_else(|| is_deserted.then(|| NO_WORKER.into()));
        ClusterStatus { error, workers }
    }

    /// Why the broker cannot be used.
    pub fn trouble(&self) -> Option<String> {
        self.cluster.broker.trouble()
    }

    async fn tick(&self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.workers.tick(self.trouble().is_some());
        }
    }

    /// The pool repeats an offer for as long as it waits, and the broker drops the repeats.
    async fn post(&self, mut offers: mpsc::Receiver<u64>) {
        let post = async |number| {
            let (id, offer) = (format!("{}-{number}", self.id), self.attempt(number));
            if let Err(error) = self.cluster.broker.post(&id, wire::seal(&offer, &[])).await {
                tracing::debug!("an offer is not posted: {error}");
            }
        };
        let offers = stream::poll_fn(|context| offers.poll_recv(context));
        offers.map(post).buffer_unordered(POSTS_AT_ONCE).count().await;
    }

    /// Answers workers, for as long as no other server does.
    async fn preside(&self) {
        loop {
            let has_rival = self.rival().await.is_some();
            let had_rival = self.has_rival.swap(has_rival, Ordering::Relaxed);
            if has_rival && !had_rival {
                tracing::error!("remote workers are off: {RIVAL}");
            }
            if has_rival || self.cluster.broker.trouble().is_some() {
                sleep(if has_rival { LOOK_EVERY } else { LOOK_AGAIN_AFTER }).await;
                continue;
            }
            let Ok(questions) = self.cluster.broker.listen(wire::SERVER).await else {
                sleep(LOOK_EVERY).await;
                continue;
            };
            // Two that began at once both listen, and then the younger gives way.
            let outranked = async {
                while self.rival().await.is_none_or(|rival| rival > self.id) {
                    sleep(LOOK_EVERY).await;
                }
            };
            tokio::select! {
                () = questions.for_each(|question| self.answer(question)) => {}
                () = outranked => {}
            }
        }
    }

    /// The id of another server that answers. One of another version counts as the elder.
    async fn rival(&self) -> Option<Arc<str>> {
        match wire::ask_server(&*self.cluster.broker, &Message::Who).await {
            Ok(Answer::Server { id, .. }) => Some(id),
            Err(Fault::Foreign(_)) => Some("".into()),
            _ => None,
        }
    }

    async fn answer(&self, Question { message, answer }: Question) {
        let reply = match wire::open(&message) {
            Ok((Message::Packet(packet), bytes)) => self.board.deliver(packet, bytes),
            Ok((Message::Claim { attempt, worker }, _)) => self.claim(attempt, worker).await,
            Ok((Message::Hello(introduction), _)) => {
                self.workers.meet(introduction);
                self.card().await
            }
            Ok((Message::Goodbye { worker }, _)) => {
                self.workers.part(worker);
                Answer::Taken
            }
            Ok((Message::Who, _)) => self.card().await,
            // The envelope tells the sender which version this is, and it reports the mismatch.
            Err(fault) => {
                tracing::debug!("a worker is refused: {fault}");
                Answer::Unreadable
            }
        };
        answer(wire::seal(&reply, &[]));
    }

    async fn card(&self) -> Answer {
        let workers = self.workers.counts().await.remote;
        Answer::Server { id: self.id.clone(), patience: self.cluster.patience, workers }
    }

    async fn claim(&self, attempt: Attempt, worker: Arc<str>) -> Answer {
        let address = wire::address_of(&worker);
        // The answer to its first claim was lost.
        if self.board.connects(&attempt, &address) {
            return Answer::Taken;
        }
        if attempt.server != self.id {
            return Answer::Stale;
        }
        let (assign, place) = match self.workers.claim(attempt.number, worker.clone()).await {
            Claimed::Yours(assign, place) => (assign, place),
            Claimed::NotForYou => return Answer::NotForYou,
            Claimed::Stale => return Answer::Stale,
        };
        let Some(inbox) = self.board.plug(attempt, address) else { return Answer::Stale };
        let Self { cluster, services, workers, .. } = self.clone();
        let proxy = Proxy { outbox: inbox.outbox(cluster), services, workers, worker };
        self.arbiters
            .next()
            .spawn_fn(move || drop(actix::spawn(proxy.serve(*assign, place, inbox))));
        Answer::Taken
    }

    fn attempt(&self, number: u64) -> Attempt {
        Attempt { server: self.id.clone(), number }
    }
}
