//! What the `Runs` actor keeps for one live run, and how that run's end is committed.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    ApprovalDecision, Delta, Output, RunError, RunId, Status, TraceParent, lock,
    observe::{EndedRun, Observation, observe},
};
use ghostswarm_store::{Store, approvals, journal::SavedRun, runs};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::DropGuard;

use super::{
    command::{EndSender, Reply},
    handle::Run,
    state::{Ended, Replay},
};

/// What the starter of a run, which is a client or a parent run, asks of it.
#[derive(Default)]
pub(super) struct ClientOptions {
    pub delta_sink: Option<mpsc::Sender<Delta>>,
    pub report_to: Option<EndSender>,
    pub trace: Option<TraceParent>,
    /// Whether to store only the run's status and usage, and none of its text.
    pub unstored: bool,
}

pub(super) struct LiveRun {
    pub run: Run,
    /// Notified at each event, and closed when the run is no longer live.
    pub changed: watch::Sender<()>,
    /// The children that an earlier execution left unfinished, until the replay spawns them again.
    pub saved_children: HashMap<RunId, SavedRun>,
    /// The approvals that the run waits for, by id.
    pub open_approvals: HashMap<String, Reply<ApprovalDecision>>,
    /// Whether a side effect has begun and has no result yet. A run performs one at a time.
    pub side_effect_in_flight: bool,
    pub attempt: u32,
    pub has_begun: bool,
    /// The number of the run's latest event.
    pub last_seq: u64,
    /// The position of the child that ended last, in the order in which the children ended.
    pub last_child_position: u32,
    /// The children that are live.
    pub children: HashSet<RunId>,
    /// Why the run is being stopped, if it is.
    pub stop_reason: Option<RunError>,
    /// The run's result, which waits here while its children are still stopping.
    pub result: Option<Result<Output, RunError>>,
    /// Signals, when dropped, that the run is no longer live.
    unloaded: DropGuard,
    created_at: DateTime<Utc>,
    report_to: Option<EndSender>,
}

impl LiveRun {
    pub fn new(run: Run, created_at: DateTime<Utc>, report_to: Option<EndSender>) -> Self {
        Self {
            changed: watch::Sender::new(()),
            saved_children: HashMap::new(),
            open_approvals: HashMap::new(),
            side_effect_in_flight: false,
            attempt: 1,
            has_begun: false,
            last_seq: 0,
            last_child_position: 0,
            children: HashSet::new(),
            stop_reason: None,
            result: None,
            unloaded: run.state.unloaded.clone().drop_guard(),
            created_at,
            report_to,
            run,
        }
    }

    /// Prepares the replay of what an earlier execution recorded.
    pub fn restore(&mut self, saved: SavedRun) {
        (self.attempt, self.last_seq) = (saved.attempt + 1, saved.last_seq);
        let mut replay =
            Replay { steps: saved.steps, event_paths: saved.event_paths, children: HashMap::new() };
        for (id, child) in saved.children {
            if child.run.ended_at.is_none() {
                self.saved_children.insert(id, child);
                continue;
            }
            self.last_child_position = self.last_child_position.max(child.end_order);
            let missing = || RunError::cannot_resume("a child's result is missing");
            let ended = Ended {
                id: id.clone(),
                usage: child.run.usage,
                result: child.run.error.map_or_else(|| child.run.output.ok_or_else(missing), Err),
            };
            replay.children.insert(id, (child.end_order, ended));
        }
        *lock(&self.run.state.replay) = replay;
    }

    /// Stores the run's end, and reports it only once it is on disk. `position` is the run's
    /// position among its siblings, in the order in which they ended.
    pub fn commit_end(self, store: &Store, position: u32, mut ended: Ended) {
        let (id, time, is_stored) = (ended.id.clone(), Utc::now(), self.run.is_stored());
        let output =
            ended.result.as_ref().ok().filter(|_| is_stored).map(ghostswarm_protocol::to_json);
        let error = ended.result.as_ref().err().map(|error| match is_stored {
            true => error.clone(),
            false => {
                RunError::new(error.code, "its message is not stored, since it may quote the chat")
            }
        });
        self.log_end(&ended);
        // Children that an earlier execution left unfinished, and that the replay never spawned
        // again, are not live. Nothing else would end them, so they are cancelled in the store.
        let has_orphans = !self.saved_children.is_empty();
        let has_open_approvals = !self.open_approvals.is_empty();
        let on_abort = self.run.policy().on_abort.filter(|_| error.is_some());
        // Cancelling this token does not cancel the run: it signals that the end is on disk.
        let end_stored = self.run.state.ended.clone();
        let Self { run, report_to, changed, unloaded, .. } = self;
        store.commit(
            run.id(),
            move |db| {
                if let Some(on_abort) = on_abort {
                    runs::end_unfinished_tree(db, &id, time, &RunError::cancelled())?;
                    on_abort(db, &id)?;
                }
                runs::end(db, &id, position, time, output.as_deref(), error.as_ref())?;
                if has_open_approvals {
                    approvals::withdraw(db, &id)?;
                }
                if has_orphans {
                    runs::end_unfinished_tree(db, &id, time, &RunError::cancelled())
                } else {
                    Ok(())
                }
            },
            move |stored| {
                match stored {
                    Ok(()) => end_stored.cancel(),
                    Err(error) => ended.result = Err(error.into()),
                }
                drop((changed, unloaded));
                if let Some(report_to) = report_to {
                    let _ = report_to.send(Box::new(ended));
                }
            },
        );
    }

    /// Sends the run's end to telemetry and the log. An error's message may quote a prompt, so only
    /// its code is included.
    fn log_end(&self, &Ended { ref id, usage, ref result }: &Ended) {
        let (kind, created_at, attempt) = (self.run.kind(), self.created_at, self.attempt);
        let (status, trace) = (Status::after(result.as_ref().err()), self.run.trace());
        let error = result.as_ref().err().map(|error| error.code);
        let ended = EndedRun { id, trace, kind, created_at, attempt, status, error, usage };
        observe(Observation::RunEnded(ended));
        let (kind, status): (&str, &str) = (kind.as_str(), status.as_str());
        let (error, tokens) = (error.map(tracing::field::debug), usage.total_tokens);
        if id.is_root() {
            tracing::info!(run = %id, kind, status, error, tokens, "run ended");
        } else {
            tracing::debug!(run = %id, kind, status, error, tokens, "run ended");
        }
    }
}
