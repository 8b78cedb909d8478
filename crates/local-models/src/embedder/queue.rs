//! The embedder's thread. It embeds one text at a time and takes queries first, so that a query
//! waits for at most one text of the backlog.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use ghostswarm_protocol::ports::Urgency;
use hashlink::LruCache;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

/// How many requests of each urgency may wait.
pub const MAX_WAITING: usize = 1024;
pub const BUSY: &str = "the built-in embedder has too many requests waiting";
const RETRY_LOADING_AFTER: Duration = Duration::from_secs(60);
/// How many queries keep their vector until their message is stored.
const RECENT_QUERIES: usize = 1024;

/// The vectors of recent queries, by the digest of their text. A chat's message is first a query
/// and then a memory, and is embedded once for both.
type RecentQueries = LruCache<[u8; 32], Vec<f32>>;

type Answer = Result<Vec<Vec<f32>>, String>;

pub trait Model {
    fn embed(&self, text: &str) -> Result<Vec<f32>>;
}

pub struct Request {
    texts: Vec<String>,
    urgency: Urgency,
    /// The vectors of the texts that are embedded so far.
    vectors: Vec<Vec<f32>>,
    reply: oneshot::Sender<Answer>,
}

impl Request {
    pub fn new(texts: Vec<String>, urgency: Urgency) -> (Self, oneshot::Receiver<Answer>) {
        let (reply, answer) = oneshot::channel();
        (Self { texts, urgency, vectors: Vec::new(), reply }, answer)
    }

    fn fail(self, why: &str) {
        drop(self.reply.send(Err(why.to_owned())));
    }
}

/// Loads the model at the first request, and serves requests until every sender is dropped.
pub fn serve<M: Model>(inbox: &Receiver<Request>, load: impl Fn() -> Result<M>) {
    loop {
        let Ok(first) = inbox.recv() else { return };
        let why = match catch_panic(&load) {
            Ok(model) => return work(&model, first, inbox),
            Err(error) => format!("the built-in embedder cannot load: {error:#}"),
        };
        first.fail(&why);
        let retry = Instant::now() + RETRY_LOADING_AFTER;
        while let Some(wait) = retry.checked_duration_since(Instant::now())
            && let Ok(request) = inbox.recv_timeout(wait)
        {
            request.fail(&why);
        }
    }
}

fn work(model: &impl Model, first: Request, inbox: &Receiver<Request>) {
    // The first queue holds queries, and the second the backlog.
    let mut queues = [VecDeque::<Request>::new(), VecDeque::new()];
    let (mut woken_by, mut recent) = (Some(first), RecentQueries::new(RECENT_QUERIES));
    loop {
        for request in woken_by.take().into_iter().chain(inbox.try_iter().take(MAX_WAITING)) {
            match &mut queues[usize::from(request.urgency == Urgency::Backlog)] {
                queue if queue.len() < MAX_WAITING => queue.push_back(request),
                _ => request.fail(BUSY),
            }
        }
        queues.iter_mut().for_each(|queue| queue.retain(|request| !request.reply.is_closed()));
        match queues.iter_mut().find(|queue| !queue.is_empty()) {
            Some(queue) => embed_next(model, queue, &mut recent),
            None => match inbox.recv() {
                Ok(request) => woken_by = Some(request),
                Err(_) => return,
            },
        }
    }
}

/// Embeds the next text of the first request, and answers the request if it is complete or fails.
fn embed_next(model: &impl Model, queue: &mut VecDeque<Request>, recent: &mut RecentQueries) {
    let Some(mut request) = queue.pop_front() else { return };
    if let Some(text) = request.texts.get(request.vectors.len()) {
        match catch_panic(|| vector(model, text, request.urgency, recent)) {
            Ok(vector) => request.vectors.push(vector),
            Err(error) => return request.fail(&format!("the built-in embedder failed: {error:#}")),
        }
    }
    if request.vectors.len() < request.texts.len() {
        queue.push_front(request);
    } else {
        drop(request.reply.send(Ok(request.vectors)));
    }
}

/// A query is always computed, so that its time does not show what another user has asked.
fn vector(
    model: &impl Model,
    text: &str,
    urgency: Urgency,
    recent: &mut RecentQueries,
) -> Result<Vec<f32>> {
    let digest: [u8; 32] = Sha256::digest(text.trim()).into();
    match urgency {
        Urgency::Query => model.embed(text).inspect(|vector| {
            recent.insert(digest, vector.clone());
        }),
        Urgency::Backlog => recent.remove(&digest).map_or_else(|| model.embed(text), Ok),
    }
}

fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}
