//! Submits one job, follows it to its end, and classifies that end.

use anyhow::Result;
use ghostswarm_protocol::{
    ApprovalDecision, Budget, ErrorCode, Event, Output, Owner, RunError, RunId, RunView,
    StopReason, Usage, excerpt,
};
use reqwest::Method;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    journal::{JobEnd, JobStart, Outcome},
    score,
};
use crate::cli::connection::{Connection, Events, send_with_retries};

const MAX_ANSWER_CHARS: usize = 20_000;
/// What a call reserves beyond the job's own text: our instructions, tools and the chat template.
const PROMPT_OVERHEAD: u64 = 2000;

/// Sends the job, or finds the run that it started before. `stop` cancels that run.
pub async fn run(
    connection: &Connection,
    body: Value,
    start: &JobStart,
    stop: &CancellationToken,
) -> Result<JobEnd> {
    let post = |path: &str| connection.request(Method::POST, path);
    let submit =
        || post("/api/swarm/jobs").header("Idempotency-Key", &start.idempotency_key).json(&body);
    let mut run: RunView = send_with_retries(connection, submit).await?.json().await?;
    let mut paused_by = None;
    if run.ended_at.is_none() {
        run = match stop.run_until_cancelled(follow(connection, &run.id)).await.transpose()? {
            Some(Ok(ended)) => ended,
            // Nobody raises the budget of a paused evaluation job, so cancel it. Its trial is sent
            // again with a new share.
            unfinished => {
                paused_by = unfinished.and_then(Result::err);
                let path = format!("/api/runs/{}/cancel", run.id);
                send_with_retries(connection, || post(&path)).await?.json().await?
            }
        };
    }
    if let Some(why) = paused_by.filter(|_| run.error.is_some()) {
        run.error = Some(RunError {
            message: "the job's budget is held for a call that was cut off".into(),
            ..why
        });
    }
    Ok(JobEnd {
        outcome: outcome(&run, start.share, body.to_string().len() as u64),
        seconds: run.ended_at.map_or(0.0, |ended| (ended - run.created_at).as_seconds_f64()),
        usage: run.usage,
        owner: Some(Owner::new(&run.key, run.user.as_deref())),
        run: Some(run.id),
    })
}

/// Returns the run once it has ended, or the reason why it is paused for lack of budget.
async fn follow(connection: &Connection, id: &RunId) -> Result<Result<RunView, RunError>> {
    let path = format!("/api/runs/{id}/events");
    let mut events =
        Events::of(send_with_retries(connection, || connection.request(Method::GET, &path)).await?);
    loop {
        match serde_json::from_value(events.next().await?.unwrap_or_default()) {
            Ok(Event::Finished { run }) => return Ok(Ok(*run)),
            Ok(Event::Paused { error }) => return Ok(Err(error)),
            Ok(Event::ApprovalNeeded { approval }) => {
                let path = format!("/api/approvals/{}", approval.id);
                let note = Some("nobody approves calls during an evaluation".into());
                let refusal = ApprovalDecision { approve: false, note };
                // The approval may have been answered already, so an error is ignored.
                let answer = || connection.request(Method::POST, &path).json(&refusal);
                let _ = send_with_retries(connection, answer).await;
            }
            _ => {}
        }
    }
}

/// Classifies a finished run. The model's failures and the job's own budget count against the
/// strategy. A node that is down and the evaluation's budget do not.
fn outcome(run: &RunView, share: Budget, job_bytes: u64) -> Outcome {
    let prompt = job_bytes + PROMPT_OVERHEAD;
    // A later prompt may quote all the replies so far, reserved at a token for each byte.
    let is_out_of_budget =
        || is_nearly_spent(share, run.usage, prompt + 5 * run.usage.completion_tokens);
    match (&run.output, &run.error) {
        (Some(Output::Swarm(swarm)), _)
            if swarm.stop_reason == StopReason::Budget && is_out_of_budget() =>
        {
            Outcome::OutOfBudget(None)
        }
        (Some(Output::Swarm(swarm)), _) => Outcome::Answer(
            score::short(&swarm.answer).map(|answer| excerpt(&answer, MAX_ANSWER_CHARS)),
        ),
        (_, Some(error)) => match error.code {
            ErrorCode::BudgetExceeded if is_out_of_budget() => {
                Outcome::OutOfBudget(Some(error.to_string()))
            }
            // The share may have lowered the limit on the reply.
            ErrorCode::NoAnswer if is_nearly_spent(share, run.usage, prompt) => {
                Outcome::OutOfBudget(None)
            }
            ErrorCode::NoAnswer | ErrorCode::MaxSteps | ErrorCode::Stuck => Outcome::Answer(None),
            ErrorCode::Cancelled | ErrorCode::Interrupted | ErrorCode::CannotResume => {
                Outcome::Interrupted
            }
            _ => Outcome::Failed(error.to_string()),
        },
        _ => Outcome::Failed("the job ended with no result".into()),
    }
}

/// Whether `more` tokens, at the price paid so far, would pass the share.
fn is_nearly_spent(share: Budget, used: Usage, more: u64) -> bool {
    let so_far = u128::from(used.counted_tokens());
    let tokens = so_far + u128::from(more);
    share.tokens.is_some_and(|limit| tokens >= limit.into())
        || share.usd.is_some_and(|limit| {
            u128::from(used.counted_usd().0) * tokens >= u128::from(limit.0) * so_far
        })
}
