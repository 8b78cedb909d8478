//! The queue of calls that wait for a container. `L` is the lease that each call receives.

use tokio::sync::oneshot;

use super::{SandboxError, workspace::WorkspaceId};
use crate::fair::FairQueue;

const MAX_WAITING: usize = 1024;

pub(super) struct Waiter<L> {
    pub workspace: WorkspaceId,
    pub reply: oneshot::Sender<Result<L, SandboxError>>,
}

/// A queue in which owners take turns. A call whose turn has come keeps its place while a container
/// is started for it, so that an owner whose own container is free cannot overtake it.
pub(super) struct Queue<L> {
    waiting: FairQueue<Waiter<L>>,
    admitted: Vec<Waiter<L>>,
}

impl<L> Default for Queue<L> {
    fn default() -> Self {
        Self { waiting: FairQueue::default(), admitted: Vec::new() }
    }
}

impl<L> Queue<L> {
    pub fn push(&mut self, waiter: Waiter<L>) {
        self.waiting.retain(|waiter| !waiter.reply.is_closed());
        if self.len() < MAX_WAITING {
            self.waiting.push(waiter.workspace.owner().into(), waiter);
        } else {
            drop(waiter.reply.send(Err(SandboxError::Busy)));
        }
    }

    /// Admits up to `capacity` calls, and answers those for which `lease` finds a container.
    /// Returns the number of admitted calls that still need one.
    pub fn serve(
        &mut self,
        capacity: usize,
        mut lease: impl FnMut(&WorkspaceId) -> Option<L>,
    ) -> usize {
        self.admitted.retain(|waiter| !waiter.reply.is_closed());
        while self.admitted.len() < capacity
            && let Some(waiter) = self.waiting.take(|waiter| !waiter.reply.is_closed())
        {
            self.admitted.push(waiter);
        }
        for waiter in std::mem::take(&mut self.admitted) {
            match lease(&waiter.workspace) {
                Some(lease) => drop(waiter.reply.send(Ok(lease))),
                None => self.admitted.push(waiter),
            }
        }
        self.admitted.len()
    }

    pub fn refuse_all(&mut self, error: impl Fn() -> SandboxError) {
        let waiting = std::iter::from_fn(|| self.waiting.take(|_| true));
        for waiter in self.admitted.drain(..).chain(waiting) {
            drop(waiter.reply.send(Err(error())));
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.iter().chain(&self.admitted).filter(|waiter| !waiter.reply.is_closed()).count()
    }
}
