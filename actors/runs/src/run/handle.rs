//! The narrow handle through which a run's code reaches steps, budget, events and children.
//!
//! All that passes through it is data that can be serialised.

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use ghostswarm_protocol::{
    Delta, ErrorCode, Event, Kind, Output, Owner, RunError, RunId, TraceParent, Usage, Work, lock,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Notify, broadcast, mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Children, Reservation, ReservationRequest, actor::Command, budgets::Ask, halt::Halt,
    relay::Keeper, taint::Taint,
};

const LONGEST_STALL: Duration = Duration::from_secs(30);

/// Starts the actor for a run's kind. It must not block.
pub type Launcher = Arc<dyn Fn(RunGuard, Work) + Send + Sync>;

/// How a run ended, once that is on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub id: RunId,
    pub usage: Usage,
    pub result: Result<Output, RunError>,
}

/// When a time budget runs out.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub at: Instant,
    pub allowed: Duration,
}

/// What an earlier execution of the run left.
#[derive(Default)]
pub(super) struct Replay {
    pub steps: HashMap<String, Option<String>>,
    pub event_paths: HashSet<String>,
    /// Children that have ended, each with its place in the order of ending.
    pub children: HashMap<RunId, (u32, Ended)>,
}

pub(super) struct Shared {
    pub id: RunId,
    pub kind: Kind,
    pub owner: Owner,
    pub resumable: bool,
    /// It, or a run above it, was begun by an earlier process.
    pub resumed: bool,
    /// Whether any text of it is stored. A root run shares this with all the runs below it.
    pub stored: Arc<AtomicBool>,
    pub needs_price: bool,
    /// What the request of its root run came with.
    pub trace: Option<TraceParent>,
    pub deadline: Option<Deadline>,
    pub cancel: CancellationToken,
    pub halt: Option<Halt>,
    /// Set by whoever takes on ending the run: the actor that drives it, or a cancel before that.
    pub claimed: AtomicBool,
    pub replay: Mutex<Replay>,
    /// The client that started the run, if it streams.
    pub listener: Option<mpsc::Sender<Delta>>,
    /// The same client for a run below it too, which tells it of progress but sends no text.
    pub narrator: Option<mpsc::Sender<Delta>>,
    /// How many deltas it has said.
    pub spoken: AtomicU64,
    pub taint: Taint,
    pub parked: Notify,
    /// Whether it waits for a top-up. `None` for a run that takes no top-ups.
    pub paused: Option<watch::Sender<bool>>,
    /// Its end is on disk.
    pub ended: CancellationToken,
    /// It is no longer live, be it ended or left to resume.
    pub gone: CancellationToken,
    /// Readers of the event stream.
    pub followers: OnceLock<broadcast::Sender<Delta>>,
    pub keeper: Keeper,
}

#[derive(Clone)]
pub struct Run(pub(super) Arc<Shared>);

