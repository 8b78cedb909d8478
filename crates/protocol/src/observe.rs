//! What the actors tell metrics and traces. Nothing here holds a prompt, a reply or an owner.
//!
//! As with `tracing`, a process has one observer, so no actor is handed it.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};

use crate::{ErrorCode, Finish, Kind, Modality, RunId, Status, Tokens, TraceParent, Usage};

/// It is called on arbiters and on the store's writer, so it must not block.
pub trait Observer: Sync {
    fn observe(&self, observation: &Observation<'_>);
}

static OBSERVER: OnceLock<&dyn Observer> = OnceLock::new();

/// The first one stays.
pub fn set_observer(observer: &'static dyn Observer) {
    let _ = OBSERVER.set(observer);
}

pub fn observe(observation: Observation<'_>) {
    if let Some(observer) = OBSERVER.get() {
        observer.observe(&observation);
    }
}

pub enum Observation<'a> {
    RunEnded(EndedRun<'a>),
    CallEnded(&'a Call<'a>),
    /// By the process that keeps the budgets, wherever the call was made.
    Charged {
        model: &'a str,
        usage: Usage,
    },
    Committed {
        took: Duration,
    },
    Pruned {
        roots: u64,
    },
}

pub struct EndedRun<'a> {
    pub id: &'a RunId,
    pub trace: Option<TraceParent>,
    pub kind: Kind,
    pub created_at: DateTime<Utc>,
    /// Above 1 if it has resumed.
    pub attempt: u32,
    pub status: Status,
    pub error: Option<ErrorCode>,
    pub usage: Usage,
}

pub enum Callee {
    Chat {
        node: Arc<str>,
        model: Arc<str>,
        max_tokens: Tokens,
    },
    Embeddings {
        node: Arc<str>,
        model: Arc<str>,
    },
    Media {
        modality: Modality,
        node: Arc<str>,
        model: Arc<str>,
    },
    /// `None` for an owner's own tool, whose name is theirs.
    Tool(Option<String>),
}

/// One call to a node or a tool. It is observed when dropped, so also if it is cancelled.
pub struct Call<'a> {
    pub run: &'a RunId,
    pub trace: Option<TraceParent>,
    pub callee: Callee,
    pub began: Instant,
    pub first_token: Option<Duration>,
    /// The tokens as the server counted them.
    pub input: Option<Tokens>,
    pub output: Option<Tokens>,
    pub finish: Option<Finish>,
    /// One of a few fixed words, or `None` if it went well.
    pub error: Option<&'static str>,
}

impl<'a> Call<'a> {
    pub const CANCELLED: &'static str = "cancelled";

    pub fn begin(run: &'a RunId, trace: Option<TraceParent>, callee: Callee) -> Self {
        Self {
            run,
            trace,
            callee,
            began: Instant::now(),
            first_token: None,
            input: None,
            output: None,
            finish: None,
            error: Some(Self::CANCELLED),
        }
    }

    pub fn hear_token(&mut self) {
        self.first_token.get_or_insert_with(|| self.began.elapsed());
    }

    pub fn end(mut self, error: Option<&'static str>) {
        self.error = error;
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        observe(Observation::CallEnded(self));
    }
}
