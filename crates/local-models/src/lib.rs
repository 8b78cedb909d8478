//! Small models in this process, so that a first answer, memory and speech need no server.

mod download;
mod embedder;
mod engine;
mod generate;
mod weights;
mod whisper;

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use ghostswarm_protocol::{
    Prompt, Tokens, lock,
    ports::{ChatModel, Fault, ModelError, Piece, Pieces, Profile},
    structured::described,
};
use tokio::sync::{mpsc::unbounded_channel, oneshot};

use self::engine::{Engine, Order};
pub use self::{
    download::Source,
    embedder::{BuiltinEmbedder, DEFAULT_EMBEDDER},
    whisper::Whisper,
};

/// So small a model rambles, at 20 tokens a second.
pub const MOST_OUTPUT: Tokens = 512;

pub struct BuiltinModel {
    /// A repository on Hugging Face, or a folder.
    pub name: String,
    /// The engine's thread starts on first use, and ends when this is dropped.
    orders: Mutex<Option<mpsc::Sender<Order>>>,
}

impl BuiltinModel {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), orders: Mutex::default() }
    }

    /// An order that cannot be delivered is dropped, which its sender sees as a closed channel.
    fn order(&self, order: Order) {
        let mut orders = lock(&self.orders);
        let engine = orders.get_or_insert_with(|| {
            let ((orders, inbox), name) = (mpsc::channel(), self.name.clone());
            let _ = thread::Builder::new()
                .name("builtin".into())
                .spawn(move || Engine::serve(&name, inbox));
            orders
        });
        // The thread has panicked. The next order starts another.
        if engine.send(order).is_err() {
            *orders = None;
        }
    }
}

fn engine_died() -> ModelError {
    ModelError::new(Fault::Broken, "stopped unexpectedly")
}

impl ChatModel for BuiltinModel {
    fn profile(&self) -> LocalBoxFuture<'_, Result<Profile, ModelError>> {
        let (reply, profile) = oneshot::channel();
        self.order(Order::Load(reply));
        async { profile.await.map_err(|_| engine_died())? }.boxed_local()
    }

    fn bills_dropped_calls(&self) -> bool {
        false
    }

    fn call<'a>(
        &'a self,
        prompt: &'a Prompt,
        limit: Tokens,
    ) -> LocalBoxFuture<'a, Result<Pieces<'a>, ModelError>> {
        async move {
            if prompt.has_images() {
                let fault = Fault::Rejected { param: Some("messages".into()) };
                return Err(ModelError::new(fault, "reads text only; connect a server for images"));
            }
            let structured = prompt.sampling.structured();
            let prompt = Box::new(if structured { described(prompt) } else { prompt.clone() });
            // Bounded by the limit on tokens.
            let (pieces, mut inbox) = unbounded_channel::<Result<Piece, ModelError>>();
            self.order(Order::Reply { prompt, limit, pieces });
            // An error before the first piece is a refusal, for which nothing is charged.
            let first = inbox.recv().await.ok_or_else(engine_died)??;
            Ok(stream::iter([Ok(first)])
                .chain(stream::poll_fn(move |cx| inbox.poll_recv(cx)))
                .boxed_local())
        }
        .boxed_local()
    }
}
