//! The observations that actors report for metrics and traces. None holds a prompt, a reply or an
//! owner.
//!
//! As with `tracing`, a process has one global observer, so actors need no reference to it.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};

use crate::{ErrorCode, Finish, Kind, Modality, RunId, Status, Tokens, TraceParent, Usage};

/// Receives observations. It is called on actor threads and on the store's writer, so it must not
/// block.
pub trait Observer: Sync {
    fn observe(&self, observation: &Observation<'_>);
}

static OBSERVER: OnceLock<&dyn Observer> = OnceLock::new();

/// Installs the process's observer. Later calls have no effect.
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
    /// A call was charged. The process that keeps the budgets reports this, wherever the call was
    /// made.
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
    /// The attempt is above 1 if the run has resumed.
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
    /// The name is `None` for an owner's own tool, because that name is private data.
    Tool(Option<String>),
}

/// One call to a node or a tool. It is reported when dropped, so a cancelled call is reported too.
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
    /// One of a few fixed labels, or `None` if the call succeeded.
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

    pub fn record_first_token(&mut self) {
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