impl Run {
    pub fn id(&self) -> &RunId {
        &self.0.id
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn owner(&self) -> &Owner {
        &self.0.owner
    }

    pub fn is_resumable(&self) -> bool {
        self.0.resumable
    }

    /// False if only its status and usage may outlast it. A remote worker stores nothing of a run,
    /// since no deletion could reach it there.
    pub fn is_stored(&self) -> bool {
        self.0.stored.load(Ordering::Relaxed)
    }

    /// Stores no more text of a chat. A run that outlives its client needs its record, and keeps it.
    pub fn stop_storing(&self) {
        self.0.stored.fetch_and(self.is_resumable(), Ordering::Relaxed);
    }

    pub fn is_resumed(&self) -> bool {
        self.0.resumed
    }

    pub fn trace(&self) -> Option<TraceParent> {
        self.0.trace
    }

    /// Whether its records are kept by another process.
    pub fn is_remote(&self) -> bool {
        matches!(self.0.keeper, Keeper::Away(_))
    }

    /// Whether a money limit applies, so that only nodes with a price can serve it.
    pub fn needs_price(&self) -> bool {
        self.0.needs_price
    }

    /// Whether a client sees deltas as they are said, so that they cannot be taken back.
    pub fn is_heard(&self) -> bool {
        self.0.listener.is_some()
    }

    pub fn has_spoken(&self) -> bool {
        self.deltas_said() > 0
    }

    pub fn deltas_said(&self) -> u64 {
        self.0.spoken.load(Ordering::Relaxed)
    }

    /// The result that an earlier execution recorded for the step at `path`.
    pub fn recorded<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, RunError> {
        let result = lock(&self.0.replay).steps.remove(path).flatten();
        result
            .map(|json| serde_json::from_str(&json))
            .transpose()
            .map_err(|_| RunError::cannot_resume(&format!("its step `{path}` is not readable")))
    }

    /// Records a paid step's result, in one transaction with its charge.
    pub fn record(&self, path: &str, result: &impl Serialize, paid: Reservation) {
        if self.0.resumable {
            paid.settle_with(path, ghostswarm_protocol::to_json(result));
        }
    }

    /// Reserves a call's cost, or gives `None` if calls in flight hold the room.
    pub async fn try_reserve(
        &self,
        claim: ReservationRequest,
    ) -> Result<Option<Reservation>, RunError> {
        self.ask(claim, false).await
    }

    /// Reserves a call's cost, waiting for calls in flight if they hold the room.
    pub async fn reserve(&self, claim: ReservationRequest) -> Result<Reservation, RunError> {
        self.ask(claim, true).await?.ok_or_else(|| RunError::internal("a reservation was lost"))
    }

    pub(super) async fn ask(
        &self,
        claim: ReservationRequest,
        patient: bool,
    ) -> Result<Option<Reservation>, RunError> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Reserve(Ask { run: self.clone(), claim, patient, reply }));
        answer.await.map_err(|_| RunError::internal("a reservation was lost"))?
    }

    /// Adds an event about something that happens anew in each execution.
    pub fn emit(&self, event: Event) {
        self.send(Command::Emit { id: self.id().clone(), path: None, event });
    }

    /// Adds an event unless an earlier execution did, and tells a streaming client of it.
    pub async fn emit_once(&self, path: String, event: Event) {
        if lock(&self.0.replay).event_paths.remove(&path) {
            return;
        }
        let line =
            self.0.narrator.as_ref().and_then(|listener| Some((listener, event.narration()?)));
        self.send(Command::Emit { id: self.id().clone(), path: Some(path), event });
        if let Some((listener, line)) = line {
            self.tell(listener, Delta::Thinking(line + "\n")).await;
        }
    }

    /// Sets the fields that the run shows while it goes, and keeps if it fails or is cancelled.
    pub fn report(&self, progress: &Output) {
        self.send(Command::Report {
            id: self.id().clone(),
            output: ghostswarm_protocol::to_json(progress),
        });
    }

    /// Streams a piece of the reply. It waits for a slow client, which in turn slows the model.
    pub async fn say(&self, delta: Delta) {
        self.0.spoken.fetch_add(1, Ordering::Relaxed);
        if let Some(followers) = self.0.followers.get() {
            let _ = followers.send(delta.clone());
        }
        if let Some(listener) = &self.0.listener {
            self.tell(listener, delta).await;
        }
    }

    async fn tell(&self, client: &mpsc::Sender<Delta>, delta: Delta) {
        // A client that has gone cancels the run itself. One that stays and reads nothing would
        // hold a node's slot for ever.
        if let Err(mpsc::error::SendTimeoutError::Timeout(_)) =
            client.send_timeout(delta, LONGEST_STALL).await
        {
            self.send(Command::Cancel(self.id().root()));
        }
    }

    pub fn children(&self) -> Children {
        Children::of(self.clone())
    }

    /// Runs `work` until the run's time budget is spent.
    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let Some(Deadline { at, allowed }) = self.0.deadline else { return work.await };
        if Instant::now() < at {
            tokio::select! {
                biased;
                () = sleep_until(at) => {}
                result = work => return result,
            }
        }
        Err(RunError::new(
            ErrorCode::BudgetExceeded,
            format!("the run's time budget of {allowed:?} is spent"),
        ))
    }

    pub(super) fn claim(&self) -> bool {
        !self.0.claimed.swap(true, Ordering::AcqRel)
    }

    pub(super) fn send(&self, command: Command) {
        self.0.keeper.send(command);
    }

    pub(super) fn finish(&self, result: Result<Output, RunError>) {
        self.send(Command::Finish { id: self.id().clone(), result });
    }
}

/// The duty to execute a run. However it is lost, the run still ends.
pub struct RunGuard {
    run: Run,
    pub(super) driving: bool,
    /// A caller holds it and no actor does, so to lose it is to hang up.
    pub(super) with_caller: bool,
}

impl RunGuard {
    pub(super) fn new(run: Run) -> Self {
        Self { run, driving: false, with_caller: false }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The run was cancelled before it began.
    pub fn is_void(&self) -> bool {
        self.run.0.claimed.load(Ordering::Acquire)
    }

    /// Fails the run without beginning it.
    pub fn refuse(self, why: RunError) {
        if self.run.claim() {
            self.run.finish(Err(why));
        }
    }

    /// Executes `body` as the run, until it ends or is cancelled. False if it panicked, which
    /// fails this run and no other.
    pub async fn drive(mut self, body: impl AsyncFnOnce(&Run) -> Result<Output, RunError>) -> bool {
        if !self.run.claim() {
            return true;
        }
        self.driving = true;
        let run = &self.run;
        run.send(Command::Begin(run.id().clone()));
        // At the error level, so that every line that is logged carries the id.
        let span = tracing::error_span!("run", id = %run.id());
        // Boxed, since a body is large and each future around it would copy it.
        let body =
            AssertUnwindSafe(Box::pin(async { body(run).await }).instrument(span)).catch_unwind();
        // The body is dropped here, so its charges reach `Runs` before its end does.
        let result = tokio::select! {
            biased;
            () = run.0.cancel.cancelled() => Ok(Err(RunError::cancelled())),
            result = body => result,
        };
        let survived = result.is_ok();
        run.finish(result.unwrap_or_else(|_| Err(RunError::internal("the run's actor panicked"))));
        self.driving = false;
        survived
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        if self.driving || self.run.claim() {
            self.run.finish(Err(if self.with_caller {
                RunError::cancelled()
            } else {
                RunError::internal("the run's actor died")
            }));
        }
    }
}
