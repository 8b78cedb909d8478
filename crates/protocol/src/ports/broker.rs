//! The message broker between a server and its remote workers.

use std::sync::Arc;

use futures_util::{future::BoxFuture, stream::BoxStream};

/// Free of credentials.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct BrokerError(pub String);

pub type Brokered<'a, T> = BoxFuture<'a, Result<T, BrokerError>>;

/// Every call ends within a bounded time. Addresses are within one cluster.
pub trait Broker: Send + Sync {
    /// Sends a message of any size, and gives the short answer. After an error it may still have
    /// arrived. A process never hears its own messages.
    fn ask<'a>(&'a self, to: &'a str, message: Arc<[u8]>) -> Brokered<'a, Vec<u8>>;

    /// The messages to an address, through every reconnection, until the stream is dropped.
    fn listen<'a>(&'a self, at: &'a str) -> Brokered<'a, BoxStream<'static, Question>>;

    /// Adds to the work queue, unless a message with this id was added shortly before.
    fn post<'a>(&'a self, id: &'a str, message: Vec<u8>) -> Brokered<'a, ()>;

    /// The next message of the work queue, or `None` if none came for a while.
    fn pull(&self) -> Brokered<'_, Option<Delivery>>;

    /// Why the broker cannot be used now.
    fn trouble(&self) -> Option<String>;
}

pub struct Question {
    pub message: Vec<u8>,
    pub answer: Box<dyn FnOnce(Vec<u8>) + Send>,
}

/// If it is dropped without a receipt, it is delivered again after a few seconds.
pub struct Delivery {
    pub message: Vec<u8>,
    pub receipt: Box<dyn FnOnce(Receipt) + Send>,
}

#[derive(Clone, Copy, Debug)]
pub enum Receipt {
    Done,
    /// Deliver it again at once, to whoever has waited longest.
    PassOn,
}
