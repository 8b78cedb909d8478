//! The built-in chat model as a `ChatModel`. It passes each call to the thread that holds the
//! weights.

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use ghostswarm_protocol::{
    Prompt, Tokens, lock,
    ports::{ChatModel, ModelError, ModelErrorKind, ModelInfo, ReplyChunk, ReplyStream},
    structured::described,
};
use tokio::sync::{mpsc::unbounded_channel, oneshot};

use super::thread::{Request, serve};

/// The output limit. A model this small tends to go on, and writes only about 20 tokens a second.
pub const MAX_OUTPUT: Tokens = 512;

pub struct BuiltinModel {
    /// A repository on Hugging Face, or a folder.
    pub name: String,
    /// The engine's thread starts on first use, and ends when this sender is dropped.
    requests: Mutex<Option<mpsc::Sender<Request>>>,
}

impl BuiltinModel {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), requests: Mutex::default() }
    }

    /// Sends a request to the thread. If that fails, the caller sees its reply channel close.
    fn send(&self, request: Request) {
        let mut requests = lock(&self.requests);
        let engine = requests.get_or_insert_with(|| {
            let ((requests, inbox), name) = (mpsc::channel(), self.name.clone());
            let _ =
                thread::Builder::new().name("builtin".into()).spawn(move || serve(&name, inbox));
            requests
        });
        // The thread has panicked. The next request starts another.
        if engine.send(request).is_err() {
            *requests = None;
        }
    }
}

fn engine_died() -> ModelError {
    ModelError::new(ModelErrorKind::BadReply, "stopped unexpectedly")
}

impl ChatModel for BuiltinModel {
    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        let (reply, model_info) = oneshot::channel();
        self.send(Request::Load(reply));
        async { model_info.await.map_err(|_| engine_died())? }.boxed_local()
    }

    fn bills_dropped_calls(&self) -> bool {
        false
    }

    fn call<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> LocalBoxFuture<'a, Result<ReplyStream<'a>, ModelError>> {
        async move {
            if prompt.has_images() {
                let kind = ModelErrorKind::Rejected { param: Some("messages".into()) };
                return Err(ModelError::new(kind, "reads text only; connect a server for images"));
            }
            let structured = prompt.sampling.structured();
            let prompt = Box::new(if structured { described(prompt) } else { prompt.clone() });
            // The token limit bounds this channel.
            let (chunks, mut inbox) = unbounded_channel::<Result<ReplyChunk, ModelError>>();
            self.send(Request::Reply { prompt, limit, chunks });
            // An error before the first chunk is a refusal, for which nothing is charged.
            let first = inbox.recv().await.ok_or_else(engine_died)??;
            Ok(stream::iter([Ok(first)])
                .chain(stream::poll_fn(move |cx| inbox.poll_recv(cx)))
                .boxed_local())
        }
        .boxed_local()
    }
}
