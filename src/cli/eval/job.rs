//! One job on the server: sending it, seeing it to its end, and what that end counts as.

use anyhow::Result;
use ghostswarm_protocol::{
    Budget, Consent, ErrorCode, Event, Output, Owner, RunError, RunId, RunView, StopReason, Usage,
    excerpt,
};
use reqwest::Method;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    journal::{End, Outcome, Start},
    score,
};
use crate::cli::connection::{Connection, Events, patiently};

const LONGEST_ANSWER: usize = 20_000;
/// What a call reserves beyond the job's own text: our instructions, tools and the chat template.
const PROMPT_OVERHEAD: u64 = 2000;

/// Sends the job, or finds the run that it started before. `stop` cancels that run.
pub async fn run(
    connection: &Connection,
    body: Value,
    start: &Start,
    stop: &CancellationToken,
) -> Result<End> {
    let post = |path: &str| connection.request(Method::POST, path);
    let submit =
        || post("/api/swarm/jobs").header("Idempotency-Key", &start.idempotency_key).json(&body);
    let mut run: RunView = patiently(connection, submit).await?.json().await?;
    let mut paused_by = None;
    if run.ended_at.is_none() {
        run = match stop.run_until_cancelled(follow(connection, &run.id)).await.transpose()? {
            Some(Ok(ended)) => ended,
            // Nobody tops up an evaluation's job. It is sent again with a new share instead.
            unfinished => {
                paused_by = unfinished.and_then(Result::err);
                let path = format!("/api/runs/{}/cancel", run.id);
                patiently(connection, || post(&path)).await?.json().await?
            }
        };
    }
    if let Some(why) = paused_by.filter(|_| run.error.is_some()) {
        run.error = Some(RunError {
            message: "the job's budget is held for a call that was cut off".into(),
            ..why
        });
    }
    Ok(End {
        outcome: outcome(&run, start.share, body.to_string().len() as u64),
        seconds: run.ended_at.map_or(0.0, |ended| (ended - run.created_at).as_seconds_f64()),
        usage: run.usage,
        owner: Some(Owner::new(&run.key, run.user.as_deref())),
        run: Some(run.id),
    })
}

/// Gives the run once it has ended, or why it waits for a top-up.
async fn follow(connection: &Connection, id: &RunId) -> Result<Result<RunView, RunError>> {
    let path = format!("/api/runs/{id}/events");
    let mut events =
        Events::of(patiently(connection, || connection.request(Method::GET, &path)).await?);
    loop {
        match serde_json::from_value(events.next().await?.unwrap_or_default()) {
            Ok(Event::Finished { run }) => return Ok(Ok(*run)),
            Ok(Event::Paused { error }) => return Ok(Err(error)),
            Ok(Event::ApprovalNeeded { approval }) => {
                let path = format!("/api/approvals/{}", approval.id);
                let note = Some("nobody approves calls during an evaluation".into());
                let refusal = Consent { approve: false, note };
                // It may have been answered already.
                let answer = || connection.request(Method::POST, &path).json(&refusal);
                let _ = patiently(connection, answer).await;
            }
            _ => {}
        }
    }
}

/// A strategy answers for the model's failings and for its own job's budget, but not for a node
/// that is down or for the evaluation's budget.
fn outcome(run: &RunView, share: Budget, job_bytes: u64) -> Outcome {
    let prompt = job_bytes + PROMPT_OVERHEAD;
    // A later prompt may quote all the replies so far, reserved at a token for each byte.
    let starved = || is_nearly_spent(share, run.usage, prompt + 5 * run.usage.completion_tokens);
    match (&run.output, &run.error) {
        (Some(Output::Swarm(swarm)), _) if swarm.stop_reason == StopReason::Budget && starved() => {
            Outcome::Starved(None)
        }
        (Some(Output::Swarm(swarm)), _) => Outcome::Answer(
            score::short(&swarm.answer).map(|answer| excerpt(&answer, LONGEST_ANSWER)),
        ),
        (_, Some(error)) => match error.code {
            ErrorCode::BudgetExceeded if starved() => Outcome::Starved(Some(error.to_string())),
            // The share may have lowered the limit on the reply.
            ErrorCode::NoAnswer if is_nearly_spent(share, run.usage, prompt) => {
                Outcome::Starved(None)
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
