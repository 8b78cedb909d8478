//! The requests that submit an evaluation, and follow it until it ends or pauses.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ghostswarm_agents::eval::Report;
use ghostswarm_protocol::{ApprovalDecision, Event, RunId, RunView};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::time::sleep;

use super::progress::Progress;
use crate::cli::{
    connection::{Connection, Events, send_with_retries},
    signals::Signals,
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The results of a large evaluation take long to read, so the next poll waits this many times as
/// long as the last one took.
const POLL_COST_FACTOR: u32 = 10;
/// How long Ctrl-C waits for calls in flight, which would otherwise be paid for again.
const GRACE: Duration = Duration::from_secs(5);

/// Returns the evaluation once it has ended or is paused. A signal pauses it.
pub async fn evaluate(connection: &Connection, request: &Value) -> Result<(RunView, Report)> {
    let (mut signals, mut early_signals) = (Signals::listen()?, Signals::listen()?);
    let submit = || connection.request(Method::POST, "/api/evals").json(request);
    // If the evaluation starts within the grace period, `signals` has the same signal below.
    let (mut run, report) = tokio::select! {
        started = fetch(connection, submit) => started?,
        () = async { early_signals.stop().await; sleep(GRACE).await } => bail!("cancelled"),
    };
    let (id, mut progress) = (run.id.clone(), Progress::begin(&report));
    let get = || connection.request(Method::GET, &format!("/api/evals/{id}"));
    let poll = async {
        let (mut report, mut interval, mut took) = (report, MIN_POLL_INTERVAL, Duration::ZERO);
        progress.show(&report);
        while run.ended_at.is_none() && run.error.is_none() {
            sleep(interval.max(took * POLL_COST_FACTOR)).await;
            let began = Instant::now();
            (run, report) = fetch(connection, get).await?;
            (interval, took) = (interval.mul_f64(1.2).min(MAX_POLL_INTERVAL), began.elapsed());
            progress.show(&report);
        }
        anyhow::Ok((run, report))
    };
    let approvals = async {
        // If the stream of events breaks, the next poll reports why.
        let _ = refuse_approvals(connection, &id).await;
        std::future::pending::<()>().await
    };
    tokio::select! {
        ended = poll => {
            let lost = || format!("lost sight of evaluation {id}, which the same command finds again");
            return ended.with_context(lost);
        }
        () = approvals => {}
        () = signals.stop() => {}
    }
    eprintln!("Pausing once the calls in flight have ended. Ctrl-C again does not wait.");
    let pause = || connection.request(Method::POST, &format!("/api/swarm/batches/{id}/pause"));
    tokio::select! {
        paused = send_with_retries(connection, pause) => drop(paused?),
        () = signals.stop() => {}
        () = sleep(GRACE) => {}
    }
    fetch(connection, get).await
}

async fn fetch(
    connection: &Connection,
    request: impl Fn() -> RequestBuilder,
) -> Result<(RunView, Report)> {
    let body = send_with_retries(connection, request).await?.bytes().await?;
    Ok((serde_json::from_slice(&body)?, serde_json::from_slice(&body)?))
}

async fn refuse_approvals(connection: &Connection, id: &RunId) -> Result<()> {
    let follow = || connection.request(Method::GET, &format!("/api/runs/{id}/events"));
    let mut events = Events::of(send_with_retries(connection, follow).await?);
    while let Some(event) = events.next().await? {
        if let Ok(Event::ApprovalNeeded { approval }) = serde_json::from_value(event) {
            let path = format!("/api/approvals/{}", approval.id);
            let note = Some("nobody approves calls during an evaluation".into());
            let refusal = ApprovalDecision { approve: false, note };
            // The approval may have been answered already, so an error is ignored.
            let answer = || connection.request(Method::POST, &path).json(&refusal);
            let _ = send_with_retries(connection, answer).await;
        }
    }
    Ok(())
}
