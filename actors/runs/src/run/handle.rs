//! [`Run`], the handle through which a run's code reaches its steps, budget, events and client.
//!
//! Everything that passes through the handle can be serialised, so the same code also runs on a
//! remote worker.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use ghostswarm_protocol::{
    Delta, ErrorCode, Event, Kind, Output, Owner, RunError, RunId, TraceParent, lock,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    command::{CommandSink, PendingReservation, RunCommand},
    ledger::ReservationRequest,
    notes::MadeFile,
    policy::RunPolicy,
    reservation::Reservation,
    state::{Deadline, RunState},
};

/// How long a streaming client may read nothing before its run is cancelled.
const CLIENT_STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A cheap, cloneable handle to one run, for the code that executes the run.
#[derive(Clone)]
pub struct Run {
    pub(super) state: Arc<RunState>,
    pub(super) sink: CommandSink,
}

impl Run {
    pub fn id(&self) -> &RunId {
        &self.state.id
    }

    pub fn kind(&self) -> Kind {
        self.state.kind
    }

    pub fn policy(&self) -> &RunPolicy {
        &self.state.policy
    }

    pub fn owner(&self) -> &Owner {
        &self.state.owner
    }

    pub fn is_resumable(&self) -> bool {
        self.state.resumable
    }

    /// Whether the run's text may be stored. If not, only its status and usage may outlast it.
    /// A remote worker stores nothing of a run, because no deletion could reach it there.
    pub fn is_stored(&self) -> bool {
        self.state.is_stored()
    }

    /// Stores no more text of a chat. This does nothing to a resumable run, which needs its record.
    pub fn stop_storing(&self) {
        self.state.stored.fetch_and(self.is_resumable(), Ordering::Relaxed);
    }

    /// Whether an earlier process began this run or one of its ancestors.
    pub fn is_resumed(&self) -> bool {
        self.state.resumed
    }

    pub fn trace(&self) -> Option<TraceParent> {
        self.state.trace
    }

    /// Whether another process keeps the run's records.
    pub fn is_remote(&self) -> bool {
        matches!(self.sink, CommandSink::Remote(_))
    }

    /// Whether a limit in dollars applies, so that only nodes with a price can serve the run.
    pub fn needs_price(&self) -> bool {
        self.state.needs_price
    }

    /// Whether a client sees each delta as it is sent, so that no delta can be taken back.
    pub fn is_streaming(&self) -> bool {
        self.state.delta_sink.is_some()
    }

    /// Whether anybody has read the run's event stream while it ran.
    pub fn is_followed(&self) -> bool {
        self.state.followers.get().is_some()
    }

    /// Whether the run has sent any delta.
    pub fn has_sent_deltas(&self) -> bool {
        self.deltas_sent() > 0
    }

    pub fn deltas_sent(&self) -> u64 {
        self.state.deltas_sent.load(Ordering::Relaxed)
    }

    /// Takes the result that an earlier execution recorded for the step at `path`.
    pub fn recorded<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, RunError> {
        let result = lock(&self.state.replay).steps.remove(path).flatten();
        result
            .map(|json| serde_json::from_str(&json))
            .transpose()
            .map_err(|_| RunError::cannot_resume(&format!("its step `{path}` is not readable")))
    }

    /// Records a paid step's result, in one transaction with its charge.
    pub fn record(&self, path: &str, result: &impl Serialize, paid: Reservation) {
        if self.state.resumable {
            paid.settle_with(path, ghostswarm_protocol::to_json(result));
        }
    }

    /// Reserves a call's cost, or returns `None` if calls in flight hold the budget.
    pub async fn try_reserve(
        &self,
        request: ReservationRequest,
    ) -> Result<Option<Reservation>, RunError> {
        self.request_reservation(request, false).await
    }

    /// Reserves a call's cost, and waits for the calls in flight if they hold the budget.
    pub async fn reserve(&self, request: ReservationRequest) -> Result<Reservation, RunError> {
        let reservation = self.request_reservation(request, true).await?;
        reservation.ok_or_else(|| RunError::internal("a reservation was lost"))
    }

