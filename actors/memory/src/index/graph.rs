//! An HNSW graph over the first slots of a table.
//!
//! How much a graph finds depends on the vectors: nearly all for real embeddings, little for random
//! ones. So it is tried against the scan as it grows, and is used only while it does as well.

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
/// Narrower than a search, since queries are harder to place than the vectors that trials use.
const TRIAL_BREADTH: usize = 100;
const TRIAL_RESULTS: usize = 10;
/// The recall is a moving average over about this many trials.
const TRIALS_AVERAGED: f32 = 100.0;
const TRUSTED_RECALL: f32 = 0.97;
const HOPELESS_RECALL: f32 = 0.85;
/// What hnsw_rs holds for a point besides its values.
const POINT_BYTES: usize = 1800;

/// It holds its own copy of each vector, so that is kept in 16 bits. It can be searched while the
/// builder adds to it.
pub(super) struct Points(Hnsw<'static, i16, Angle>);

pub(super) struct Graph {
    pub points: Arc<Points>,
    covered: usize,
    /// Equal points would link only to each other, so just the first is put in. This finds its
    /// slot by a hash of its values.
    firsts: HashMap<u64, usize>,
    /// The later slots that each first one stands for.
    twins: HashMap<usize, Vec<usize>>,
    recall: f32,
}

pub(super) struct Point {
    slot: usize,
    values: Vec<i16>,
}

impl Graph {
    pub fn new() -> Self {
        let points = Arc::new(Points(Hnsw::new(LINKS, 0, LAYERS, BUILDING_BREADTH, Angle)));
        Self { points, covered: 0, firsts: HashMap::new(), twins: HashMap::new(), recall: 1.0 }
    }

    /// It stands for the slots below this.
    pub fn covered(&self) -> usize {
        self.covered
    }

    pub fn is_trusted(&self) -> bool {
        self.recall >= TRUSTED_RECALL
    }

    pub fn is_hopeless(&self) -> bool {
        self.recall < HOPELESS_RECALL
    }

    pub fn bytes(&self, dimensions: usize) -> usize {
        self.firsts.len() * (POINT_BYTES + dimensions * size_of::<i16>())
    }

    /// Slots that may be among the `k` nearest, including removed ones.
    pub fn candidates(&self, query: &[f32], k: usize) -> Vec<usize> {
        self.search(query, SEARCH_BREADTH.max(k.min(self.covered) * 3 / 2))
    }

    fn search(&self, query: &[f32], breadth: usize) -> Vec<usize> {
        let found = self.points.0.search(&quantised(query), breadth, breadth);
        let firsts = found.iter().map(|neighbour| &neighbour.d_id);
        let twins = firsts.clone().filter_map(|first| self.twins.get(first)).flatten();
        firsts.chain(twins).copied().filter(|slot| *slot < self.covered).collect()
    }

    /// Searches for a vector that it does not hold yet, and gives its share of what a scan finds.
    pub fn trial(&self, table: &Table) -> Option<f32> {
        let query = table.vector(table.live(self.covered..table.slots()).next()?)?;
        let best = |slots| table.best(query, TRIAL_RESULTS, slots);
        let scanned = best(table.candidates(query, TRIAL_RESULTS, 0..self.covered));
        let (_, least) = scanned.last()?;
        let found = best(self.search(query, TRIAL_BREADTH));
        Some(found.iter().filter(|(_, score)| score >= least).count() as f32 / scanned.len() as f32)
    }

    /// The points still to be put in before it may cover the slots up to `end`.
    pub fn plan(&mut self, table: &Table, end: usize) -> Vec<Point> {
        let mut points = Vec::new();
        for slot in self.covered..end {
            let Some(values) = table.vector(slot).map(quantised) else { continue };
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&values);
            match *self.firsts.entry(hash).or_insert(slot) {
                first if first == slot => points.push(Point { slot, values }),
                first => self.twins.entry(first).or_default().push(slot),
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
    /// Never below zero, at which hnsw_rs panics.
    fn eval(&self, a: &[i16], b: &[i16]) -> f32 {
        let products = a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b));
        (1.0 - products.fold(0, i32::wrapping_add) as f32 / (ONE * ONE)).max(0.0)
    }
}
