//! The letters of one attempt, in order and once each, over requests that may be lost.
//!
//! Each end sends one packet at a time, and repeats it until it is taken. An idle end sends empty
//! ones, so each learns by itself that the other has gone or has given the attempt up.

use std::{
    collections::{HashMap, hash_map::Entry},
    marker::PhantomData,
    sync::{Arc, Mutex},
    time::Duration,
};

use ghostswarm_protocol::lock;
use ghostswarm_runs::sandbox::{Changes, Mirror, Parcel, WorkspaceError};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    Cluster, beat,
    wire::{self, Answer, Attempt, Fault, Message, Packet},
};

const RETRY_AFTER: Duration = Duration::from_millis(100);
const MOST_LETTERS: usize = 256;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Broken {
    #[error("it gave the attempt up")]
    Stale,
    #[error("it did not answer: {0}")]
    Silent(Fault),
    #[error("{}", Fault::Garbled)]
    Garbled,
}

type Heard = Result<(Box<RawValue>, Vec<u8>), Broken>;

struct Socket {
    peer: String,
    last_packet: u64,
    inbox: mpsc::UnboundedSender<Heard>,
}

/// The open lines of one process.
#[derive(Clone, Default)]
pub(super) struct Switchboard(Arc<Mutex<HashMap<Attempt, Socket>>>);

impl Switchboard {
    /// Listens for an attempt's letters. `None` if it has a line already.
    pub fn plug<T>(&self, attempt: Attempt, peer: String) -> Option<Inbox<T>> {
        let (inbox, heard) = mpsc::unbounded_channel();
        let mut sockets = lock(&self.0);
        let Entry::Vacant(vacant) = sockets.entry(attempt.clone()) else { return None };
        vacant.insert(Socket { peer: peer.clone(), last_packet: 0, inbox: inbox.clone() });
        Some(Inbox { board: self.clone(), attempt, peer, inbox, heard, letter: PhantomData })
    }

    pub fn connects(&self, attempt: &Attempt, peer: &str) -> bool {
        lock(&self.0).get(attempt).is_some_and(|socket| socket.peer == peer)
    }

    pub fn deliver(&self, Packet { attempt, number, letters }: Packet, bytes: &[u8]) -> Answer {
        let mut sockets = lock(&self.0);
        let Some(socket) = sockets.get_mut(&attempt) else { return Answer::Stale };
        if number > socket.last_packet {
            socket.last_packet = number;
            let count = letters.len();
            for (place, letter) in (1..).zip(letters) {
                let bytes = if place == count { bytes.to_vec() } else { Vec::new() };
                let _ = socket.inbox.send(Ok((letter, bytes)));
            }
        }
        Answer::Taken
    }
}

