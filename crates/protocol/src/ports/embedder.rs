//! The port that turns texts into vectors.

use futures_util::future::LocalBoxFuture;

/// An embedding model in this process. It costs no tokens.
pub trait Embedder: Send + Sync {
    /// Returns the name of the model's vector space. Vectors of different spaces are never
    /// compared.
    fn vector_space(&self) -> &str;

    /// Returns one vector for each text. The first call loads the model, and loading continues if
    /// the future is dropped. The error text is written for an operator.
    fn embed(
        &self,
        texts: Vec<String>,
        urgency: Urgency,
    ) -> LocalBoxFuture<'_, Result<Vec<Vec<f32>>, String>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// A caller is waiting, so the request goes ahead of the backlog.
    Query,
    Backlog,
}
