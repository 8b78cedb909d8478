//! The pool's containers, and the decisions about them: which serves a call, which go, and how
//! many more to start.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{SandboxSettings, container::Container, workspace::WorkspaceId};

pub(super) enum Slot {
    Starting,
    Free { container: Box<Container>, since: Instant },
    Leased,
    Removing,
}

/// By container name. A container has a slot from before it exists until after it is gone, so
/// their number never passes `max_containers`.
#[derive(Default)]
pub(super) struct Slots(BTreeMap<String, Slot>);

#[derive(Default)]
pub(super) struct Census {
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

    pub fn census(&self) -> Census {
        let mut census = Census { total: self.0.len(), ..Default::default() };
        for slot in self.0.values() {
            *match slot {
                Slot::Starting => &mut census.starting,
                Slot::Free { container, .. } if container.serves.is_none() => &mut census.warm,
                Slot::Free { .. } => &mut census.idle,
                Slot::Leased => &mut census.leased,
                Slot::Removing => &mut census.removing,
            } += 1;
        }
        census
    }

    /// The workspace's own container that was used last, or else one that has served nobody.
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

    /// A free container that should go, while `unserved` calls need a new one each.
    pub fn surplus(&self, settings: &SandboxSettings, unserved: usize) -> Option<String> {
        let (census, max) = (self.census(), settings.max_containers);
        let room_to_come = (max + census.removing).saturating_sub(census.total);
        let crowded =
            census.total - census.removing > max || census.starting + room_to_come < unserved;
        let too_warm = census.warm > settings.warm;
        let (container, _) = self
            .free()
            .filter(|(container, _)| crowded || (too_warm && container.serves.is_none()))
            .min_by_key(|(_, since)| *since)?;
        Some(container.name.clone())
    }

    /// How many containers to start, so that there are `wanted` unused ones.
    pub fn shortfall(&self, wanted: usize, max: usize) -> usize {
        let census = self.census();
        wanted.saturating_sub(census.starting + census.warm).min(max.saturating_sub(census.total))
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
