//! Calls that wait for a container, and the lease that each gets in the end.

use std::sync::Arc;

use actix::Addr;
use tokio::sync::oneshot;

use super::{
    SandboxError, SandboxSettings,
    container::Container,
    pool::{Command, SandboxPool},
    workspace::WorkspaceId,
};
use crate::fair::FairQueue;

const MAX_WAITING: usize = 1024;

pub(super) struct Waiter {
    pub workspace: WorkspaceId,
    pub reply: oneshot::Sender<Result<Lease, SandboxError>>,
}

/// The sole use of a container. Unless it is given back, dropping it removes the container, which
/// is how a cancelled call's processes die.
pub(super) struct Lease {
    pub container: Box<Container>,
    pub settings: Arc<SandboxSettings>,
    slot: SlotGuard,
}

struct SlotGuard {
    name: String,
    returned: Option<Box<Container>>,
    pool: Addr<SandboxPool>,
}

impl Lease {
    pub fn new(
        container: Box<Container>,
        settings: Arc<SandboxSettings>,
        pool: Addr<SandboxPool>,
    ) -> Self {
        let slot = SlotGuard { name: container.name.clone(), returned: None, pool };
        Self { container, settings, slot }
    }

    pub fn give_back(self) {
        let Self { container, mut slot, .. } = self;
        slot.returned = Some(container);
        drop(slot);
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        self.pool.do_send(Command::Release(std::mem::take(&mut self.name), self.returned.take()));
    }
}

/// Owners take turns. A call whose turn has come keeps its place while a container is made for it,
/// so an owner whose own container is free cannot slip past.
#[derive(Default)]
pub(super) struct Queue {
    waiting: FairQueue<Waiter>,
    admitted: Vec<Waiter>,
}

impl Queue {
    pub fn push(&mut self, waiter: Waiter) {
        self.waiting.retain(|waiter| !waiter.reply.is_closed());
        if self.len() < MAX_WAITING {
            self.waiting.push(waiter.workspace.owner().into(), waiter);
        } else {
            drop(waiter.reply.send(Err(SandboxError::Busy)));
        }
    }

    /// Admits up to `places` calls, and answers those that `lease` has a container for. Gives the
    /// number of admitted calls that still need one.
    pub fn serve(
        &mut self,
        places: usize,
        mut lease: impl FnMut(&WorkspaceId) -> Option<Lease>,
    ) -> usize {
        self.admitted.retain(|waiter| !waiter.reply.is_closed());
        while self.admitted.len() < places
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
