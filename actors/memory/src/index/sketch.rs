//! Binary sketches of vectors. About one bit for each dimension is enough to shortlist the vectors
//! that are worth an exact comparison.
//!
//! The bits are the signs of the vector's offset from the mean, after a fixed random rotation.
//! Without the mean, a model whose vectors all point one way would get the same bits for every
//! vector. Without the rotation, so would a model whose vectors are mostly zeros.

use std::ops::Range;

use super::dot_product::dot;

const BLOCK_BITS: usize = 512;
type Block = [u64; BLOCK_BITS / 64];

/// The cut-off for a shortlist is read from about this many estimates.
const SAMPLE: usize = 4096;

pub(super) struct Sketches {
    mean: Vec<f32>,
    /// For each of the rotation's two rounds, a sign for each bit.
    flips: [Vec<f32>; 2],
    signs: Vec<Block>,
    scales: Vec<Scale>,
}

/// Turns agreement in signs into an estimate of the cosine, less a part that all vectors share.
#[derive(Clone, Copy)]
struct Scale {
    factor: f32,
    along_mean: f32,
}

const REMOVED: Scale = Scale { factor: 0.0, along_mean: f32::NEG_INFINITY };

impl Sketches {
    /// Sketches the vector of each slot. `None` is a slot whose vector was removed.
    pub fn of<'a>(
        dimensions: usize,
        vectors: impl Iterator<Item = Option<&'a [f32]>> + Clone,
    ) -> Self {
        let count = vectors.clone().flatten().count() as f32;
        let mut mean = vec![0.0; dimensions];
        for vector in vectors.clone().flatten() {
            mean.iter_mut().zip(vector).for_each(|(mean, value)| *mean += value / count);
        }
        let bits = dimensions.next_power_of_two().max(BLOCK_BITS);
        let mut random = fastrand::Rng::with_seed(1);
        let flips =
            [(); 2].map(|()| (0..bits).map(|_| if random.bool() { 1.0 } else { -1.0 }).collect());
        let mut sketches = Self { mean, flips, signs: Vec::new(), scales: Vec::new() };
        vectors.for_each(|vector| sketches.push(vector));
        sketches
    }

    pub fn push(&mut self, vector: Option<&[f32]>) {
        let Some(vector) = vector else {
            self.signs.resize(self.signs.len() + self.blocks(), Block::default());
            return self.scales.push(REMOVED);
        };
        let offset = self.rotated_offset(vector);
        self.signs.extend(bits(&offset, |value| value > 0.0));
        let size: f32 = offset.iter().map(|value| value.abs()).sum();
        self.scales.push(Scale {
            factor: dot(&offset, &offset) / size.max(f32::MIN_POSITIVE),
            along_mean: dot(&self.mean, vector),
        });
    }

    pub fn remove(&mut self, slot: usize) {
        self.scales[slot] = REMOVED;
    }

    pub fn bytes(&self) -> usize {
        self.signs.capacity() * size_of::<Block>() + self.scales.capacity() * size_of::<Scale>()
    }

    /// Returns about `limit` of `slots`: those with the best estimates, including all ties.
    pub fn shortlist(&self, query: &[f32], slots: Range<usize>, limit: usize) -> Vec<usize> {
        let estimates = self.estimates(query, slots.clone());
        // The sample is random, because vectors may arrive in a pattern that a fixed stride would
        // follow.
        let mut random = fastrand::Rng::with_seed(1);
        let mut sample: Vec<_> =
            (0..SAMPLE).map(|_| estimates[random.usize(..estimates.len())]).collect();
        let rank = limit * SAMPLE / estimates.len();
        let minimum = *sample.select_nth_unstable_by(rank, |a, b| b.total_cmp(a)).1;
        slots
            .zip(estimates)
            .filter(|(_, estimate)| *estimate >= minimum)
            .map(|(at, _)| at)
            .collect()
    }

    /// Estimates the similarity of each slot to the query. The query keeps two bits for each value:
    /// its sign, and whether it is large. A large value counts three times.
    fn estimates(&self, query: &[f32], slots: Range<usize>) -> Vec<f32> {
        let offset = self.rotated_offset(query);
        let typical = (dot(&offset, &offset) / offset.len() as f32).sqrt();
        let signs = bits(&offset, |value| value > 0.0);
        let planes: Vec<_> = signs.zip(bits(&offset, |value| value.abs() > typical)).collect();
        let weight = |value: &f32| if value.abs() > typical { 3.0 } else { 1.0 };
        let total: f32 = offset.iter().map(weight).sum();
        let size: f32 = offset.iter().map(|value| value.abs() * weight(value)).sum();
        let unit = dot(&offset, &offset) / size.max(f32::MIN_POSITIVE);

        let sketches = self.signs[slots.start * self.blocks()..].chunks_exact(self.blocks());
        let estimate = |(sketch, scale): (&[Block], &Scale)| {
            let blocks = sketch.iter().zip(&planes);
            let against: u64 =
                blocks.map(|(block, (signs, large))| disagreement(block, signs, large)).sum();
            (total - 2.0 * against as u32 as f32) * unit * scale.factor + scale.along_mean
        };
        sketches.zip(&self.scales[slots]).map(estimate).collect()
    }

    fn blocks(&self) -> usize {
        self.flips[0].len() / BLOCK_BITS
    }

    fn rotated_offset(&self, vector: &[f32]) -> Vec<f32> {
        let bits = self.flips[0].len();
        // Dividing by `bits` keeps the length, because each of the two rounds multiplies it by the
        // square root of `bits`.
        let offset =
            vector.iter().zip(&self.mean).map(|(value, mean)| (value - mean) / bits as f32);
        let mut values: Vec<_> = offset.collect();
        values.resize(bits, 0.0);
        let mut spare = vec![0.0; bits];
        for flips in &self.flips {
            values.iter_mut().zip(flips).for_each(|(value, flip)| *value *= flip);
            // The Walsh-Hadamard transform, in the form whose passes are all alike.
            for _ in 0..bits.ilog2() {
                let (sums, differences) = spare.split_at_mut(bits / 2);
                let pairs = values.as_chunks().0;
                for (([a, b], sum), difference) in pairs.iter().zip(sums).zip(differences) {
                    (*sum, *difference) = (a + b, a - b);
                }
                std::mem::swap(&mut values, &mut spare);
            }
        }
        values
    }
}

