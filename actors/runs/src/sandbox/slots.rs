//! The pool's containers, and the decisions about them: which one serves a call, which to remove,
//! and how many more to start.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{SandboxSettings, container::Container, workspace::WorkspaceId};

pub(super) enum Slot {
    Starting,
    Free { container: Box<Container>, since: Instant },
    Leased,
    Removing,
}

/// The slots by container name. A container has a slot from before it is created until after it is
/// removed, so the number of containers never exceeds `max_containers`.
#[derive(Default)]
pub(super) struct Slots(BTreeMap<String, Slot>);

#[derive(Default)]
pub(super) struct SlotCounts {
    pub starting: usize,
    pub warm: usize,
    pub idle: usize,
    pub leased: usize,
    pub removing: usize,
    pub total: usize,
}

impl Slots {
    pub fn get(&self, name: &str) -> Option<&Slot> {
        self.0.get(name)
    }

    pub fn set(&mut self, name: &str, slot: Slot) {
        self.0.insert(name.into(), slot);
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn names(&self, mut wanted: impl FnMut(&Slot) -> bool) -> Vec<String> {
        self.0.iter().filter(|(_, slot)| wanted(slot)).map(|(name, _)| name.clone()).collect()
    }

    pub fn counts(&self) -> SlotCounts {
        let mut counts = SlotCounts { total: self.0.len(), ..Default::default() };
        for slot in self.0.values() {
            *match slot {
                Slot::Starting => &mut counts.starting,
                Slot::Free { container, .. } if container.serves.is_none() => &mut counts.warm,
                Slot::Free { .. } => &mut counts.idle,
                Slot::Leased => &mut counts.leased,
                Slot::Removing => &mut counts.removing,
            } += 1;
        }
        counts
    }

    /// Leases the workspace's most recently used container, or else an unused one.
    pub fn lease(&mut self, workspace: &WorkspaceId) -> Option<Box<Container>> {
        let (chosen, _) = self
            .free()
            .filter(|(container, _)| container.serves.as_ref().is_none_or(|id| id == workspace))
            .max_by_key(|(container, since)| (container.serves.is_some(), *since))?;
        match self.0.insert(chosen.name.clone(), Slot::Leased)? {
            Slot::Free { mut container, .. } => {
                container.serves = Some(workspace.clone());
                Some(container)
            }
            _ => None,
        }
    }

    /// Returns a free container that should be removed, given that `unserved` calls each need a new
    /// one.
    pub fn surplus(&self, settings: &SandboxSettings, unserved: usize) -> Option<String> {
        let (counts, max) = (self.counts(), settings.max_containers);
        let slots_to_come = (max + counts.removing).saturating_sub(counts.total);
        let needs_slot =
            counts.total - counts.removing > max || counts.starting + slots_to_come < unserved;
        let too_many_warm = counts.warm > settings.warm;
        let (container, _) = self
            .free()
            .filter(|(container, _)| needs_slot || (too_many_warm && container.serves.is_none()))
            .min_by_key(|(_, since)| *since)?;
        Some(container.name.clone())
    }

    /// How many containers to start, so that there are `wanted` unused ones.
    pub fn shortfall(&self, wanted: usize, max: usize) -> usize {
        let counts = self.counts();
        wanted.saturating_sub(counts.starting + counts.warm).min(max.saturating_sub(counts.total))
    }

    pub fn longest_idle_since(&self) -> Option<Instant> {
        self.free().filter(|(container, _)| container.serves.is_some()).map(|free| free.1).min()
    }

    fn free(&self) -> impl Iterator<Item = (&Container, Instant)> {
        self.0.values().filter_map(|slot| match slot {
            Slot::Free { container, since } => Some((&**container, *since)),
            _ => None,
        })
    }
}
