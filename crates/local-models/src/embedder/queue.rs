//! The embedder's thread. It works in small batches, so that a query waits for at most one.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use ghostswarm_protocol::ports::Urgency;
use tokio::sync::oneshot;

/// Of each urgency.
pub const MOST_WAITING: usize = 1024;
pub const BUSY: &str = "the built-in embedder has too many requests waiting";
/// A batch takes texts until it has this many tokens. Larger ones are hardly quicker for each.
const BATCH_TOKENS: usize = 96;
const RETRY_LOADING_AFTER: Duration = Duration::from_secs(60);

type Answer = Result<Vec<Vec<f32>>, String>;

pub trait Model {
    fn tokens(&self, text: &str) -> Result<Vec<u32>>;
    fn vectors(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>>;
}

pub struct Request {
    texts: Vec<String>,
    urgency: Urgency,
    /// Those of the first texts.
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

/// Returns once nobody can ask any more.
pub fn serve<M: Model>(inbox: &Receiver<Request>, load: impl Fn() -> Result<M>) {
    loop {
        let Ok(first) = inbox.recv() else { return };
        let why = match guarded(&load) {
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
    // Queries, and then the backlog.
    let mut queues = [VecDeque::<Request>::new(), VecDeque::new()];
    let mut woken_by = Some(first);
    loop {
        for request in woken_by.take().into_iter().chain(inbox.try_iter().take(MOST_WAITING)) {
            match &mut queues[usize::from(request.urgency == Urgency::Backlog)] {
                queue if queue.len() < MOST_WAITING => queue.push_back(request),
                _ => request.fail(BUSY),
            }
        }
        queues.iter_mut().for_each(|queue| queue.retain(|request| !request.reply.is_closed()));
        match queues.iter_mut().find(|queue| !queue.is_empty()) {
            Some(queue) => run_batch(model, queue),
            None => match inbox.recv() {
                Ok(request) => woken_by = Some(request),
                Err(_) => return,
            },
        }
    }
}

fn run_batch(model: &impl Model, queue: &mut VecDeque<Request>) {
    // For each text in the batch, its request's place in the queue.
    let mut askers = Vec::new();
    let vectors = guarded(|| {
        let (mut batch, mut size) = (Vec::new(), 0);
        let waiting = queue.iter().enumerate().flat_map(|(at, request)| {
            request.texts[request.vectors.len()..].iter().map(move |text| (at, text))
        });
        for (at, text) in waiting {
            askers.push(at);
            let tokens = model.tokens(text)?;
            size += tokens.len();
            batch.push(tokens);
            if size >= BATCH_TOKENS {
                break;
            }
        }
        if batch.is_empty() { Ok(Vec::new()) } else { model.vectors(&batch) }
    });
    match vectors {
        Ok(vectors) => {
            askers.into_iter().zip(vectors).for_each(|(at, vector)| queue[at].vectors.push(vector));
            while let Some(done) = queue.pop_front_if(|it| it.vectors.len() == it.texts.len()) {
                drop(done.reply.send(Ok(done.vectors)));
            }
        }
        Err(error) => {
            let why = format!("the built-in embedder failed: {error:#}");
            queue.drain(..=askers.pop().unwrap_or_default()).for_each(|request| request.fail(&why));
        }
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}
