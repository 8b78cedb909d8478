//! The broker of a cluster, on NATS.
//!
//! Under the cluster's name there are subjects for requests, a JetStream work queue for offers, and
//! an object store for what is too large for a message.

mod connect;
mod parcels;
mod streams;

use std::{sync::Arc, time::Duration};

use async_nats::{
    Client, Request,
    connection::State,
    jetstream::{AckKind, message::PublishMessage},
};
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use ghostswarm_protocol::ports::{Broker, BrokerError, Brokered, Delivery, Question, Receipt};
use tokio::{sync::mpsc, time::timeout};

pub use self::connect::{Credentials, NatsSettings, probe};
use self::{connect::Trouble, streams::Streams};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const PULL_FOR: Duration = Duration::from_secs(2);
/// Keeps an offer that no free worker can serve from circling at full speed.
const PASS_ON_AFTER: Duration = Duration::from_millis(20);
const QUESTIONS_AHEAD: usize = 1024;

#[derive(Clone)]
pub struct Nats(Arc<Shared>);

struct Shared {
    client: Client,
    /// Starts every subject.
    prefix: String,
    streams: Streams,
    trouble: Trouble,
}

fn failed(error: impl std::fmt::Display) -> BrokerError {
    BrokerError(error.to_string())
}

/// The client's own time-outs do not cover every wait.
async fn within<T>(
    allowed: Duration,
    work: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T, BrokerError> {
    timeout(allowed, work).await.unwrap_or_else(|_| Err(failed("NATS did not answer in time")))
}

impl Nats {
    fn on(client: Client, name: &str, trouble: Trouble) -> Self {
        let prefix = format!("ghostswarm.{name}");
        let streams = Streams::new(client.clone(), name, format!("{prefix}.offers"));
        Self(Arc::new(Shared { client, prefix, streams, trouble }))
    }

    /// The client would keep a message until it is connected again, when it is of no use.
    fn check_connected(&self) -> Result<(), BrokerError> {
        match self.0.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(failed("NATS is not connected")),
        }
    }

    fn subject(&self, address: &str) -> String {
        format!("{}.{address}", self.0.prefix)
    }

    async fn request(
        &self,
        to: &str,
        request: Request,
        allowed: Duration,
    ) -> Result<Vec<u8>, BrokerError> {
        let sent = self.0.client.send_request(self.subject(to), request.timeout(None));
        within(allowed, async { Ok(sent.await.map_err(failed)?.payload.into()) }).await
    }

    async fn question(self, message: async_nats::Message) -> Option<Question> {
        let (reply, client) = (message.reply?, self.0.client.clone());
        let message = match parcels::named_in(message.headers.as_ref()) {
            Some(name) => self
                .collect(name)
                .await
                .inspect_err(|error| tracing::warn!("a large message is lost: {error}"))
                .ok()?,
            None => message.payload.into(),
        };
        let answer = move |answer: Vec<u8>| {
            tokio::spawn(async move { client.publish(reply, answer.into()).await });
        };
        Some(Question { message, answer: Box::new(answer) })
    }

    async fn next_offer(&self) -> Result<Option<Delivery>, BrokerError> {
        let consumer = self.0.streams.get().await?.consumer;
        let batch = consumer.batch().max_messages(1).expires(PULL_FOR).messages().await;
        let Some(offer) = batch.map_err(failed)?.next().await else { return Ok(None) };
        let (offer, acker) = offer.map_err(failed)?.split();
        let receipt = move |receipt| {
            let kind = match receipt {
                Receipt::Done => AckKind::Ack,
                Receipt::PassOn => AckKind::Nak(Some(PASS_ON_AFTER)),
            };
            // If this is lost, the offer comes again, and the server says that it is stale.
            tokio::spawn(async move { acker.ack_with(kind).await });
        };
        Ok(Some(Delivery { message: offer.payload.into(), receipt: Box::new(receipt) }))
    }
}

impl Broker for Nats {
    fn ask<'a>(&'a self, to: &'a str, message: Arc<[u8]>) -> Brokered<'a, Vec<u8>> {
        Box::pin(async move {
            self.check_connected()?;
            if message.len() <= self.0.client.max_payload() / 4 {
                let request = Request::new().payload(Bytes::from_owner(message));
                return self.request(to, request, ANSWER_WITHIN).await;
            }
            // A task of its own, so that the object is deleted even if the caller has gone.
            let (nats, to) = (self.clone(), to.to_owned());
            tokio::spawn(async move { nats.ask_by_parcel(&to, &message).await })
                .await
                .map_err(failed)?
        })
    }

    fn listen<'a>(&'a self, at: &'a str) -> Brokered<'a, BoxStream<'static, Question>> {
        Box::pin(async move {
            let subscribe = self.0.client.subscribe(self.subject(at)).map(|it| it.map_err(failed));
            let (messages, nats) = (within(ANSWER_WITHIN, subscribe).await?, self.clone());
            let (heard, mut questions) = mpsc::channel(QUESTIONS_AHEAD);
            // Side by side, so that fetching a large message holds up no other.
            tokio::spawn(async move {
                let hear = |message| {
                    let (nats, heard) = (nats.clone(), heard.clone());
                    async move {
                        if let Some(question) = nats.question(message).await {
                            drop(heard.send(question).await);
                        }
                    }
                };
                let hearing = messages.take_until(heard.closed()).map(hear);
                hearing.buffer_unordered(QUESTIONS_AHEAD).count().await;
            });
            Ok(stream::poll_fn(move |context| questions.poll_recv(context)).boxed())
        })
    }

    fn post<'a>(&'a self, id: &'a str, message: Vec<u8>) -> Brokered<'a, ()> {
        Box::pin(async move {
            self.check_connected()?;
            let streams = &self.0.streams;
            let post = async {
                streams.get().await?;
                let offer = PublishMessage::build().payload(message.into()).message_id(id);
                let sent = streams.context.send_publish(streams.subject.clone(), offer).await;
                sent.map_err(failed)?.await.map(drop).map_err(failed)
            };
            within(ANSWER_WITHIN, post).await.inspect_err(|_| streams.invalidate())
        })
    }

    fn pull(&self) -> Brokered<'_, Option<Delivery>> {
        Box::pin(async move {
            self.check_connected()?;
            let pulled = within(PULL_FOR + ANSWER_WITHIN / 2, self.next_offer()).await;
            pulled.inspect_err(|_| self.0.streams.invalidate())
        })
    }

    fn trouble(&self) -> Option<String> {
        self.0.trouble.get()
    }
}
