//! A reliable channel for one attempt: it delivers messages in order and once each, over broker
//! requests that may be lost.
//!
//! Each end sends one packet at a time, and repeats it until it is acknowledged. An idle end sends
//! empty packets, so each end finds out when the other has gone or has given up the attempt.

use std::{
    collections::{HashMap, hash_map::Entry},
    marker::PhantomData,
    sync::{Arc, Mutex},
    time::Duration,
};

use ghostswarm_protocol::lock;
use ghostswarm_runs::sandbox::{ChangeBatch, Changes, Mirror, WorkspaceError};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    settings::{Cluster, heartbeat_interval},
    wire::{self, Answer, Attempt, Message, Packet, WireError},
};

const RETRY_AFTER: Duration = Duration::from_millis(100);
const MAX_MESSAGES_PER_PACKET: usize = 256;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum ChannelError {
    #[error("it gave the attempt up")]
    Stale,
    #[error("it did not answer: {0}")]
    NoAnswer(WireError),
    #[error("{}", WireError::Malformed)]
    Malformed,
}

type Incoming = Result<(Box<RawValue>, Vec<u8>), ChannelError>;

struct PeerChannel {
    peer: String,
    last_packet: u64,
    inbox: mpsc::UnboundedSender<Incoming>,
}

/// The open channels of one process, by attempt.
#[derive(Clone, Default)]
pub(super) struct Channels(Arc<Mutex<HashMap<Attempt, PeerChannel>>>);

impl Channels {
    /// Opens the receiving end of an attempt's channel. Returns `None` if it is already open.
    pub fn open<T>(&self, attempt: Attempt, peer: String) -> Option<Inbox<T>> {
        let (inbox, incoming) = mpsc::unbounded_channel();
        let mut channels = lock(&self.0);
        let Entry::Vacant(vacant) = channels.entry(attempt.clone()) else { return None };
        vacant.insert(PeerChannel { peer: peer.clone(), last_packet: 0, inbox: inbox.clone() });
        Some(Inbox { channels: self.clone(), attempt, peer, inbox, incoming, message: PhantomData })
    }

    pub fn is_open_to(&self, attempt: &Attempt, peer: &str) -> bool {
        lock(&self.0).get(attempt).is_some_and(|channel| channel.peer == peer)
    }

    /// Passes a packet's messages to their inbox. A repeated packet is acknowledged and dropped.
    pub fn deliver(&self, Packet { attempt, number, messages }: Packet, bytes: &[u8]) -> Answer {
        let mut channels = lock(&self.0);
        let Some(channel) = channels.get_mut(&attempt) else { return Answer::Stale };
        if number > channel.last_packet {
            channel.last_packet = number;
            let count = messages.len();
            for (slot, message) in (1..).zip(messages) {
                let bytes = if slot == count { bytes.to_vec() } else { Vec::new() };
                let _ = channel.inbox.send(Ok((message, bytes)));
            }
        }
        Answer::Taken
    }
}

