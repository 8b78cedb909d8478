//! Turning texts into vectors.

use futures_util::future::LocalBoxFuture;

/// An embedding model in this process. It costs no tokens.
pub trait Embedder: Send + Sync {
    /// Names the model. Vectors of different spaces are never compared.
    fn space(&self) -> &str;

    /// One vector for each text. The first call loads the model, and the load goes on if the
    /// future is dropped. The error is the cause, for an operator to act on.
    fn embed(
        &self,
        texts: Vec<String>,
        urgency: Urgency,
    ) -> LocalBoxFuture<'_, Result<Vec<Vec<f32>>, String>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Somebody waits for it, so it goes ahead of the backlog.
    Query,
    Backlog,
}
