//! The loop that every model call runs through: take a slot, reserve budget, call, and retry.
//!
//! A call never waits for budget while it holds a slot, because that would keep the calls of other
//! API keys off the node.

use std::{pin::Pin, time::Duration};

use ghostswarm_protocol::{
    ErrorCode, RunError,
    ports::{ModelError, ModelErrorKind},
};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    models::Models,
    node::{Node, PoolName, Priority},
    pool::{NodeSelector, NodeSlot, Suspect},
    retry::{Attempts, RetryPolicy, to_run_error},
};
use crate::run::{Reservation, ReservationRequest, Run};

/// The parts of a call that differ between chat, media and embedding.
pub(super) trait ModelCall {
    type Output;

    /// Chooses the pool to take a slot from, and fails if none of its nodes matches `selector`.
    fn pool(&self, models: &Models, selector: &NodeSelector) -> Result<PoolName, RunError>;

    /// Works out the most that the call can cost on the slot's node.
    async fn reservation_request(
        &self,
        node_slot: &NodeSlot,
    ) -> Result<ReservationRequest, ModelError>;

    /// Calls the node, and charges the cost to `reservation`.
    async fn send(
        &mut self,
        node: &Node,
        request: ReservationRequest,
        reservation: Reservation,
    ) -> Result<Self::Output, Failure>;

    /// Adjusts the call to avoid this kind of error, and returns whether it did. An adjusted call
    /// is sent again at once, and the error does not count against the node.
    fn adapt(&mut self, _node: &Node, _kind: &ModelErrorKind) -> bool {
        false
    }

    /// Reports a failed attempt in the log and in the run's events.
    fn report_failure(&self, _node: &str, _error: &ModelError) {}

    /// Whether another attempt can take the place of one that failed.
    fn can_retry(&self) -> bool {
        true
    }
}

/// The reason why one attempt gave no result.
pub(super) enum Failure {
    /// Calls in flight hold the budget that this request needs.
    BudgetHeld(ReservationRequest),
    /// The budget is too small for the call, which was not sent.
    BudgetRefused(RunError),
    /// The root run's budget or the key's ran out during the call.
    BudgetExhausted(RunError),
    /// The budget truncated the reply, but the run can wait for a top-up and repeat the call.
    Truncated,
    Node(ModelError),
}

impl Models {
    /// Makes `call` on the nodes that match `selector`, until it succeeds or `policy` gives up.
    pub(super) async fn dispatch<C: ModelCall>(
        &self,
        run: &Run,
        call: &mut C,
        selector: NodeSelector,
        priority: Priority,
        policy: RetryPolicy,
    ) -> Result<C::Output, RunError> {
        let mut attempts = Attempts::new(selector, policy);
        // Budget that was waited for is priced for one node, so the next slot must be on that
        // node.
        let mut reserved: Option<(ReservationRequest, Reservation)> = None;
        // If another node serves a request that these refused, the fault was theirs.
        let mut suspects: Vec<Suspect> = Vec::new();
        loop {
            let mut selector = attempts.selector.clone();
            selector.only =
                reserved.as_ref().map(|(request, _)| request.node.clone()).or(selector.only);
            let pool = match call.pool(self, &selector) {
                Ok(pool) => pool,
                Err(_) if reserved.take().is_some() => continue,
                Err(error) if policy.halts_run && attempts.found_no_node(&error) => {
                    return run.halt_and_wait(attempts.into_error(error)).await;
                }
                Err(error) => return Err(attempts.into_error(error)),
            };
            let Some(mut node_slot) = self.acquire(pool, priority, run, selector).await else {
                continue;
            };
            let node = node_slot.node.name().clone();
            if let Some(ready_at) =
                attempts.wait_until(&node, node_slot.cooldown_until, Instant::now())
            {
                drop((node_slot, reserved.take()));
                sleep_until(ready_at).await;
                continue;
            }
            match attempt(run, call, &node_slot, reserved.take()).await {
                Ok(output) => {
                    node_slot.health.healthy = Some(true);
                    suspects.into_iter().for_each(Suspect::blame);
                    return Ok(output);
                }
                Err(Failure::BudgetHeld(request)) => {
                    drop(node_slot);
                    reserved = Some((request.clone(), run.reserve(request).await?));
                }
                Err(Failure::BudgetRefused(error)) if policy.fails_over_on_budget => {
                    attempts.exclude(&node, error);
                }
                Err(Failure::BudgetExhausted(error)) if policy.halts_run => {
                    drop(node_slot);
                    return run.halt_and_wait(error).await;
                }
                Err(Failure::BudgetRefused(error) | Failure::BudgetExhausted(error)) => {
                    return Err(error);
                }
                Err(Failure::Truncated) => {}
                Err(Failure::Node(error)) if call.adapt(&node_slot.node, &error.kind) => {}
                Err(Failure::Node(error)) => {
                    let is_rejected = attempts.blames_request(&error);
                    node_slot.health = attempts.record_failure(&node, &error, Instant::now());
                    call.report_failure(&node, &error);
                    if is_rejected || !call.can_retry() {
                        return Err(to_run_error(&node, &error));
                    }
                    if matches!(error.kind, ModelErrorKind::Unclear { .. }) {
                        suspects.push(node_slot.suspect());
                    }
                }
            }
        }
    }
}

/// Sends the call to the slot's node, if its budget is `reserved` or can be had without waiting.
async fn attempt<C: ModelCall>(
    run: &Run,
    call: &mut C,
    node_slot: &NodeSlot,
    reserved: Option<(ReservationRequest, Reservation)>,
) -> Result<C::Output, Failure> {
    let request = call.reservation_request(node_slot).await.map_err(Failure::Node)?;
    // A reload may have changed the price while the reservation was waited for.
    let reservation = match reserved.filter(|(earlier, _)| earlier.price == request.price) {
        Some((_, reservation)) => Some(reservation),
        None => run.try_reserve(request.clone()).await.map_err(Failure::BudgetRefused)?,
    };
    match reservation {
        Some(reservation) => call.send(&node_slot.node, request, reservation).await,
        None => Err(Failure::BudgetHeld(request)),
    }
}

/// Awaits `call` for at most the time that its reservation `allowed`. The future is passed pinned,
/// because it is large and would otherwise be stored twice.
pub(super) async fn within_time_limit<T>(
    allowed: Option<Duration>,
    call: Pin<&mut impl Future<Output = T>>,
) -> Result<T, Failure> {
    let Some(allowed) = allowed else {
        return Ok(call.await);
    };
    timeout(allowed, call).await.map_err(|_| {
        let message = format!("the call used the {allowed:?} that the key's daily_time allowed it");
        Failure::BudgetExhausted(RunError::new(ErrorCode::BudgetExceeded, message))
    })
}
