//! The port that sends a signed message to a URL that a client chose.

use futures_util::future::LocalBoxFuture;

pub trait WebhookSender: Send + Sync {
    fn send<'a>(
        &'a self,
        message: WebhookRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<(), WebhookError>>;
}

pub struct WebhookRequest<'a> {
    pub url: &'a str,
    pub id: &'a str,
    /// The message, as JSON.
    pub body: &'a str,
    pub secret: &'a [u8],
}

#[derive(Debug)]
pub struct WebhookError {
    /// The cause, which contains no credentials.
    pub why: String,
    /// Whether the receiver asked for no more attempts.
    pub permanent: bool,
}
