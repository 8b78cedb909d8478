//! The thread that holds the built-in chat model, and answers one request at a time.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use ghostswarm_protocol::{
    Prompt, Tokens,
    ports::{ModelError, ModelErrorKind, ModelInfo},
};
use tokio::sync::oneshot;

use super::{
    engine::{Engine, Sink},
    generate,
};

/// Without this pause, each worker of a swarm would wait for the same failed download.
const RETRY_LOADING_AFTER: Duration = Duration::from_secs(10);

pub(super) enum Request {
    Load(oneshot::Sender<Result<ModelInfo, ModelError>>),
    Reply { prompt: Box<Prompt>, limit: Tokens, chunks: Sink },
}

pub fn serve(name: &str, requests: mpsc::Receiver<Request>) {
    tracing::warn!(
        "no model server is configured, so the built-in {name} answers. It is only for trying things out. For real work, \
             connect a server: --upstream-url http://127.0.0.1:11434/v1 --model NAME"
    );
    let load = || {
        Engine::load(name).map_err(|error| {
            (
                ModelError::new(ModelErrorKind::Misconfigured, format!("cannot load: {error:#}")),
                Instant::now(),
            )
        })
    };
    let mut loaded = load();
    for request in requests {
        if loaded.as_ref().is_err_and(|(_, when)| when.elapsed() > RETRY_LOADING_AFTER) {
            loaded = load();
        }
        let engine = loaded.as_mut().map_err(|(error, _)| error.clone());
        match request {
            Request::Load(reply) => {
                let model_info = engine.map(|engine| ModelInfo {
                    model: name.into(),
                    slots: Some(1),
                    context_tokens: Some(engine.window as Tokens),
                    ..ModelInfo::default()
                });
                drop(reply.send(model_info));
            }
            Request::Reply { prompt, limit, chunks } => {
                if let Err(error) =
                    engine.and_then(|engine| generate::reply(engine, &prompt, limit, &chunks))
                {
                    drop(chunks.send(Err(error)));
                }
            }
        }
    }
}
