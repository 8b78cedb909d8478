//! An HNSW graph over the first slots of a table.
//!
//! A graph's recall depends on the vectors: it is nearly perfect for real embeddings and poor for
//! random ones. The graph is therefore tested against a scan as it grows, and is used only while it
//! matches the scan.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use hnsw_rs::prelude::{Distance, Hnsw};

use super::table::Table;

const LINKS: usize = 16;
const LAYERS: usize = 8;
const BUILDING_BREADTH: usize = 100;
const SEARCH_BREADTH: usize = 160;
/// Trials search more narrowly than real queries do, because real queries are harder than the
/// stored vectors that trials use.
const TRIAL_BREADTH: usize = 100;
const TRIAL_RESULTS: usize = 10;
/// The recall is a moving average over about this many trials.
const TRIALS_AVERAGED: f32 = 100.0;
const TRUSTED_RECALL: f32 = 0.97;
const UNUSABLE_RECALL: f32 = 0.85;
/// The bytes that hnsw_rs uses for a point, apart from its values.
const POINT_BYTES: usize = 1800;

/// The HNSW structure. It keeps its own copy of each vector, so values are quantised to 16 bits. It
/// can be searched while the builder adds to it.
pub(super) struct Points(Hnsw<'static, i16, Angle>);

pub(super) struct Graph {
    pub points: Arc<Points>,
    covered: usize,
    /// The first slot of each distinct vector, by a hash of its values. Only that slot is inserted,
    /// because equal points would link only to each other.
    first_slots: HashMap<u64, usize>,
    /// For each first slot, the later slots that hold the same vector.
    duplicates: HashMap<usize, Vec<usize>>,
    recall: f32,
}

pub(super) struct Point {
    slot: usize,
    values: Vec<i16>,
}

impl Graph {
    pub fn new() -> Self {
        let points = Arc::new(Points(Hnsw::new(LINKS, 0, LAYERS, BUILDING_BREADTH, Angle)));
        Self {
            points,
            covered: 0,
            first_slots: HashMap::new(),
            duplicates: HashMap::new(),
            recall: 1.0,
        }
    }

    /// The graph covers all slots below the returned one.
    pub fn covered(&self) -> usize {
        self.covered
    }

    pub fn is_trusted(&self) -> bool {
        self.recall >= TRUSTED_RECALL
    }

    pub fn is_unusable(&self) -> bool {
        self.recall < UNUSABLE_RECALL
    }

    pub fn bytes(&self, dimensions: usize) -> usize {
        self.first_slots.len() * (POINT_BYTES + dimensions * size_of::<i16>())
    }

    /// Returns the slots that may be among the `k` nearest, including removed ones.
    pub fn candidates(&self, query: &[f32], k: usize) -> Vec<usize> {
        self.search(query, SEARCH_BREADTH.max(k.min(self.covered) * 3 / 2))
    }

    fn search(&self, query: &[f32], breadth: usize) -> Vec<usize> {
        let found = self.points.0.search(&quantised(query), breadth, breadth);
        let first_slots = found.iter().map(|neighbour| &neighbour.d_id);
        let duplicates =
            first_slots.clone().filter_map(|first| self.duplicates.get(first)).flatten();
        first_slots.chain(duplicates).copied().filter(|slot| *slot < self.covered).collect()
    }

    /// Measures recall once: searches for a vector that the graph does not hold yet, and returns
    /// the share of a scan's results that the graph also found.
    pub fn trial(&self, table: &Table) -> Option<f32> {
        let query = table.vector(table.live(self.covered..table.slots()).next()?)?;
        let best = |slots| table.best(query, TRIAL_RESULTS, slots);
        let scanned = best(table.candidates(query, TRIAL_RESULTS, 0..self.covered));
        let (_, minimum) = scanned.last()?;
        let found = best(self.search(query, TRIAL_BREADTH));
        Some(
            found.iter().filter(|(_, score)| score >= minimum).count() as f32
                / scanned.len() as f32,
        )
    }

    /// Returns the points that must be inserted before the graph covers the slots up to `end`.
    pub fn plan(&mut self, table: &Table, end: usize) -> Vec<Point> {
        let mut points = Vec::new();
        for slot in self.covered..end {
            let Some(values) = table.vector(slot).map(quantised) else {
                continue;
            };
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&values);
            match *self.first_slots.entry(hash).or_insert(slot) {
                first if first == slot => points.push(Point { slot, values }),
                first => self.duplicates.entry(first).or_default().push(slot),
            }
        }
        points
    }

    pub fn cover(&mut self, end: usize, trial: Option<f32>) {
        self.covered = end;
        self.recall += trial.map_or(0.0, |recall| (recall - self.recall) / TRIALS_AVERAGED);
    }
}

impl Points {
    pub fn insert(&self, point: &Point) {
        self.0.insert((&point.values, point.slot));
    }
}

const ONE: f32 = i16::MAX as f32;

fn quantised(vector: &[f32]) -> Vec<i16> {
    vector.iter().map(|value| (value * ONE) as i16).collect()
}

struct Angle;

impl Distance<i16> for Angle {
    /// The distance is clamped at zero, because hnsw_rs panics on a negative one.
    fn eval(&self, a: &[i16], b: &[i16]) -> f32 {
        let products = a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b));
        (1.0 - products.fold(0, i32::wrapping_add) as f32 / (ONE * ONE)).max(0.0)
    }
}