fn bits(values: &[f32], is_set: impl Fn(f32) -> bool) -> impl Iterator<Item = Block> {
    values.chunks_exact(BLOCK_BITS).map(move |block| {
        std::array::from_fn(|word| {
            let values = &block[64 * word..][..64];
            values.iter().fold(0, |bits, value| bits << 1 | u64::from(is_set(*value)))
        })
    })
}

/// Counts the signs that differ, with the large ones counted three times. Baseline x86 has no
/// population count instruction, and this code shares most of the steps that `count_ones` would
/// repeat for each word.
fn disagreement(block: &Block, signs: &Block, large: &Block) -> u64 {
    const ODD: u64 = u64::MAX / 3;
    const PAIRS: u64 = u64::MAX / 5;
    const NIBBLES: u64 = u64::MAX / 17;
    const BYTES: u64 = u64::MAX / 257;
    let per_nibble = |bits: u64| {
        let pairs = bits - (bits >> 1 & ODD);
        (pairs & PAIRS) + (pairs >> 2 & PAIRS)
    };
    // A nibble holds at most 12, and a byte at most 8 times 24.
    let mut per_byte = 0;
    for word in 0..block.len() {
        let differing = block[word] ^ signs[word];
        let nibbles = per_nibble(differing) + 2 * per_nibble(differing & large[word]);
        per_byte += (nibbles & NIBBLES) + (nibbles >> 4 & NIBBLES);
    }
    ((per_byte & BYTES) + (per_byte >> 8 & BYTES)).wrapping_mul(u64::MAX / 0xffff) >> 48
}
