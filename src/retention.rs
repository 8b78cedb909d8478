//! When a server deletes the runs that are older than `server.keep_runs`.

use std::time::Duration;

use actix_web::web::Data;
use chrono::{DateTime, Utc};
use tokio::time::{Instant, sleep};

use crate::http::State;

/// How soon a new `keep_runs` is noticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A pass reads every conversation, so a run outlives its time by a hundredth, or by this.
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

/// No run counts as older than `since`. So a folder that has just been upgraded or restored is
/// whole for as long as `keep_runs`, and its operator has time to choose that.
pub async fn enforce(state: Data<State>, since: DateTime<Utc>) {
    let mut last_pass: Option<Instant> = None;
    loop {
        sleep(LOOK_EVERY).await;
        let Some(keep) = state.current().config.server.keep_runs.0 else { continue };
        let (before, pause) = (Utc::now() - keep, LONGEST_PAUSE.min(keep / 100));
        if before < since || last_pass.is_some_and(|last| last.elapsed() < pause) {
            continue;
        }
        match state.runtime.prune(before).await {
            Ok(0) => {}
            Ok(runs) => tracing::info!(runs, "deleted the runs that were older than keep_runs"),
            Err(error) => tracing::warn!("old runs could not be deleted: {error}"),
        }
        last_pass = Some(Instant::now());
    }
}
