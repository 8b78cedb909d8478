//! A worker process's side of a cluster: it introduces itself, pulls offers while it has free
//! workers, and runs an errand for each that it can claim.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all};
use ghostswarm_protocol::{
    lock,
    ports::{Broker, Delivery, Question, Receipt},
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    Cluster, beat,
    errand::{Phase, RemoteAttempt},
    line::{Inbox, Switchboard, insist},
    seats::{Seat, Seats},
    wire::{self, Answer, Attempt, Down, Fault, Message},
};
use crate::{
    services::Services,
    swarm::{Abilities, Introduction, Workers},
};

/// Pulls that one process has open at once, each for a free worker.
const PULLERS: usize = 8;
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// A restarted server knows no worker until it hears from it.
const SLOWEST_HELLO: Duration = Duration::from_secs(1);
/// How long a process that must stop waits for the server to take its runs back.
const LEAVE_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct RemoteWorkerHost(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    broker: Arc<dyn Broker>,
    services: Services,
    workers: Workers,
    /// Holds a folder for each errand that has files.
    folder: PathBuf,
    seats: Seats,
    board: Switchboard,
    /// The server's patience, once it has taken this worker on.
    welcome: watch::Sender<Option<Duration>>,
    /// Why it has not.
    trouble: Mutex<Option<String>>,
    /// Each errand holds a receiver.
    phase: watch::Sender<Phase>,
    news: Notify,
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
        let outpost = Self(Arc::new(Shared {
            name: name.into(),
            broker,
            services,
            workers,
            folder,
            seats: Seats::default(),
            board: Switchboard::default(),
            welcome: watch::Sender::new(None),
            trouble: Mutex::new(Some("it is starting".into())),
            phase: watch::Sender::new(Phase::Working),
            news: Notify::new(),
        }));
        actix::spawn(outpost.clone().work());
        outpost
    }

    /// Should be as many as the runtime has workers.
    pub fn resize(&self, workers: usize) {
        self.0.seats.resize(workers);
        self.0.news.notify_one();
    }

    /// Why it can take no work now.
    pub fn trouble(&self) -> Option<String> {
        lock(&self.0.trouble).clone()
    }

    /// Takes no more work, gives the calls in flight `grace` to end, and hands the rest back.
    pub async fn drain(&self, grace: Duration) {
        let Shared { phase, name, broker, .. } = &*self.0;
        self.resize(0);
        for (next, within) in [(Phase::Draining, grace), (Phase::Leaving, LEAVE_WITHIN)] {
            phase.send_replace(next);
            let _ = timeout(within, phase.closed()).await;
        }
        phase.send_replace(Phase::Gone);
        let _ = wire::ask_server(&**broker, &Message::Goodbye { worker: name.clone() }).await;
    }

    async fn work(self) {
        let address = wire::address_of(&self.0.name);
        let questions = loop {
            match self.0.broker.listen(&address).await {
                Ok(questions) => break questions,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        };
        let answer = async |Question { message, answer }| {
            let reply = match wire::open(&message) {
                Ok((Message::Packet(packet), bytes)) => self.0.board.deliver(packet, bytes),
                _ => Answer::Unreadable,
            };
            answer(wire::seal(&reply, &[]));
        };
        let pull = async {
            let mut phase = self.0.phase.subscribe();
            tokio::select! {
                _ = phase.wait_for(|phase| *phase != Phase::Working) => {}
                _ = join_all((0..PULLERS).map(|_| self.pull())) => {}
            }
        };
        tokio::join!(questions.for_each(answer), self.introduce(), pull);
    }

    async fn introduce(&self) {
        let Shared { name, broker, services, seats, welcome, phase, news, .. } = &*self.0;
        services.until_ready().await;
        while *phase.borrow() != Phase::Gone {
            let hello = Message::Hello(Introduction {
                name: name.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                workers: seats.all(),
                abilities: Abilities::of(services),
            });
            let patience = match wire::ask_server(&**broker, &hello).await {
                Ok(Answer::Server { patience, .. }) => Ok(patience),
                Ok(_) => Err(Fault::Garbled),
                Err(fault) => Err(fault),
            };
            self.report(patience.as_ref().err());
            welcome.send_replace(patience.as_ref().ok().copied());
            let pause = patience.map_or(RETRY_AFTER, |patience| beat(patience).min(SLOWEST_HELLO));
            let _ = timeout(pause, news.notified()).await;
        }
    }

    fn report(&self, fault: Option<&Fault>) {
        let trouble = fault.map(|fault| match fault {
            Fault::Broker(_) => self.0.broker.trouble().unwrap_or_else(|| {
                "no server answers; it needs the same `cluster.nats_url` and `cluster.name`".into()
            }),
            _ => format!("the server is refused: {fault}"),
        });
        if std::mem::replace(&mut *lock(&self.0.trouble), trouble.clone()) != trouble {
            match trouble {
                Some(why) => tracing::warn!("waiting for work, but {why}"),
                None => tracing::info!(worker = %self.0.name, "joined the cluster"),
            }
        }
    }

    async fn pull(&self) {
        let mut welcome = self.0.welcome.subscribe();
        loop {
            let seat = self.0.seats.take().await;
            let patience = welcome.wait_for(Option::is_some).await.ok().and_then(|given| *given);
            let Some(patience) = patience else { return };
            match self.0.broker.pull().await {
                Ok(Some(delivery)) => {
                    let cluster = Cluster { broker: self.0.broker.clone(), patience };
                    let phase = self.0.phase.subscribe();
                    actix::spawn(self.clone().take(delivery, cluster, seat, phase));
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!("cannot pull: {error}");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    async fn take(
        self,
        delivery: Delivery,
        cluster: Cluster,
        seat: Seat,
        phase: watch::Receiver<Phase>,
    ) {
        let Some((attempt, inbox)) = self.claim(delivery, &cluster).await else { return };
        let errand = RemoteAttempt {
            outbox: inbox.outbox(cluster),
            inbox,
            services: self.0.services.clone(),
            workers: self.0.workers.clone(),
            folder: self.0.folder.join(format!("{}-{}", attempt.server, attempt.number)),
            seat: Some(seat),
            phase,
        };
        errand.run().await;
    }

    /// An offer that gets no receipt here goes to another worker after a while.
    async fn claim(
        &self,
        Delivery { message, receipt }: Delivery,
        cluster: &Cluster,
    ) -> Option<(Attempt, Inbox<Down>)> {
        let (attempt, _) = wire::open::<Attempt>(&message).ok()?;
        // Before the claim, since the server's first letter may overtake its answer.
        let inbox = self.0.board.plug(attempt.clone(), wire::SERVER.into())?;
        let claim = Message::Claim { attempt: attempt.clone(), worker: self.0.name.clone() };
        let answer = insist(cluster, wire::SERVER, wire::seal(&claim, &[]).into()).await.ok()?;
        let claimed = matches!(answer, Answer::Taken).then_some((attempt, inbox));
        receipt(if matches!(answer, Answer::NotForYou) { Receipt::PassOn } else { Receipt::Done });
        claimed
    }
}
