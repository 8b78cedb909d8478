//! The server's background task that deletes runs older than `server.keep_runs`.

use std::time::Duration;

use actix_web::web::Data;
use chrono::Utc;
use ghostswarm_protocol::lock;
use ghostswarm_server::state::State;
use tokio::time::{Instant, sleep};

use crate::data_dir::DataDir;

/// How soon a change of `keep_runs` is noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A pass reads every old run, so passes are rare: they are a hundredth of `keep_runs` apart, but
/// no more than this.
const MAX_PASS_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// Deletes old runs for as long as the server lives. No run counts as older than
/// `DataDir::pruned_since`. So after an upgrade, a restore or a start without the config, nothing
/// is deleted for one `keep_runs`, which leaves time to correct a wrong setting.
pub async fn enforce(state: Data<State>, data_dir: DataDir) {
    let mut last_pass: Option<Instant> = None;
    // The `keep_runs` that was last recorded in the data folder, and the time from which it counts.
    let mut recorded = None;
    loop {
        let keep = state.current().settings.keep_runs;
        if recorded.is_none_or(|(recorded_keep, _)| recorded_keep != keep) {
            // If the write fails, as on a full disk, the next iteration tries again.
            recorded = data_dir.pruned_since(keep).ok().map(|since| (keep, since));
            *lock(&state.pruned_since) = recorded.map(|(_, since)| since);
        }
        sleep(POLL_INTERVAL).await;
        let Some((Some(keep), since)) = recorded else { continue };
        let (before, interval) = (Utc::now() - keep, MAX_PASS_INTERVAL.min(keep / 100));
        if before < since || last_pass.is_some_and(|last| last.elapsed() < interval) {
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
