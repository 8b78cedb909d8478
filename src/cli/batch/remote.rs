//! The requests that submit a batch, follow it until it ends or pauses, and read its results.

use std::time::Duration;

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ExponentialBuilder};
use ghostswarm_protocol::{Budget, ConfigError, RunId, RunView, Status};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{checkpoint::Submission, output::RowResult, progress::Progress};
use crate::cli::{
    connection::{Connection, send_with_retries},
    follow,
    signals::Signals,
};

const BATCHES: &str = "/api/swarm/batches";
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long Ctrl-C waits for calls in flight, which would otherwise be paid for again.
const GRACE: Duration = Duration::from_secs(5);

/// Starts the batch, or finds the one that was started with the same idempotency key.
pub async fn send(
    connection: &Connection,
    body: &Value,
    submission: &Submission,
) -> Result<RunView> {
    let mut body = body.clone();
    body["budget"] = json!(submission.budget);
    let body = bytes::Bytes::from(body.to_string());
    let request = || {
        let request = connection.request(Method::POST, BATCHES).body(body.clone());
        request.header("Idempotency-Key", &submission.idempotency_key)
    };
    match send_with_retries(connection, request).await {
        Ok(response) => response.json().await.context("the server is not ghostswarm"),
        Err(error) if error.to_string().contains("`server.max_body`") => {
            Err(ConfigError(format!(
                "the rows make a request of {} bytes, and {error}; raise that in the server's config, or split the file",
                body.len()
            ))
            .into())
        }
        Err(error) => Err(error),
    }
}

/// Finds a batch that was sent before. Returns `None` if the server has deleted it since.
pub async fn find(
    connection: &Connection,
    body: &Value,
    submission: &Submission,
) -> Result<Option<RunView>> {
    if let Some(id) = &submission.run {
        let request = connection.request(Method::GET, &format!("{BATCHES}/{id}"));
        if connection.execute(request).await?.status() == reqwest::StatusCode::NOT_FOUND {
            eprintln!("Batch {id} is no longer kept, so this starts over.");
            return Ok(None);
        }
    }
    send(connection, body, submission).await.map(Some)
}

/// Returns `GRACE` after a signal to stop.
pub async fn signal_then_grace_period(mut signals: Signals) {
    signals.stop().await;
    sleep(GRACE).await;
}

pub struct RemoteBatch<'a> {
    pub connection: &'a Connection,
    pub id: RunId,
}

impl RemoteBatch<'_> {
    /// Resumes the rows that have failed or are still to do, even if the batch has ended. If
    /// `budget` is absent or sets no limit, the batch keeps its budget.
    pub async fn resume(&self, budget: Option<Budget>) -> Result<RunView> {
        self.post("resume", &json!({"budget": budget, "retry_failed": true})).await
    }

    /// Returns the batch once it has ended or is paused. A signal pauses it.
    pub async fn watch(&self, mut run: RunView, signals: &mut Signals) -> Result<RunView> {
        let mut progress = Progress::new(&run);
        let poll = async {
            let mut delays = ExponentialBuilder::new()
                .with_min_delay(MIN_POLL_INTERVAL)
                .with_max_delay(MAX_POLL_INTERVAL)
                .without_max_times()
                .build();
            while run.ended_at.is_none() && run.error.is_none() {
                // An approval prompt may be on the terminal, and the bar would draw over it.
                if run.status != Status::Waiting {
                    progress.show(&run);
                }
                sleep(delays.next().unwrap_or(MAX_POLL_INTERVAL)).await;
                run = self.get().await?;
            }
            Ok(run)
        };
        tokio::select! {
            result = poll => return result,
            // This branch answers approvals. If its event stream breaks, the next poll reports why.
            Ok(ended) = follow::until_ended(self.connection, &self.id, false) => return Ok(ended),
            () = signals.stop() => drop(progress),
        }
        eprintln!("Pausing once the calls in flight have ended. Ctrl-C again does not wait.");
        let nothing = json!({});
        tokio::select! {
            paused = self.post("pause", &nothing) => paused,
            () = signals.stop() => self.get().await,
            () = sleep(GRACE) => self.get().await,
        }
    }

    /// Returns the results of the rows that have ended, in order.
    pub async fn outcomes(&self) -> Result<Vec<RowResult>> {
        let path = format!("{BATCHES}/{}/results", self.id);
        let request = || self.connection.request(Method::GET, &path);
        let mut response = send_with_retries(self.connection, request).await?;
        let (mut outcomes, mut unread) = (Vec::new(), Vec::new());
        while let Some(chunk) = response.chunk().await.context("the results broke off")? {
            unread.extend_from_slice(&chunk);
            let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            for outcome in serde_json::Deserializer::from_slice(&unread[..whole]).into_iter() {
                outcomes.push(outcome?);
            }
            unread.drain(..whole);
        }
        Ok(outcomes)
    }

    pub async fn cancel(&self) -> Result<()> {
        let path = format!("/api/runs/{}/cancel", self.id);
        send_with_retries(self.connection, || self.connection.request(Method::POST, &path))
            .await
            .map(drop)
    }

    async fn get(&self) -> Result<RunView> {
        let path = format!("{BATCHES}/{}", self.id);
        let request = || self.connection.request(Method::GET, &path);
        Ok(send_with_retries(self.connection, request).await?.json().await?)
    }

    async fn post(&self, action: &str, body: &Value) -> Result<RunView> {
        let path = format!("{BATCHES}/{}/{action}", self.id);
        let request = || self.connection.request(Method::POST, &path).json(body);
        Ok(send_with_retries(self.connection, request).await?.json().await?)
    }
}
