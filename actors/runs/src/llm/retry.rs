//! Decides what a model call does after a failure: retry the node, try another, or give up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use ghostswarm_protocol::{
    ErrorCode, RunError,
    ports::{ModelError, ModelErrorKind},
};
use tokio::time::Instant;

use super::pool::{HealthReport, NodeSelector};
use crate::run::Run;

const CALLS_PER_NODE: u32 = 3;
/// The jitter adds up to the same delay again, so the first retry comes after 200 to 400 ms, and
/// no retry after more than 5 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();
/// How long after its first failure a call may go on retrying a node that is busy or starting.
const EXTENDED_RETRY_PERIOD: Duration = Duration::from_secs(20);
/// A call does not wait for a node whose cooldown has longer than this to go.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A server's `Retry-After` is capped at this.
const LONGEST_COOLDOWN: Duration = Duration::from_secs(15 * 60);

/// Whether a node that failed with a temporary error may be called again.
#[derive(Clone, Copy, PartialEq)]
enum SameNode {
    Retry,
    RetryUnlessBilled,
    /// Each node gets one call, and no node's cooldown is waited for.
    NeverRetry,
}

/// The ways in which chat, media and embedding calls differ in handling failure.
#[derive(Clone, Copy)]
pub(super) struct RetryPolicy {
    same_node: SameNode,
    /// Retry a busy node for the extended period. A job can, because no client is waiting for it.
    waits_for_busy_node: bool,
    /// Retry an unreachable node for the extended period. A resumed run does, because after a
    /// reboot the model server may start later than this one.
    waits_for_starting_node: bool,
    /// When the budget refuses a call, try another node, which may be cheaper.
    pub fails_over_on_budget: bool,
    /// When a node rejects the request as invalid, try another node.
    fails_over_on_rejection: bool,
    /// When no node is available or the budget runs out in mid-call, halt the run so that it can
    /// be resumed. Otherwise the call fails.
    pub halts_run: bool,
}

impl RetryPolicy {
    /// Embedding waits for no node: a query cannot wait, and the indexer retries by itself.
    pub const EMBEDDING: Self = Self {
        same_node: SameNode::NeverRetry,
        waits_for_busy_node: false,
        waits_for_starting_node: false,
        fails_over_on_budget: false,
        fails_over_on_rejection: true,
        halts_run: false,
    };

    pub fn chat(run: &Run) -> Self {
        Self {
            same_node: SameNode::Retry,
            waits_for_busy_node: run.is_resumable(),
            waits_for_starting_node: run.is_resumed(),
            fails_over_on_budget: run.needs_price(),
            fails_over_on_rejection: false,
            halts_run: run.can_halt(),
        }
    }

    /// A media call that broke off may be billed in full, and so might a second try on that node.
    pub fn media(run: &Run) -> Self {
        Self {
            same_node: SameNode::RetryUnlessBilled,
            fails_over_on_budget: true,
            halts_run: false,
            ..Self::chat(run)
        }
    }
}

/// One call's failures on one node.
struct NodeFailures {
    count: u32,
    delays: ExponentialBackoff,
    retry_at: Instant,
}

/// The failures of one call so far, and the nodes that it may still use.
pub(super) struct Attempts {
    policy: RetryPolicy,
    pub selector: NodeSelector,
    failures: HashMap<Arc<str>, NodeFailures>,
    first_failure: Option<Instant>,
    last_error: Option<RunError>,
    /// The first refusal that did not tell whose fault it was.
    unclear: Option<RunError>,
    /// Whether the last node that failed had received the call. If so, the prompt may be the cause.
    reached: bool,
}

impl Attempts {
    pub fn new(selector: NodeSelector, policy: RetryPolicy) -> Self {
        Self {
            policy,
            selector,
            failures: HashMap::new(),
            first_failure: None,
            last_error: None,
            unclear: None,
            reached: false,
        }
    }

    /// Returns when to request a slot again, if `node` must not be called yet. If the wait would
    /// be too long, the node is excluded and the result is `now`.
    pub fn wait_until(
        &mut self,
        node: &Arc<str>,
        cooldown_until: Option<Instant>,
        now: Instant,
    ) -> Option<Instant> {
        if self.policy.same_node == SameNode::NeverRetry {
            return None;
        }
        let retry_at = self.failures.get(node).map(|failures| failures.retry_at);
        let ready_at = cooldown_until.max(retry_at).filter(|at| now < *at)?;
        if ready_at - now <= LONGEST_WAIT {
            return Some(ready_at);
        }
        let message = format!(
            "node `{node}` has asked for no calls in the next {} s",
            (ready_at - now).as_secs()
        );
        self.exclude(node, RunError::new(ErrorCode::UpstreamRateLimited, message));
        Some(now)
    }

