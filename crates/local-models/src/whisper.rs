//! Whisper in this process. Its thread loads the model for the first recording with a sound in it,
//! and drops it when it has been idle for a while.

mod decoder;
mod model;
mod rules;
mod spectrum;
mod transcriber;
mod vocabulary;
mod weights;

use std::{
    iter,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Recording, Transcript,
    ports::{ChatModel, ModelError, ModelErrorKind, ModelInfo},
};
use tokio::sync::oneshot;

use self::model::LazyModel;

type Request = (Recording, oneshot::Sender<Result<Transcript, ModelError>>);

pub struct Whisper {
    /// A repository on Hugging Face, or a folder.
    name: String,
    unload_after: Duration,
    /// The thread starts on first use, and ends when this sender is dropped.
    requests: OnceLock<mpsc::Sender<Request>>,
}

impl Whisper {
    pub fn new(name: String, unload_after: Duration) -> Self {
        Self { name, unload_after, requests: OnceLock::new() }
    }

    fn start(&self) -> mpsc::Sender<Request> {
        let ((requests, mut inbox), name) = (mpsc::channel(), self.name.clone());
        let unload_after = self.unload_after;
        let serve = move || {
            while let Ok(first) = inbox.recv() {
                // Each busy period gets a thread of its own. Ending the thread frees the buffers
                // that the maths libraries keep, and a panic fails only the recording that caused
                // it.
                let (name, inbox) = (&name, &mut inbox);
                let busy_period = move || work(LazyModel::new(name), first, inbox, unload_after);
                let _ = thread::scope(|scope| scope.spawn(busy_period).join());
                tracing::info!("{name} is unloaded until it is needed again");
            }
        };
        // If the thread does not start, each request finds the channel closed.
        let _ = thread::Builder::new().name("whisper".into()).spawn(serve);
        requests
    }
}

fn work(
    mut model: LazyModel,
    first: Request,
    inbox: &mpsc::Receiver<Request>,
    idle_timeout: Duration,
) {
    let later = iter::from_fn(|| inbox.recv_timeout(idle_timeout).ok());
    for (recording, reply) in iter::once(first).chain(later) {
        let transcript = transcriber::transcribe(&mut model, &recording, &|| reply.is_closed());
        let _ = reply.send(transcript);
    }
}

impl PartialEq for Whisper {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.unload_after) == (&other.name, other.unload_after)
    }
}

impl ChatModel for Whisper {
    fn model_info(&self) -> LocalBoxFuture<'_, Result<ModelInfo, ModelError>> {
        async { Ok(ModelInfo { model: self.name.clone(), ..ModelInfo::default() }) }.boxed_local()
    }

    fn transcribe<'a>(
        &'a self,
        recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        let (reply, transcript) = oneshot::channel();
        let _ = self.requests.get_or_init(|| self.start()).send((recording.clone(), reply));
        let died = |_| Err(ModelError::new(ModelErrorKind::BadReply, "stopped unexpectedly"));
        transcript.map(move |transcript| transcript.unwrap_or_else(died)).boxed_local()
    }
}
