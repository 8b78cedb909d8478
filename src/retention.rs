//! When a server deletes the runs that are older than `server.keep_runs`.

use std::time::Duration;

use actix_web::web::Data;
use chrono::Utc;
use ghostswarm_protocol::lock;
use ghostswarm_server::state::State;
use tokio::time::{Instant, sleep};

use crate::home::Home;

/// How soon a new `keep_runs` is noticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A pass reads every old run, so a run outlives its time by a hundredth, or by this.
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

/// No run counts as older than `Home::pruned_since`. So after an upgrade, a restore or a start
/// without the config, the folder is whole for as long as `keep_runs`, and there is time to mend that.
pub async fn enforce(state: Data<State>, home: Home) {
    let mut last_pass: Option<Instant> = None;
    // The last `keep_runs` that the folder was told, and what it answered.
    let mut noted = None;
    loop {
        let keep = state.current().settings.keep_runs;
        if noted.is_none_or(|(told, _)| told != keep) {
            // On a full disk it is tried again.
            noted = home.pruned_since(keep).ok().map(|since| (keep, since));
            *lock(&state.pruned_since) = noted.map(|(_, since)| since);
        }
        sleep(LOOK_EVERY).await;
        let Some((Some(keep), since)) = noted else { continue };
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
