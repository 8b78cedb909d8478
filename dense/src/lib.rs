//! A linear layer in whole numbers: weights of 8 bits, and inputs of about 15.
//!
//! Such weights are a quarter of the size to fetch, and a processor multiplies two at once. Inputs
//! keep more bits, since a few of BERT's are far larger than the rest.
//!
//! It is a crate of its own so that debug builds can optimise it.

use std::array;

/// Tokens are multiplied so many at once, by so many rows. The sums then fit in vector registers.
pub const TOKENS: usize = 8;
pub const ROWS: usize = 8;

/// Two successive inputs of each token, or two successive weights of a row.
type Inputs = [[i16; 2]; TOKENS];
type Weights = [i16; 2];
type Sums = [i32; TOKENS];

/// Its numbers of inputs and of outputs are multiples of [`ROWS`].
pub struct Dense {
    /// For each block of rows, and in that each pair of inputs, each row's two weights.
    weights: Vec<i8>,
    /// What 1 stands for in each row.
    steps: Vec<f32>,
    biases: Vec<f32>,
}

impl Dense {
    /// Takes the weights row after row.
    pub fn new(rows: &[f32], biases: Vec<f32>) -> Self {
        let inputs = rows.len() / biases.len();
        let row_step =
            |row: &[f32]| step(row.iter().fold(0, |peak, it| peak.max(size(*it))), 127.0);
        let steps: Vec<_> = rows.chunks_exact(inputs).map(row_step).collect();
        let mut weights = Vec::with_capacity(rows.len());
        for (block, steps) in rows.chunks_exact(ROWS * inputs).zip(steps.chunks_exact(ROWS)) {
            for at in (0..inputs).step_by(2) {
                for (row, step) in block.chunks_exact(inputs).zip(steps) {
                    weights.extend([row[at], row[at + 1]].map(|it| rounded(it / step) as i8));
                }
            }
        }
        Self { weights, steps, biases }
    }

    /// Each column of `input`, and of the result, is a token. They are a multiple of [`TOKENS`].
    pub fn apply(&self, input: &[f32]) -> Vec<f32> {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new() {
            use pulp::cast;
            return simd.vectorize(
                #[inline(always)]
                || {
                    self.product(input, |sums, weights, inputs| {
                        let weights = simd.avx._mm256_set1_epi32(cast(weights));
                        let products = simd.avx2._mm256_madd_epi16(weights, cast(inputs));
                        cast(simd.avx2._mm256_add_epi32(cast(sums), products))
                    })
                },
            );
        }
        self.product(input, add_products)
    }

    #[inline(always)]
    fn product(&self, input: &[f32], add: impl Fn(Sums, Weights, Inputs) -> Sums) -> Vec<f32> {
        let inputs = self.weights.len() / self.biases.len();
        let width = input.len() / inputs;
        let (tokens, token_steps) = in_whole_numbers(input, inputs);
        let mut output = vec![0.0; self.biases.len() * width];
        let mut widened = vec![[[0; 2]; ROWS]; inputs / 2];
        let blocks = self.weights.chunks_exact(ROWS * inputs);
        for (block, output) in blocks.zip(output.chunks_exact_mut(ROWS * width)) {
            let cells = widened.as_flattened_mut().as_flattened_mut().iter_mut();
            cells.zip(block).for_each(|(cell, weight)| *cell = i16::from(*weight));
            for (at, tokens) in tokens.chunks_exact(inputs / 2).enumerate() {
                let mut sums = [[0; TOKENS]; ROWS];
                for (weights, inputs) in widened.iter().zip(tokens) {
                    for (sums, weights) in sums.iter_mut().zip(weights) {
                        *sums = add(*sums, *weights, *inputs);
                    }
                }
                for (row, sums) in sums.iter().enumerate() {
                    output[row * width..].as_chunks_mut().0[at] = sums.map(|sum| sum as f32);
                }
            }
        }
        let rows = output.chunks_exact_mut(width).zip(&self.steps).zip(&self.biases);
        for ((row, step), bias) in rows {
            row.iter_mut().zip(&token_steps).for_each(|(sum, by)| *sum = *sum * by * step + bias);
        }
        output
    }
}

fn add_products(sums: Sums, weights: Weights, inputs: Inputs) -> Sums {
    let product = |token: usize, at: usize| i32::from(weights[at]) * i32::from(inputs[token][at]);
    array::from_fn(|token| sums[token] + product(token, 0) + product(token, 1))
}

/// The inputs of each block of tokens in turn, and what 1 stands for in each token.
#[inline(always)]
fn in_whole_numbers(input: &[f32], inputs: usize) -> (Vec<Inputs>, Vec<f32>) {
    let width = input.len() / inputs;
    let mut peaks = vec![0; width];
    for row in input.chunks_exact(width) {
        peaks.iter_mut().zip(row).for_each(|(peak, value)| *peak = size(*value).max(*peak));
    }
    // No sum of products can then overflow.
    let largest = (i32::MAX as usize / (128 * inputs)).min(i16::MAX as usize) as f32;
    let steps: Vec<_> = peaks.into_iter().map(|peak| step(peak, largest)).collect();
    let mut tokens = Vec::with_capacity(input.len() / (2 * TOKENS));
    for (at, steps) in steps.as_chunks::<TOKENS>().0.iter().enumerate() {
        for pair in input.chunks_exact(2 * width) {
            let [first, second] = [pair, &pair[width..]].map(|row| row.as_chunks::<TOKENS>().0[at]);
            tokens.push(array::from_fn(|token| {
                [rounded(first[token] / steps[token]), rounded(second[token] / steps[token])]
            }));
        }
    }
    (tokens, steps)
}

/// Ordered as magnitudes are, with what is no number above all, so that damage is not rounded away.
fn size(value: f32) -> u32 {
    value.abs().to_bits()
}

fn step(peak_size: u32, largest: f32) -> f32 {
    f32::from_bits(peak_size) / largest + f32::MIN_POSITIVE
}

fn rounded(value: f32) -> i16 {
    // Adding this leaves the nearest whole number in the lowest bits, and vectorises, unlike a cast.
    (value + (3 << 22) as f32).to_bits() as i16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_give_the_product_to_within_its_rounding() {
        let (outputs, inputs, width) = (2 * ROWS, 5 * ROWS, 3 * TOKENS);
        let mut chance = fastrand::Rng::with_seed(1);
        let mut draw = |count| (0..count).map(|_| chance.f32() * 2.0 - 1.0).collect::<Vec<_>>();
        let (rows, biases, input) = (draw(outputs * inputs), draw(outputs), draw(inputs * width));
        let dense = Dense::new(&rows, biases.clone());
        let output = dense.apply(&input);
        assert_eq!(output, dense.product(&input, add_products));
        for (at, found) in output.iter().enumerate() {
            let (row, token) = (at / width, at % width);
            let terms = (0..inputs).map(|at| rows[row * inputs + at] * input[at * width + token]);
            assert!((terms.sum::<f32>() + biases[row] - found).abs() < 0.04, "{at}");
        }
    }

    #[test]
    fn the_largest_sums_do_not_overflow_and_damage_shows() {
        let (mut rows, input) = (vec![1.0; ROWS * 4096], vec![-3.0; 4096 * TOKENS]);
        rows[0] = f32::NAN;
        let output = Dense::new(&rows, vec![0.0; ROWS]).apply(&input);
        assert!(output[0].is_nan() && (output[TOKENS] + 3.0 * 4096.0).abs() < 0.1);
    }
}
