//! A queue that serves its groups in turn, so that a large job cannot starve a small one.

use std::collections::{HashMap, VecDeque};

use ghostswarm_protocol::RunId;

/// Items that are grouped by run, and taken from the groups in round-robin order.
pub struct FairQueue<T> {
    /// The groups that have items, with the one that has waited longest first.
    turns: VecDeque<RunId>,
    groups: HashMap<RunId, VecDeque<T>>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { turns: VecDeque::new(), groups: HashMap::new() }
    }
}

impl<T> FairQueue<T> {
    pub fn push(&mut self, group: RunId, item: T) {
        let items = self.groups.entry(group.clone()).or_default();
        if items.is_empty() {
            self.turns.push_back(group);
        }
        items.push_back(item);
    }

    /// Takes the first item that is `ready`, from the group that has waited longest for a turn.
    pub fn take(&mut self, mut ready: impl FnMut(&T) -> bool) -> Option<T> {
        let (turn, index) = self.turns.iter().enumerate().find_map(|(turn, group)| {
            Some((turn, self.groups.get(group)?.iter().position(&mut ready)?))
        })?;
        let group = self.turns.remove(turn)?;
        let items = self.groups.get_mut(&group)?;
        let item = items.remove(index);
        if items.is_empty() {
            self.groups.remove(&group);
        } else {
            self.turns.push_back(group);
        }
        item
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.groups.retain(|_, items| {
            items.retain(&mut keep);
            !items.is_empty()
        });
        self.turns.retain(|group| self.groups.contains_key(group));
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.groups.values().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_take_turns_and_a_blocked_item_keeps_its_place() {
        let mut queue = FairQueue::default();
        for (group, item) in
            [("large", 1), ("large", 2), ("large", 3), ("small", 10), ("small", 11)]
        {
            queue.push(group.into(), item);
        }
        assert_eq!(queue.take(|item| *item >= 10), Some(10));
        let rest: Vec<_> = std::iter::from_fn(|| queue.take(|_| true)).collect();
        assert_eq!(rest, [1, 11, 2, 3]);
    }
}
