//! What one step does after each failed call: try again, go elsewhere, or give up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ghostswarm_protocol::{
    ErrorCode, RunError,
    ports::{Fault, ModelError},
};
use tokio::time::Instant;

use super::pool::{Verdict, Want};

const CALLS_PER_NODE: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(400);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long a job's call goes on trying a server that is only not ready.
const JOB_PATIENCE: Duration = Duration::from_secs(20);
/// A server that asks for a longer wait is not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(15 * 60);

pub(super) struct Attempts {
    pub want: Want,
    /// For each node, its failures and when it may be tried again.
    failed: HashMap<Arc<str>, (u32, Instant)>,
    first_failure: Option<Instant>,
    /// No client hangs on a job's call, so it can wait for a busy server.
    is_job: bool,
    /// After a reboot, the model server may come up later than we do.
    is_resumed: bool,
    pub last_error: Option<RunError>,
    /// The last node that failed had heard the call, so the prompt may be the cause.
    reached: bool,
}

impl Attempts {
    pub fn new(want: Want, is_job: bool, is_resumed: bool) -> Self {
        Self {
            want,
            failed: HashMap::new(),
            first_failure: None,
            is_job,
            is_resumed,
            last_error: None,
            reached: false,
        }
    }

    /// When to ask for a node again, if this one may not be called now.
    pub fn hold_off(
        &mut self,
        node: &Arc<str>,
        rests_until: Option<Instant>,
        now: Instant,
    ) -> Option<Instant> {
        let ready_at =
            rests_until.max(self.failed.get(node).map(|(_, at)| *at)).filter(|at| now < *at)?;
        if ready_at - now <= LONGEST_WAIT {
            return Some(ready_at);
        }
        let message = format!(
            "node `{node}` has asked for no calls in the next {} s",
            (ready_at - now).as_secs()
        );
        self.rule_out(node, RunError::new(ErrorCode::UpstreamRateLimited, message));
        Some(now)
    }

    pub fn rule_out(&mut self, node: &Arc<str>, why: RunError) {
        self.want.excluded.push(node.clone());
        self.last_error = Some(why);
    }

    /// Whether giving up with `error` means that any other call would fail too.
    pub fn found_no_node(&self, error: &RunError) -> bool {
        !self.reached && self.last_error.as_ref().unwrap_or(error).code.is_lack_of_node()
    }

    /// Notes a failure, and says what it shows of the node.
    pub fn note(&mut self, node: &Arc<str>, error: &ModelError, now: Instant) -> Verdict {
        let (failures, ready_at) = self.failed.entry(node.clone()).or_insert((0, now));
        let backoff =
            FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(*failures)).min(LONGEST_BACKOFF);
        (*failures, *ready_at) =
            (*failures + 1, now + backoff.mul_f64(0.5 + fastrand::f64() / 2.0));
        let (may_retry, in_time) = (
            *failures < CALLS_PER_NODE,
            now < *self.first_failure.get_or_insert(now) + JOB_PATIENCE,
        );
        let (healthy, retry_after, again) = match error.fault {
            Fault::Unreachable => (Some(false), None, may_retry || (self.is_resumed && in_time)),
            Fault::Unavailable { retry_after } => {
                (Some(false), retry_after, may_retry || (self.is_resumed && in_time))
            }
            Fault::Busy { retry_after } => {
                (Some(false), retry_after, may_retry || (self.is_job && in_time))
            }
            Fault::RateLimited { retry_after } => {
                (None, retry_after, may_retry || (self.is_job && in_time))
            }
            Fault::TimedOut | Fault::Broken => (Some(false), None, may_retry),
            Fault::Misconfigured => (Some(false), None, false),
            Fault::Rejected { .. } | Fault::ToolsUnsupported | Fault::Overflow { .. } => {
                (None, None, false)
            }
        };
        self.want.excluded.extend((!again).then(|| node.clone()));
        self.reached = error.fault != Fault::Unreachable;
        self.want.tried.push(node.clone());
        self.last_error = Some(blame(node, error));
        Verdict { healthy, rest_until: retry_after.map(|wait| now + wait.min(LONGEST_REST)) }
    }
}

/// The error for a client, naming the node and the cause.
pub(super) fn blame(node: &str, error: &ModelError) -> RunError {
    let (code, param) = match &error.fault {
        Fault::Unreachable
        | Fault::Unavailable { .. }
        | Fault::Busy { .. }
        | Fault::Broken
        | Fault::Misconfigured => (ErrorCode::UpstreamError, None),
        Fault::RateLimited { .. } => (ErrorCode::UpstreamRateLimited, None),
        Fault::TimedOut => (ErrorCode::UpstreamTimeout, None),
        Fault::Rejected { param } => (ErrorCode::InvalidRequest, param.clone()),
        Fault::ToolsUnsupported => (ErrorCode::InvalidRequest, Some("tools".into())),
        Fault::Overflow { .. } => (ErrorCode::ContextLengthExceeded, Some("messages".into())),
    };
    RunError { code, message: format!("node `{node}` {error}"), param }
}