/// The receiving end of a channel. Once it is dropped, packets from the other end are answered with
/// `Stale`.
pub(super) struct Inbox<T> {
    channels: Channels,
    attempt: Attempt,
    peer: String,
    inbox: mpsc::UnboundedSender<Incoming>,
    /// This queue is bounded in practice, since the sender's run waits for a reply to a reservation
    /// or an intent at every step.
    incoming: mpsc::UnboundedReceiver<Incoming>,
    message: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Inbox<T> {
    /// Starts the sending task, which runs until every outbox is dropped and all messages are
    /// acknowledged.
    pub fn outbox<U>(&self, cluster: Cluster) -> Outbox<U> {
        let (outbox, messages) = mpsc::unbounded_channel();
        let (attempt, peer, inbox) = (self.attempt.clone(), self.peer.clone(), self.inbox.clone());
        tokio::spawn(async move {
            if let Err(error) = send_packets(&cluster, attempt, &peer, messages).await {
                let _ = inbox.send(Err(error));
            }
        });
        Outbox(outbox, PhantomData)
    }

    /// Returns the next message with its bytes. Messages that arrived before the channel broke are
    /// returned before the error. This method is cancel safe.
    pub async fn recv(&mut self) -> Result<(T, Vec<u8>), ChannelError> {
        let (message, bytes) = self.incoming.recv().await.unwrap_or(Err(ChannelError::Stale))?;
        Ok((serde_json::from_str(message.get()).map_err(|_| ChannelError::Malformed)?, bytes))
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        lock(&self.channels.0).remove(&self.attempt);
    }
}

struct Outgoing {
    json: Box<RawValue>,
    bytes: Vec<u8>,
    taken: Option<oneshot::Sender<()>>,
}

/// The sending end of a channel.
pub(super) struct Outbox<T>(mpsc::UnboundedSender<Outgoing>, PhantomData<fn(T)>);

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Serialize> Outbox<T> {
    pub fn send(&self, message: T) {
        self.queue(&message, Vec::new(), None);
    }

    /// Sends a message. The future gives true once it is acknowledged, or false if the channel
    /// breaks first.
    pub fn send_acked(&self, message: T, bytes: Vec<u8>) -> impl Future<Output = bool> + use<T> {
        let (taken, ack) = oneshot::channel();
        self.queue(&message, bytes, Some(taken));
        async { ack.await.is_ok() }
    }

    /// Sends the files that the other end of a mirror lacks. A broken channel is reported by the
    /// inbox, not here.
    pub async fn send_files(
        &self,
        mirror: &mut Mirror,
        message: fn(Changes) -> T,
    ) -> Result<(), WorkspaceError> {
        while let Some(ChangeBatch { changes, contents }) = mirror.pack().await? {
            let taken = self.send_acked(message(changes), contents);
            if !taken.await {
                break;
            }
        }
        Ok(())
    }

    fn queue(&self, message: &T, bytes: Vec<u8>, taken: Option<oneshot::Sender<()>>) {
        let json =
            serde_json::value::to_raw_value(message).expect("messages have only string keys");
        let _ = self.0.send(Outgoing { json, bytes, taken });
    }
}

async fn send_packets(
    cluster: &Cluster,
    attempt: Attempt,
    peer: &str,
    mut outbox: mpsc::UnboundedReceiver<Outgoing>,
) -> Result<(), ChannelError> {
    for number in 1.. {
        let mut next = match timeout(heartbeat_interval(cluster.lost_after), outbox.recv()).await {
            Ok(None) => break,
            first => first.ok().flatten(),
        };
        let (mut messages, mut bytes, mut acks) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(message) = next {
            messages.push(message.json);
            acks.extend(message.taken);
            bytes = message.bytes;
            let has_room = bytes.is_empty() && messages.len() < MAX_MESSAGES_PER_PACKET;
            next = has_room.then(|| outbox.try_recv().ok()).flatten();
        }
        let packet = Message::Packet(Packet { attempt: attempt.clone(), number, messages });
        let encoded = wire::encode(&packet, &bytes).into();
        drop((packet, bytes));
        match request_with_retry(cluster, peer, encoded).await.map_err(ChannelError::NoAnswer)? {
            Answer::Taken => acks.into_iter().for_each(|taken| taken.send(()).unwrap_or(())),
            _ => return Err(ChannelError::Stale),
        }
    }
    Ok(())
}

/// Repeats a request until it is answered, or until `Cluster::lost_after` has passed.
pub(super) async fn request_with_retry(
    Cluster { broker, lost_after }: &Cluster,
    to: &str,
    encoded: Arc<[u8]>,
) -> Result<Answer, WireError> {
    let since = Instant::now();
    loop {
        match wire::exchange(&**broker, to, encoded.clone()).await {
            Err(WireError::Broker(_)) if since.elapsed() < *lost_after => sleep(RETRY_AFTER).await,
            answer => return answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_repeated_packet_counts_once_and_a_closed_channel_is_stale() {
        let (channels, attempt) = (Channels::default(), Attempt { server: "s".into(), number: 1 });
        let deliver = |number, message: u32| {
            let messages = vec![serde_json::value::to_raw_value(&message).unwrap()];
            channels.deliver(Packet { attempt: attempt.clone(), number, messages }, &[])
        };
        let mut inbox = channels.open::<u32>(attempt.clone(), "peer".into()).unwrap();
        assert!(channels.open::<u32>(attempt.clone(), "other".into()).is_none());
        for (number, message) in [(1, 10), (1, 10), (2, 20), (1, 10)] {
            assert!(matches!(deliver(number, message), Answer::Taken));
        }
        let incoming = std::iter::from_fn(|| Some(inbox.recv().now_or_never()?.ok()?.0));
        assert_eq!(incoming.collect::<Vec<_>>(), [10, 20]);
        drop(inbox);
        assert!(matches!(deliver(3, 30), Answer::Stale));
    }
}
