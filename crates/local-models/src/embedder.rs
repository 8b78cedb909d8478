//! A sentence embedder in this process.

mod onnx;
mod queue;
#[cfg(test)]
mod tests;

use std::{
    sync::{OnceLock, mpsc},
    thread,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::ports::{Embedder, Urgency};

use self::{
    onnx::OnnxEmbedder,
    queue::{BUSY, MAX_WAITING, Request},
};
use crate::download::{Source, TOKENIZER};

pub const DEFAULT_EMBEDDER: &str = "Xenova/all-MiniLM-L6-v2";
const STOPPED: &str = "the built-in embedder has no thread; the system may have too many";

pub struct BuiltinEmbedder {
    /// A repository on Hugging Face, or a folder.
    model: String,
    /// The embedder's thread starts on first use, and ends when this sender is dropped.
    requests: OnceLock<mpsc::SyncSender<Request>>,
}

impl BuiltinEmbedder {
    pub fn new(model: &str) -> Self {
        Self { model: model.to_owned(), requests: OnceLock::new() }
    }

    fn start(&self) -> mpsc::SyncSender<Request> {
        let ((requests, inbox), model) = (mpsc::sync_channel(MAX_WAITING), self.model.clone());
        let load = move || {
            let source = Source::of_embedder(&model)?;
            let weights = source.fetch()?;
            OnnxEmbedder::load(&source.folder.join(TOKENIZER), &weights)
        };
        // If the thread does not start, each request finds the channel closed.
        let _ = thread::Builder::new()
            .name("embedder".into())
            .spawn(move || queue::serve(&inbox, load));
        requests
    }
}

impl Embedder for BuiltinEmbedder {
    fn vector_space(&self) -> &str {
        &self.model
    }

    fn embed(
        &self,
        texts: Vec<String>,
        urgency: Urgency,
    ) -> LocalBoxFuture<'_, Result<Vec<Vec<f32>>, String>> {
        let (request, vectors) = Request::new(texts, urgency);
        let sent = self.requests.get_or_init(|| self.start()).try_send(request);
        let is_busy = matches!(sent, Err(mpsc::TrySendError::Full(_)));
        let unanswered = move |_| Err(if is_busy { BUSY } else { STOPPED }.into());
        vectors.map(move |vectors| vectors.unwrap_or_else(unanswered)).boxed_local()
    }
}
