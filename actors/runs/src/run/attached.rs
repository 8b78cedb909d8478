//! [`Attached`], a client's side of a run that lives only as long as the client's connection.

use std::{
    ops::ControlFlow,
    sync::{Arc, Mutex},
};

use actix::Addr;
use ghostswarm_protocol::{Delta, RunError, RunId, lock};
use ghostswarm_store::Store;
use tokio::sync::mpsc;

use super::{actor::RunsActor, messages::Cancel, notes::Notes, state::Ended};

/// A run that is tied to a connection. Dropping this value cancels the run.
pub struct Attached {
    pub id: RunId,
    pub(super) deltas: Option<mpsc::Receiver<Delta>>,
    pub(super) end: mpsc::UnboundedReceiver<Box<Ended>>,
    /// This is `None` once the run has ended, and there is nothing left to cancel.
    pub(super) actor: Option<Addr<RunsActor>>,
    pub(super) notes: Arc<Mutex<Notes>>,
    pub(super) store: Store,
}

impl Attached {
    /// Waits until the run's start is on disk, after which its id survives a crash.
    pub async fn recorded(&self) {
        self.store.flush().await;
    }

    /// Returns the next delta, or the run's end after the last delta. This method is cancel safe.
    pub async fn next(&mut self) -> ControlFlow<Ended, Delta> {
        let deltas = async { self.deltas.as_mut()?.recv().await };
        tokio::select! {
            biased;
            Some(delta) = deltas => ControlFlow::Continue(delta),
            ended = self.end.recv() => {
                self.actor = None;
                let lost = || self.failed(RunError::internal("the run was lost"));
                ControlFlow::Break(ended.map_or_else(lost, |ended| *ended))
            }
            // A background job can wait for free disk space, but a connected client cannot.
            error = self.store.until_unwritable() => ControlFlow::Break(self.failed(error.into())),
        }
    }

    /// Waits for the run's end, and discards its deltas.
    pub async fn ended(mut self) -> Ended {
        loop {
            if let ControlFlow::Break(ended) = self.next().await {
                return ended;
            }
        }
    }

    /// Returns the run's notes so far. They are complete once the run has ended.
    pub fn notes(&self) -> Notes {
        lock(&self.notes).clone()
    }

    fn failed(&self, error: RunError) -> Ended {
        Ended { id: self.id.clone(), usage: Default::default(), result: Err(error) }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some(actor) = &self.actor {
            actor.do_send(Cancel(self.id.clone()));
        }
    }
}