    pub(super) async fn request_reservation(
        &self,
        request: ReservationRequest,
        wait: bool,
    ) -> Result<Option<Reservation>, RunError> {
        let (run, (reply, answer)) = (self.state.clone(), oneshot::channel());
        self.send(RunCommand::Reserve(PendingReservation { run, request, wait, reply }));
        answer.await.map_err(|_| RunError::internal("a reservation was lost"))?
    }

    /// Adds an event about something that happens again in each execution.
    pub fn emit(&self, event: Event) {
        self.send(RunCommand::Emit { id: self.id().clone(), path: None, event });
    }

    /// Adds an event unless an earlier execution did, and sends a streaming client a line about it.
    pub async fn emit_once(&self, path: String, event: Event) {
        if lock(&self.state.replay).event_paths.remove(&path) {
            return;
        }
        let progress =
            self.state.progress_sink.as_ref().and_then(|client| Some((client, event.narration()?)));
        self.send(RunCommand::Emit { id: self.id().clone(), path: Some(path), event });
        if let Some((client, line)) = progress {
            self.send_to_client(client, Delta::Thinking(line + "\n")).await;
        }
    }

    /// Notes files that the run has made, so that its client can be given links to them.
    pub fn note_files<'a>(
        &self,
        holder: Option<&RunId>,
        paths: impl IntoIterator<Item = &'a String>,
    ) {
        let mut notes = lock(&self.state.notes);
        for path in paths {
            notes.made(MadeFile { holder: holder.cloned(), path: path.clone() });
        }
    }

    /// Sets the output that the run shows while it runs, and keeps if it fails or is cancelled.
    pub fn report(&self, progress: &Output) {
        self.send(RunCommand::Report {
            id: self.id().clone(),
            output: ghostswarm_protocol::to_json(progress),
        });
    }

    /// Streams a part of the reply. This waits for a slow client, which in turn slows the model.
    pub async fn send_delta(&self, delta: Delta) {
        self.state.deltas_sent.fetch_add(1, Ordering::Relaxed);
        self.send_to_followers(&delta);
        if let Some(client) = &self.state.delta_sink {
            self.send_to_client(client, delta).await;
        }
    }

    pub(super) fn send_to_followers(&self, delta: &Delta) {
        if let Some(followers) = self.state.followers.get() {
            let _ = followers.send(delta.clone());
        }
    }

    async fn send_to_client(&self, client: &mpsc::Sender<Delta>, delta: Delta) {
        // A client that disconnects cancels the run itself. A client that stays connected and
        // reads nothing would hold a node's slot for ever, so its run is cancelled here.
        if let Err(mpsc::error::SendTimeoutError::Timeout(_)) =
            client.send_timeout(delta, CLIENT_STALL_TIMEOUT).await
        {
            self.send(RunCommand::Cancel(self.id().root()));
        }
    }

    /// Runs `work`, and fails if the run's time budget is spent before `work` ends.
    pub async fn with_deadline<T>(
        &self,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let Some(Deadline { at, allowed }) = self.state.deadline else { return work.await };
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

    /// Signals that the run now waits for a person or for its children, and needs no worker slot.
    pub fn release_worker_slot(&self) {
        self.state.slot_released.notify_one();
    }

    pub async fn until_slot_released(&self) {
        self.state.slot_released.notified().await;
    }

    pub async fn until_cancelled(&self) {
        self.state.cancel.cancelled().await;
    }

    /// Waits until the run is no longer live. Returns `true` if its end is on disk, and `false` if
    /// it was suspended to resume later.
    pub async fn until_ended(&self) -> bool {
        self.state.unloaded.cancelled().await;
        self.state.ended.is_cancelled()
    }

    pub(super) fn send(&self, command: RunCommand) {
        self.sink.send(command);
    }

    pub(super) fn finish(&self, result: Result<Output, RunError>) {
        self.send(RunCommand::Finish { id: self.id().clone(), result });
    }
}
