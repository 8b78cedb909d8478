//! The message broker between a server and its remote workers.

use std::sync::Arc;

use futures_util::{future::BoxFuture, stream::BoxStream};

/// A broker failure. Its text contains no credentials.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct BrokerError(pub String);

pub type BrokerFuture<'a, T> = BoxFuture<'a, Result<T, BrokerError>>;

/// A message broker. Every call ends within a bounded time, and addresses are local to one cluster.
pub trait Broker: Send + Sync {
    /// Sends a message of any size, and returns the short reply. After an error the message may
    /// still have arrived. A process never receives its own messages.
    fn ask<'a>(&'a self, to: &'a str, message: Arc<[u8]>) -> BrokerFuture<'a, Vec<u8>>;

    /// Streams the messages sent to an address, across reconnections, until the stream is dropped.
    fn listen<'a>(&'a self, at: &'a str) -> BrokerFuture<'a, BoxStream<'static, BrokerRequest>>;

    /// Adds a message to the work queue, unless one with this id was added shortly before.
    fn post<'a>(&'a self, id: &'a str, message: Vec<u8>) -> BrokerFuture<'a, ()>;

    /// Returns the next message of the work queue, or `None` if none came for a while.
    fn pull(&self) -> BrokerFuture<'_, Option<Delivery>>;

    /// Returns why the broker cannot be used now, or `None` if it can.
    fn unavailable_reason(&self) -> Option<String>;
}

/// A received message, with the function that sends its reply.
pub struct BrokerRequest {
    pub message: Vec<u8>,
    pub answer: Box<dyn FnOnce(Vec<u8>) + Send>,
}

/// A message from the work queue. If it is dropped unacknowledged, it is delivered again after a
/// few seconds.
pub struct Delivery {
    pub message: Vec<u8>,
    pub acknowledge: Box<dyn FnOnce(Acknowledgement) + Send>,
}

#[derive(Clone, Copy, Debug)]
pub enum Acknowledgement {
    Done,
    /// Deliver the message again at once, to the consumer that has waited longest.
    Redeliver,
}
