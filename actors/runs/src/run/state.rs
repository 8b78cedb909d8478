//! The state of one live run, which its code and the `Runs` actor share across threads.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Budget, Delta, Kind, Output, Owner, RunError, RunId, TraceParent, Usage,
};
use tokio::{
    sync::{Notify, broadcast, mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{notes::Notes, policy::RunPolicy, taint_state::Taint};

/// How a run ended. It is sent once the end is on disk.
#[derive(Clone, Debug)]
pub struct Ended {
    pub id: RunId,
    pub usage: Usage,
    pub result: Result<Output, RunError>,
}

/// The moment at which a time budget runs out.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub at: Instant,
    /// The whole time budget, for the error message.
    pub allowed: Duration,
}

impl Deadline {
    /// Returns the deadline of a time budget that began at `since`, if `budget` limits time.
    pub fn of(budget: Budget, since: DateTime<Utc>) -> Option<Self> {
        let allowed = Duration::try_from_secs_f64(budget.seconds?).ok()?;
        let used = (Utc::now() - since).to_std().unwrap_or_default();
        Some(Self { at: Instant::now().checked_add(allowed.saturating_sub(used))?, allowed })
    }
}

/// What an earlier execution of the run recorded, and the replay has not used yet.
#[derive(Default)]
pub(super) struct Replay {
    /// The result of each step, by path. `None` marks a side effect that began and has no result.
    pub steps: HashMap<String, Option<String>>,
    pub event_paths: HashSet<String>,
    /// The children that have ended, each with its position in the order in which they ended.
    pub children: HashMap<RunId, (u32, Ended)>,
}

/// The reason why no call may start, if there is one. A batch shares it with all its descendants.
pub(super) type Halt = Arc<watch::Sender<Option<RunError>>>;

pub(super) struct RunState {
    pub id: RunId,
    pub kind: Kind,
    pub policy: RunPolicy,
    pub owner: Owner,
    pub resumable: bool,
    /// Whether an earlier process began this run or one of its ancestors.
    pub resumed: bool,
    /// Identifies the last time that this run started over, or else the nearest ancestor that did.
    pub start_over_id: Option<String>,
    /// Whether any text of the run is stored. A root run shares the flag with its descendants.
    pub stored: Arc<AtomicBool>,
    pub needs_price: bool,
    /// The trace context of the request that started the root run.
    pub trace: Option<TraceParent>,
    pub deadline: Option<Deadline>,
    pub cancel: CancellationToken,
    pub halt_reason: Option<Halt>,
    /// Set by whoever becomes responsible for ending the run: the actor that executes it, or a
    /// cancellation that comes first.
    pub claimed: AtomicBool,
    pub replay: Mutex<Replay>,
    /// The stream to the client that started this run, if that client streams.
    pub delta_sink: Option<mpsc::Sender<Delta>>,
    /// The stream to the root run's client. Descendants send it progress lines, but no reply text.
    pub progress_sink: Option<mpsc::Sender<Delta>>,
    pub deltas_sent: AtomicU64,
    pub notes: Arc<Mutex<Notes>>,
    pub taint: Taint,
    /// The run to which taint passes up. A child that is independent of its parent has none.
    pub taint_parent: Option<Arc<RunState>>,
    /// Notified when the run begins to wait, so that its worker can give its slot to another run.
    pub slot_released: Notify,
    /// Whether the run waits for a top-up. This is `None` for a run that takes no top-ups.
    pub paused: Option<watch::Sender<bool>>,
    /// Cancelled once the run's end is on disk.
    pub ended: CancellationToken,
    /// Cancelled once the run is no longer live, whether it has ended or is left to resume.
    pub unloaded: CancellationToken,
    /// The channel to readers of the event stream, which the first reader creates.
    pub followers: OnceLock<broadcast::Sender<Delta>>,
}

impl RunState {
    pub fn is_stored(&self) -> bool {
        self.stored.load(Ordering::Relaxed)
    }

    pub fn is_halted(&self) -> bool {
        self.halt_reason.as_ref().is_some_and(|halt_reason| halt_reason.borrow().is_some())
    }

    /// Halts the run's batch, if it has one. If the batch is halted already, its reason is kept.
    pub fn set_halt(&self, why: RunError) {
        if let Some(halt_reason) = &self.halt_reason {
            halt_reason.send_modify(|reason| *reason = reason.take().or(Some(why)));
        }
    }

    /// Takes the responsibility for ending the run. Only the first caller gets `true`.
    pub fn claim(&self) -> bool {
        !self.claimed.swap(true, Ordering::AcqRel)
    }

    /// Yields this run, and then each ancestor that shares its taint.
    pub fn taint_lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |run| run.taint_parent.as_deref())
    }
}
