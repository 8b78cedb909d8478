//! The batch on the server: sending it, seeing it to its end or a pause, and reading its results.

use std::time::Duration;

use anyhow::{Context, Result};
use ghostswarm_protocol::{Budget, ConfigError, RunId, RunView, Status};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{bookmark::Sent, output::Outcome, progress::Progress};
use crate::cli::{
    connection::{Connection, patiently},
    follow,
    watch::Signals,
};

const BATCHES: &str = "/api/swarm/batches";
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// How long Ctrl-C waits for calls in flight, which would otherwise be paid for again.
const GRACE: Duration = Duration::from_secs(5);

/// Starts the batch, or finds the one that was started so before.
pub async fn send(connection: &Connection, body: &Value, sent: &Sent) -> Result<RunView> {
    let mut body = body.clone();
    body["budget"] = json!(sent.budget);
    let body = bytes::Bytes::from(body.to_string());
    let request = || {
        let request = connection.request(Method::POST, BATCHES).body(body.clone());
        request.header("Idempotency-Key", &sent.idempotency_key)
    };
    match patiently(connection, request).await {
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

/// The same for a batch that was sent before. `None` if the server has deleted it since.
pub async fn find(connection: &Connection, body: &Value, sent: &Sent) -> Result<Option<RunView>> {
    if let Some(id) = &sent.run {
        let request = connection.request(Method::GET, &format!("{BATCHES}/{id}"));
        if connection.exchange(request).await?.status() == reqwest::StatusCode::NOT_FOUND {
            eprintln!("Batch {id} is no longer kept, so this starts over.");
            return Ok(None);
        }
    }
    send(connection, body, sent).await.map(Some)
}

/// Returns some time after a signal.
pub async fn out_of_patience(mut signals: Signals) {
    signals.stop().await;
    sleep(GRACE).await;
}

pub struct Remote<'a> {
    pub connection: &'a Connection,
    pub id: RunId,
}

impl Remote<'_> {
    /// Goes on with the rows that have failed or are still to do, even if the batch has ended.
    /// Without a budget, or with one that names nothing, it keeps the one that it has.
    pub async fn resume(&self, budget: Option<Budget>) -> Result<RunView> {
        self.post("resume", &json!({"budget": budget, "retry_failed": true})).await
    }

    /// Gives the batch once it has ended or is paused, which a signal asks for.
    pub async fn watch(&self, mut run: RunView, signals: &mut Signals) -> Result<RunView> {
        let mut progress = Progress::new(&run);
        let poll = async {
            let mut pause = FIRST_POLL;
            while run.ended_at.is_none() && run.error.is_none() {
                // A question may be on the terminal, which the bar would draw over.
                if run.status != Status::Waiting {
                    progress.show(&run);
                }
                sleep(pause).await;
                (run, pause) = (self.get().await?, SLOWEST_POLL.min(pause * 2));
            }
            Ok(run)
        };
        tokio::select! {
            settled = poll => return settled,
            // It answers approvals. If its stream breaks, the next poll tells why.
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

    /// Those of the rows that have ended, in order.
    pub async fn outcomes(&self) -> Result<Vec<Outcome>> {
        let path = format!("{BATCHES}/{}/results", self.id);
        let request = || self.connection.request(Method::GET, &path);
        let mut response = patiently(self.connection, request).await?;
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
        patiently(self.connection, || self.connection.request(Method::POST, &path)).await.map(drop)
    }

    async fn get(&self) -> Result<RunView> {
        let path = format!("{BATCHES}/{}", self.id);
        let request = || self.connection.request(Method::GET, &path);
        Ok(patiently(self.connection, request).await?.json().await?)
    }

    async fn post(&self, action: &str, body: &Value) -> Result<RunView> {
        let path = format!("{BATCHES}/{}/{action}", self.id);
        let request = || self.connection.request(Method::POST, &path).json(body);
        Ok(patiently(self.connection, request).await?.json().await?)
    }
}
