//! Sending a signed message to a URL that a client chose.

use futures_util::future::LocalBoxFuture;

pub trait WebhookSender: Send + Sync {
    fn send<'a>(&'a self, message: Signed<'a>) -> LocalBoxFuture<'a, Result<(), Undelivered>>;
}

pub struct Signed<'a> {
    pub url: &'a str,
    pub id: &'a str,
    /// JSON.
    pub body: &'a str,
    pub secret: &'a [u8],
}

#[derive(Debug)]
pub struct Undelivered {
    /// Free of credentials.
    pub why: String,
    /// The receiver wants no more attempts.
    pub for_good: bool,
}