    pub fn exclude(&mut self, node: &Arc<str>, why: RunError) {
        self.selector.excluded.push(node.clone());
        self.last_error = Some(why);
    }

    /// Returns the error with which the call fails once no node is left. A node's refusal says more
    /// about the request than the outage of a node that was asked for a second opinion.
    pub fn into_error(self, no_node: RunError) -> RunError {
        self.unclear.or(self.last_error).unwrap_or(no_node)
    }

    /// Whether this failure shows that the request itself is at fault: the node is sure of that, or
    /// it is the second to refuse the request.
    pub fn blames_request(&self, error: &ModelError) -> bool {
        !self.policy.fails_over_on_rejection
            && match error.kind {
                ModelErrorKind::Rejected { .. } => true,
                ModelErrorKind::Unclear { .. } => self.unclear.is_some(),
                _ => false,
            }
    }

    /// Whether giving up with `error` means that any other call would fail too.
    pub fn found_no_node(&self, error: &RunError) -> bool {
        !self.reached
            && self.unclear.is_none()
            && self.last_error.as_ref().unwrap_or(error).code.is_node_unavailable()
    }

    /// Records a failure, excludes the node unless it may be retried, and returns what the failure
    /// shows about the node's health.
    pub fn record_failure(
        &mut self,
        node: &Arc<str>,
        error: &ModelError,
        now: Instant,
    ) -> HealthReport {
        let first = || NodeFailures { count: 0, delays: BACKOFF.build(), retry_at: now };
        let failures = self.failures.entry(node.clone()).or_insert_with(first);
        failures.count += 1;
        failures.retry_at = now + failures.delays.next().unwrap_or_default();

        let has_calls_left = failures.count < CALLS_PER_NODE;
        let in_period = now < *self.first_failure.get_or_insert(now) + EXTENDED_RETRY_PERIOD;
        let if_starting = has_calls_left || (self.policy.waits_for_starting_node && in_period);
        let if_busy = has_calls_left || (self.policy.waits_for_busy_node && in_period);
        let (healthy, retry_after, is_retryable) = match error.kind {
            ModelErrorKind::Unreachable => (Some(false), None, if_starting),
            ModelErrorKind::Unavailable { retry_after } => (Some(false), retry_after, if_starting),
            ModelErrorKind::Busy { retry_after } => (Some(false), retry_after, if_busy),
            ModelErrorKind::RateLimited { retry_after } => (None, retry_after, if_busy),
            ModelErrorKind::TimedOut | ModelErrorKind::BadReply => {
                (Some(false), None, has_calls_left)
            }
            ModelErrorKind::CacheFull => (None, None, if_busy),
            ModelErrorKind::MalformedCall => (None, None, has_calls_left),
            ModelErrorKind::Misconfigured => (Some(false), None, false),
            ModelErrorKind::Unclear { .. } => {
                self.unclear.get_or_insert_with(|| to_run_error(node, error));
                (None, None, false)
            }
            ModelErrorKind::Rejected { .. }
            | ModelErrorKind::ToolsUnsupported
            | ModelErrorKind::ContextOverflow { .. } => (None, None, false),
        };
        let is_allowed = match self.policy.same_node {
            SameNode::Retry => true,
            SameNode::RetryUnlessBilled => !may_be_billed(error),
            SameNode::NeverRetry => false,
        };
        if !(is_retryable && is_allowed) {
            self.selector.excluded.push(node.clone());
        }
        self.reached = error.kind != ModelErrorKind::Unreachable;
        self.selector.tried.push(node.clone());
        self.last_error = Some(to_run_error(node, error));
        HealthReport {
            healthy,
            cooldown_until: retry_after.map(|wait| now + wait.min(LONGEST_COOLDOWN)),
        }
    }
}

/// Whether the server may have done the work of a failed call, and may charge for it.
pub(super) fn may_be_billed(error: &ModelError) -> bool {
    matches!(
        error.kind,
        ModelErrorKind::TimedOut | ModelErrorKind::BadReply | ModelErrorKind::MalformedCall
    )
}

