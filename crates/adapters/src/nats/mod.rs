//! The broker of a cluster, on NATS.
//!
//! Under the cluster's name there are subjects for requests, a JetStream work queue for offers, and
//! an object store for what is too large for a message.

mod client;
mod connect;
mod error;
mod health;
mod large_messages;
mod settings;
mod streams;

use std::{sync::Arc, time::Duration};

use async_nats::{
    Request,
    jetstream::{AckKind, message::PublishMessage},
};
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use ghostswarm_protocol::ports::{
    Acknowledgement, Broker, BrokerError, BrokerFuture, BrokerRequest, Delivery,
};
use tokio::sync::mpsc;

pub use self::{
    client::Nats,
    connect::probe,
    settings::{Credentials, NatsAddress, NatsSettings},
};
use self::{
    client::REQUEST_TIMEOUT,
    error::{broker_error, with_timeout},
};

const PULL_TIMEOUT: Duration = Duration::from_secs(2);
/// This delay keeps an offer that no free worker can serve from being redelivered at full speed.
const REDELIVERY_DELAY: Duration = Duration::from_millis(20);
const REQUEST_BUFFER: usize = 1024;

impl Nats {
    async fn question(self, message: async_nats::Message) -> Option<BrokerRequest> {
        let (reply, client) = (message.reply?, self.0.client.clone());
        let message = match large_messages::object_name(message.headers.as_ref()) {
            Some(name) => self
                .fetch_large_message(name)
                .await
                .inspect_err(|error| tracing::warn!("a large message is lost: {error}"))
                .ok()?,
            None => message.payload.into(),
        };
        let answer = move |answer: Vec<u8>| {
            tokio::spawn(async move { client.publish(reply, answer.into()).await });
        };
        Some(BrokerRequest { message, answer: Box::new(answer) })
    }

    async fn next_offer(&self) -> Result<Option<Delivery>, BrokerError> {
        let consumer = self.0.streams.get().await?.consumer;
        let batch = consumer.batch().max_messages(1).expires(PULL_TIMEOUT).messages().await;
        let Some(offer) = batch.map_err(broker_error)?.next().await else { return Ok(None) };
        let (offer, acker) = offer.map_err(broker_error)?.split();
        let acknowledge = move |acknowledgement| {
            let kind = match acknowledgement {
                Acknowledgement::Done => AckKind::Ack,
                Acknowledgement::Redeliver => AckKind::Nak(Some(REDELIVERY_DELAY)),
            };
            // If the acknowledgement is lost, the offer is redelivered, and the server rejects it
            // as stale.
            tokio::spawn(async move { acker.ack_with(kind).await });
        };
        Ok(Some(Delivery { message: offer.payload.into(), acknowledge: Box::new(acknowledge) }))
    }
}

impl Broker for Nats {
    fn ask<'a>(&'a self, to: &'a str, message: Arc<[u8]>) -> BrokerFuture<'a, Vec<u8>> {
        Box::pin(async move {
            self.check_connected()?;
            if message.len() <= self.0.client.max_payload() / 4 {
                let request = Request::new().payload(Bytes::from_owner(message));
                return self.request(to, request, REQUEST_TIMEOUT).await;
            }
            // Send from a separate task, so that the object is deleted even if the caller's future
            // is dropped.
            let (nats, to) = (self.clone(), to.to_owned());
            tokio::spawn(async move { nats.request_through_object_store(&to, &message).await })
                .await
                .map_err(broker_error)?
        })
    }

    fn listen<'a>(&'a self, at: &'a str) -> BrokerFuture<'a, BoxStream<'static, BrokerRequest>> {
        Box::pin(async move {
            let subscribe =
                self.0.client.subscribe(self.subject(at)).map(|it| it.map_err(broker_error));
            let (messages, nats) = (with_timeout(REQUEST_TIMEOUT, subscribe).await?, self.clone());
            let (sender, mut receiver) = mpsc::channel(REQUEST_BUFFER);
            // Handle messages concurrently, so that fetching a large one holds up no other.
            tokio::spawn(async move {
                let forward = |message| {
                    let (nats, sender) = (nats.clone(), sender.clone());
                    async move {
                        if let Some(question) = nats.question(message).await {
                            drop(sender.send(question).await);
                        }
                    }
                };
                let forwarding = messages.take_until(sender.closed()).map(forward);
                forwarding.buffer_unordered(REQUEST_BUFFER).count().await;
            });
            Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
        })
    }

    fn post<'a>(&'a self, id: &'a str, message: Vec<u8>) -> BrokerFuture<'a, ()> {
        Box::pin(async move {
            self.check_connected()?;
            let streams = &self.0.streams;
            let post = async {
                streams.get().await?;
                let offer = PublishMessage::build().payload(message.into()).message_id(id);
                let sent = streams.context.send_publish(streams.subject.clone(), offer).await;
                sent.map_err(broker_error)?.await.map(drop).map_err(broker_error)
            };
            with_timeout(REQUEST_TIMEOUT, post).await.inspect_err(|_| streams.invalidate())
        })
    }

    fn pull(&self) -> BrokerFuture<'_, Option<Delivery>> {
        Box::pin(async move {
            self.check_connected()?;
            let pulled = with_timeout(PULL_TIMEOUT + REQUEST_TIMEOUT / 2, self.next_offer()).await;
            pulled.inspect_err(|_| self.0.streams.invalidate())
        })
    }

    fn unavailable_reason(&self) -> Option<String> {
        self.0.health.get()
    }
}
