//! Whisper in this process. Its thread loads the model for the first recording with a sound in it,
//! and drops it after disuse.

mod decoder;
mod hearing;
mod model;
mod rules;
mod spectrum;
mod vocabulary;

use std::{
    iter,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use ghostswarm_protocol::{
    Recording, Transcript,
    ports::{ChatModel, Fault, ModelError, Profile},
};
use tokio::sync::oneshot;

use self::model::OnDemand;

type Order = (Recording, oneshot::Sender<Result<Transcript, ModelError>>);

pub struct Whisper {
    /// A repository on Hugging Face, or a folder.
    name: String,
    unload_after: Duration,
    /// The thread starts on first use, and ends when this is dropped.
    orders: OnceLock<mpsc::Sender<Order>>,
}

impl Whisper {
    pub fn new(name: String, unload_after: Duration) -> Self {
        Self { name, unload_after, orders: OnceLock::new() }
    }

    fn start(&self) -> mpsc::Sender<Order> {
        let ((orders, mut inbox), name) = (mpsc::channel(), self.name.clone());
        let unload_after = self.unload_after;
        let serve = move || {
            while let Ok(first) = inbox.recv() {
                // A thread for each spell of work, since its end frees the buffers that the maths
                // libraries keep, and a panic costs only the recording that caused it.
                let (name, inbox) = (&name, &mut inbox);
                let spell = move || work(OnDemand::new(name), first, inbox, unload_after);
                let _ = thread::scope(|scope| scope.spawn(spell).join());
                tracing::info!("{name} is unloaded until it is needed again");
            }
        };
        // If it does not start, each order finds the channel closed.
        let _ = thread::Builder::new().name("whisper".into()).spawn(serve);
        orders
    }
}

fn work(mut model: OnDemand, first: Order, inbox: &mpsc::Receiver<Order>, patience: Duration) {
    let later = iter::from_fn(|| inbox.recv_timeout(patience).ok());
    for (recording, reply) in iter::once(first).chain(later) {
        let transcript = hearing::transcribe(&mut model, &recording, &|| reply.is_closed());
        let _ = reply.send(transcript);
    }
}

impl PartialEq for Whisper {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.unload_after) == (&other.name, other.unload_after)
    }
}

impl ChatModel for Whisper {
    fn profile(&self) -> LocalBoxFuture<'_, Result<Profile, ModelError>> {
        async { Ok(Profile { model: self.name.clone(), ..Profile::default() }) }.boxed_local()
    }

    fn transcribe<'a>(
        &'a self,
        recording: &'a Recording,
    ) -> LocalBoxFuture<'a, Result<Transcript, ModelError>> {
        let (reply, transcript) = oneshot::channel();
        let _ = self.orders.get_or_init(|| self.start()).send((recording.clone(), reply));
        let died = |_| Err(ModelError::new(Fault::Broken, "stopped unexpectedly"));
        transcript.map(move |transcript| transcript.unwrap_or_else(died)).boxed_local()
    }
}
