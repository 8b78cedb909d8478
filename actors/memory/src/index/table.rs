//! The table of an index's vectors. Each vector keeps its slot until the table is compacted.

use std::{collections::HashMap, ops::Range};

use super::{dot_product::dot, sketch::Sketches};

/// Sketches shortlist one vector in this many. Even for random vectors, that shortlist holds nearly
/// all the nearest.
const SHORTLIST_ONE_IN: usize = 32;
const SHORTLIST_PER_RESULT: usize = 8;
const MIN_SHORTLIST: usize = 800;

pub(super) struct Table {
    dimensions: usize,
    exact_up_to: usize,
    /// A slot is `None` once its vector is removed. Each vector is allocated separately, so that
    /// growth reserves no room for values.
    rows: Vec<Option<(i64, Box<[f32]>)>>,
    slot_of: HashMap<i64, usize>,
    sketches: Option<Box<Sketches>>,
}

impl Table {
    pub fn new(dimensions: usize, exact_up_to: usize) -> Self {
        Self { dimensions, exact_up_to, rows: Vec::new(), slot_of: HashMap::new(), sketches: None }
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    pub fn fits(&self, vector: &[f32]) -> bool {
        vector.len() == self.dimensions
    }

    pub fn len(&self) -> usize {
        self.slot_of.len()
    }

    pub fn slots(&self) -> usize {
        self.rows.len()
    }

    pub fn vector(&self, slot: usize) -> Option<&[f32]> {
        self.rows[slot].as_ref().map(|(_, vector)| &**vector)
    }

    pub fn live(&self, slots: Range<usize>) -> impl Iterator<Item = usize> {
        slots.filter(|slot| self.rows[*slot].is_some())
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dimensions * size_of::<f32>()
            + self.rows.capacity() * size_of::<(i64, Box<[f32]>)>()
            + self.slot_of.capacity() * size_of::<(i64, usize)>()
            + self.sketches.as_ref().map_or(0, |sketches| sketches.bytes())
    }

    pub fn add(&mut self, id: i64, vector: &[f32]) {
        if !self.fits(vector) || self.vector_of(id) == Some(vector) {
            return;
        }
        self.remove(id);
        self.slot_of.insert(id, self.rows.len());
        self.rows.push(Some((id, vector.into())));
        match &mut self.sketches {
            Some(sketches) => sketches.push(Some(vector)),
            None => self.sketch_all(),
        }
    }

    pub fn remove(&mut self, id: i64) {
        if let Some(slot) = self.slot_of.remove(&id) {
            self.rows[slot] = None;
            if let Some(sketches) = &mut self.sketches {
                sketches.remove(slot);
            }
        }
    }

    /// Removes the empty slots once they exceed a quarter of all slots, and returns whether it did.
    pub fn compact(&mut self) -> bool {
        let wasteful = 4 * (self.slots() - self.len()) > self.slots();
        if wasteful {
            self.rows.retain(Option::is_some);
            self.rows.shrink_to_fit();
            self.slot_of = self.rows.iter().flatten().map(|(id, _)| *id).zip(0..).collect();
            self.sketch_all();
        }
        wasteful
    }

    /// Returns those of `slots` that may be among the `k` nearest.
    pub fn candidates(&self, query: &[f32], k: usize, slots: Range<usize>) -> Vec<usize> {
        let limit = (slots.len() / SHORTLIST_ONE_IN)
            .saturating_add(MIN_SHORTLIST.max(k.saturating_mul(SHORTLIST_PER_RESULT)));
        match &self.sketches {
            Some(sketches) if limit < slots.len() => sketches.shortlist(query, slots, limit),
            _ => slots.collect(),
        }
    }

    /// Returns the `k` nearest of `slots`, by exact comparison.
    pub fn best(&self, query: &[f32], k: usize, slots: Vec<usize>) -> Vec<(i64, f32)> {
        let rows = slots.into_iter().filter_map(|slot| self.rows[slot].as_ref());
        let mut found: Vec<_> = rows.map(|(id, vector)| (*id, cosine(query, vector))).collect();
        let order = |a: &(i64, f32), b: &(i64, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if k < found.len() {
            found.select_nth_unstable_by(k, order);
            found.truncate(k);
        }
        found.sort_unstable_by(order);
        found
    }

    fn vector_of(&self, id: i64) -> Option<&[f32]> {
        self.vector(*self.slot_of.get(&id)?)
    }

    fn sketch_all(&mut self) {
        let vectors = (0..self.slots()).map(|slot| self.vector(slot));
        self.sketches = (self.len() > self.exact_up_to)
            .then(|| Box::new(Sketches::of(self.dimensions, vectors)));
    }
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    dot(a, b).clamp(-1.0, 1.0)
}