/// Once it is dropped, the other end is told that the attempt is stale.
pub(super) struct Inbox<T> {
    board: Switchboard,
    attempt: Attempt,
    peer: String,
    inbox: mpsc::UnboundedSender<Heard>,
    /// The sender's run bounds it: it waits for a reservation or an intent at every step.
    heard: mpsc::UnboundedReceiver<Heard>,
    letter: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Inbox<T> {
    /// Starts sending. That goes on until every outbox is dropped and all letters are taken.
    pub fn outbox<U>(&self, cluster: Cluster) -> Outbox<U> {
        let (outbox, letters) = mpsc::unbounded_channel();
        let (attempt, peer, inbox) = (self.attempt.clone(), self.peer.clone(), self.inbox.clone());
        tokio::spawn(async move {
            if let Err(broken) = carry(&cluster, attempt, &peer, letters).await {
                let _ = inbox.send(Err(broken));
            }
        });
        Outbox(outbox, PhantomData)
    }

    /// The next letter with its bytes. All that came before a break is heard first. Safe to cancel.
    pub async fn hear(&mut self) -> Result<(T, Vec<u8>), Broken> {
        let (letter, bytes) = self.heard.recv().await.unwrap_or(Err(Broken::Stale))?;
        Ok((serde_json::from_str(letter.get()).map_err(|_| Broken::Garbled)?, bytes))
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        lock(&self.board.0).remove(&self.attempt);
    }
}

struct Envelope {
    json: Box<RawValue>,
    bytes: Vec<u8>,
    taken: Option<oneshot::Sender<()>>,
}

pub(super) struct Outbox<T>(mpsc::UnboundedSender<Envelope>, PhantomData<fn(T)>);

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Serialize> Outbox<T> {
    pub fn send(&self, letter: T) {
        self.queue(&letter, Vec::new(), None);
    }

    /// Returns once the letter is taken, or false if the line breaks first.
    pub fn hand_over(&self, letter: T, bytes: Vec<u8>) -> impl Future<Output = bool> + use<T> {
        let (taken, receipt) = oneshot::channel();
        self.queue(&letter, bytes, Some(taken));
        async { receipt.await.is_ok() }
    }

    /// Sends what the other end of a mirror lacks. If the line breaks, its inbox says so.
    pub async fn send_files(
        &self,
        mirror: &mut Mirror,
        letter: fn(Changes) -> T,
    ) -> Result<(), WorkspaceError> {
        while let Some(Parcel { changes, contents }) = mirror.pack().await? {
            let taken = self.hand_over(letter(changes), contents);
            if !taken.await {
                break;
            }
        }
        Ok(())
    }

    fn queue(&self, letter: &T, bytes: Vec<u8>, taken: Option<oneshot::Sender<()>>) {
        let json = serde_json::value::to_raw_value(letter).expect("letters have only string keys");
        let _ = self.0.send(Envelope { json, bytes, taken });
    }
}

async fn carry(
    cluster: &Cluster,
    attempt: Attempt,
    peer: &str,
    mut outbox: mpsc::UnboundedReceiver<Envelope>,
) -> Result<(), Broken> {
    for number in 1.. {
        let mut next = match timeout(beat(cluster.patience), outbox.recv()).await {
            Ok(None) => break,
            first => first.ok().flatten(),
        };
        let (mut letters, mut bytes, mut receipts) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(letter) = next {
            letters.push(letter.json);
            receipts.extend(letter.taken);
            bytes = letter.bytes;
            let has_room = bytes.is_empty() && letters.len() < MOST_LETTERS;
            next = has_room.then(|| outbox.try_recv().ok()).flatten();
        }
        let packet = Message::Packet(Packet { attempt: attempt.clone(), number, letters });
        let sealed = wire::seal(&packet, &bytes).into();
        drop((packet, bytes));
        match insist(cluster, peer, sealed).await.map_err(Broken::Silent)? {
            Answer::Taken => receipts.into_iter().for_each(|taken| taken.send(()).unwrap_or(())),
            _ => return Err(Broken::Stale),
        }
    }
    Ok(())
}

/// Repeats a message until it is answered, or the cluster's patience is spent.
pub(super) async fn insist(
    Cluster { broker, patience }: &Cluster,
    to: &str,
    sealed: Arc<[u8]>,
) -> Result<Answer, Fault> {
    let since = Instant::now();
    loop {
        match wire::exchange(&**broker, to, sealed.clone()).await {
            Err(Fault::Broker(_)) if since.elapsed() < *patience => sleep(RETRY_AFTER).await,
            answer => return answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_repeated_packet_counts_once_and_a_closed_line_is_stale() {
        let (board, attempt) = (Switchboard::default(), Attempt { server: "s".into(), number: 1 });
        let deliver = |number, letter: u32| {
            let letters = vec![serde_json::value::to_raw_value(&letter).unwrap()];
            board.deliver(Packet { attempt: attempt.clone(), number, letters }, &[])
        };
        let mut inbox = board.plug::<u32>(attempt.clone(), "peer".into()).unwrap();
        assert!(board.plug::<u32>(attempt.clone(), "other".into()).is_none());
        for (number, letter) in [(1, 10), (1, 10), (2, 20), (1, 10)] {
            assert!(matches!(deliver(number, letter), Answer::Taken));
        }
        let heard = std::iter::from_fn(|| Some(inbox.hear().now_or_never()?.ok()?.0));
        assert_eq!(heard.collect::<Vec<_>>(), [10, 20]);
        drop(inbox);
        assert!(matches!(deliver(3, 30), Answer::Stale));
    }
}