/// Converts a node's error into the error for a client, which names the node and the cause.
pub(super) fn to_run_error(node: &str, error: &ModelError) -> RunError {
    let (code, param) = match &error.kind {
        ModelErrorKind::Unreachable
        | ModelErrorKind::Unavailable { .. }
        | ModelErrorKind::Busy { .. }
        | ModelErrorKind::CacheFull
        | ModelErrorKind::BadReply
        | ModelErrorKind::MalformedCall
        | ModelErrorKind::Misconfigured => (ErrorCode::UpstreamError, None),
        ModelErrorKind::RateLimited { .. } => (ErrorCode::UpstreamRateLimited, None),
        ModelErrorKind::TimedOut => (ErrorCode::UpstreamTimeout, None),
        ModelErrorKind::Rejected { param } | ModelErrorKind::Unclear { param } => {
            (ErrorCode::InvalidRequest, param.clone())
        }
        ModelErrorKind::ToolsUnsupported => (ErrorCode::InvalidRequest, Some("tools".into())),
        ModelErrorKind::ContextOverflow { .. } => {
            (ErrorCode::ContextLengthExceeded, Some("messages".into()))
        }
    };
    RunError { code, message: format!("node `{node}` {error}"), param }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: ModelErrorKind = ModelErrorKind::Busy { retry_after: None };

    fn policy(same_node: SameNode) -> RetryPolicy {
        RetryPolicy { same_node, ..RetryPolicy::EMBEDDING }
    }

    /// Counts the calls, one a second, that a node gets if it always fails with `kind`.
    fn calls_until_excluded(policy: RetryPolicy, kind: ModelErrorKind) -> u64 {
        let mut attempts = Attempts::new(NodeSelector::default(), policy);
        let (node, error, start) = ("a".into(), ModelError::new(kind, "failed"), Instant::now());
        let last = (0..100).find(|&second| {
            attempts.record_failure(&node, &error, start + Duration::from_secs(second));
            !attempts.selector.excluded.is_empty()
        });
        last.unwrap() + 1
    }

    #[test]
    fn the_policy_and_the_fault_decide_how_often_a_node_is_called() {
        let (chat, media) = (policy(SameNode::Retry), policy(SameNode::RetryUnlessBilled));
        let job = RetryPolicy { waits_for_busy_node: true, ..chat };
        let resumed = RetryPolicy { waits_for_starting_node: true, ..chat };
        for (case, (policy, kind, calls)) in [
            (chat, ModelErrorKind::BadReply, 3),
            (chat, BUSY, 3),
            (chat, ModelErrorKind::MalformedCall, 3),
            (chat, ModelErrorKind::Unclear { param: None }, 1),
            (chat, ModelErrorKind::Misconfigured, 1),
            (job, BUSY, 21),
            (job, ModelErrorKind::Unreachable, 3),
            (resumed, ModelErrorKind::Unreachable, 21),
            (media, BUSY, 3),
            (media, ModelErrorKind::TimedOut, 1),
            (RetryPolicy::EMBEDDING, BUSY, 1),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(calls_until_excluded(policy, kind), calls, "case {case}");
        }
    }

    #[test]
    fn the_delay_doubles_up_to_five_seconds() {
        let mut attempts = Attempts::new(NodeSelector::default(), policy(SameNode::Retry));
        let (node, now) = ("a".into(), Instant::now());
        for longest in [400, 800, 1600, 3200, 5000, 5000] {
            attempts.record_failure(&node, &ModelError::new(BUSY, "is busy"), now);
            let delay = (attempts.wait_until(&node, None, now).unwrap() - now).as_millis();
            assert!((longest / 2..=longest).contains(&delay), "{delay} ms of {longest}");
        }
    }

    #[test]
    fn only_a_short_cooldown_is_waited_for_and_embedding_waits_for_none() {
        let (node, now) = ("a".into(), Instant::now());
        let (soon, late) = (now + LONGEST_WAIT, now + 2 * LONGEST_WAIT);
        let mut chat = Attempts::new(NodeSelector::default(), policy(SameNode::Retry));
        assert_eq!(chat.wait_until(&node, Some(soon), now), Some(soon));
        assert!(chat.selector.excluded.is_empty());
        assert_eq!(chat.wait_until(&node, Some(late), now), Some(now));
        assert!(chat.selector.excluded.contains(&node));

        let mut embedding = Attempts::new(NodeSelector::default(), RetryPolicy::EMBEDDING);
        assert_eq!(embedding.wait_until(&node, Some(soon), now), None);
    }
}
