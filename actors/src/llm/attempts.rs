//! What one step does after each failed call: try again, go elsewhere, or give up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::pool::{Verdict, Want};
use crate::{
    ports::{Fault, ModelError},
    protocol::{ErrorCode, RunError},
};

const CALLS_PER_NODE: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(400);
/// A server that asks for a longer wait is not waited for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Attempts {
    pub want: Want,
    /// For each node, its failures and when it may be tried again.
    failed: HashMap<Arc<str>, (u32, Instant)>,
    pub last_error: Option<RunError>,
}

impl Attempts {
    pub fn new(want: Want) -> Self {
        Self { want, ..Self::default() }
    }

    pub fn ready_at(&self, node: &str) -> Option<Instant> {
        self.failed.get(node).map(|(_, ready_at)| *ready_at)
    }

    /// Notes a failure, and says what it shows of the node.
    pub fn note(&mut self, node: &Arc<str>, error: &ModelError, now: Instant) -> Verdict {
        let (failures, ready_at) = self.failed.entry(node.clone()).or_insert((0, now));
        *failures += 1;
        *ready_at =
            now + (FIRST_BACKOFF * 2u32.pow(*failures - 1)).mul_f64(0.5 + fastrand::f64() / 2.0);
        let (healthy, retry_after, hopeless) = match error.fault {
            Fault::Unavailable { retry_after } => (Some(false), retry_after, false),
            Fault::RateLimited { retry_after } => (None, retry_after, false),
            Fault::TimedOut | Fault::Broken => (Some(false), None, false),
            Fault::Misconfigured => (Some(false), None, true),
            Fault::Rejected { .. } | Fault::ToolsUnsupported | Fault::Overflow { .. } => {
                (None, None, true)
            }
        };
        let wait = retry_after.filter(|wait| *wait <= LONGEST_RETRY_AFTER);
        if hopeless || *failures >= CALLS_PER_NODE || wait != retry_after {
            self.want.excluded.push(node.clone());
        }
        self.want.tried.push(node.clone());
        self.last_error = Some(blame(node, error));
        Verdict { healthy, rest_until: wait.map(|wait| now + wait) }
    }
}

/// The error for a client, naming the node and the cause.
pub(super) fn blame(node: &str, error: &ModelError) -> RunError {
    let (code, param) = match &error.fault {
        Fault::Unavailable { .. } | Fault::Broken | Fault::Misconfigured => {
            (ErrorCode::UpstreamError, None)
        }
        Fault::RateLimited { .. } => (ErrorCode::UpstreamRateLimited, None),
        Fault::TimedOut => (ErrorCode::UpstreamTimeout, None),
        Fault::Rejected { param } => (ErrorCode::InvalidRequest, param.clone()),
        Fault::ToolsUnsupported => (ErrorCode::InvalidRequest, Some("tools".into())),
        Fault::Overflow { .. } => (ErrorCode::ContextLengthExceeded, Some("messages".into())),
    };
    RunError { code, message: format!("node `{node}` {error}"), param }
}
