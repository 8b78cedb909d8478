//! The steps between BERT's matrix products, in forms that the compiler vectorises. candle's own
//! call the maths library for each value, and wake other threads for little work.
//!
//! A matrix is its rows one after another, and each column belongs to a token.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Gives each column a mean of 0 and a variance of 1, and then each row its scale and shift.
pub fn normalise_columns(values: &mut [f32], scales: &[f32], shifts: &[f32], epsilon: f32) {
    let (width, share) = (values.len() / scales.len(), 1.0 / scales.len() as f32);
    let (mut means, mut spreads) = (vec![0.0; width], vec![epsilon; width]);
    for row in values.chunks_exact(width) {
        means.iter_mut().zip(row).for_each(|(mean, value)| *mean += value * share);
    }
    for row in values.chunks_exact_mut(width) {
        for ((value, mean), spread) in row.iter_mut().zip(&means).zip(&mut spreads) {
            *value -= mean;
            *spread += *value * *value * share;
        }
    }
    spreads.iter_mut().for_each(|spread| *spread = spread.sqrt().recip());
    for ((row, scale), shift) in values.chunks_exact_mut(width).zip(scales).zip(shifts) {
        row.iter_mut().zip(&spreads).for_each(|(value, by)| *value = *value * by * scale + shift);
    }
}

/// The softmax of each column times `scale`.
pub fn soften_columns(values: &mut [f32], width: usize, scale: f32) {
    let (mut peaks, mut sums) = (vec![f32::MIN; width], vec![0.0; width]);
    for row in values.chunks_exact(width) {
        peaks.iter_mut().zip(row).for_each(|(peak, value)| *peak = peak.max(*value));
    }
    for row in values.chunks_exact_mut(width) {
        for ((value, peak), sum) in row.iter_mut().zip(&peaks).zip(&mut sums) {
            *value = exp((*value - peak) * scale);
            *sum += *value;
        }
    }
    for row in values.chunks_exact_mut(width) {
        row.iter_mut().zip(&sums).for_each(|(value, sum)| *value /= sum);
    }
}

/// With the error function of Abramowitz and Stegun, 7.1.28.
pub fn gelu(value: f32) -> f32 {
    let x = value.abs() * FRAC_1_SQRT_2;
    let high = 0.000_152_014_3 + x * (0.000_276_567_2 + x * 0.000_043_063_8);
    let base = 1.0 + x * (0.070_523_08 + x * (0.042_282_01 + x * (0.009_270_527 + x * high)));
    let fourth = (base * base) * (base * base);
    let erf = 1.0 - 1.0 / ((fourth * fourth) * (fourth * fourth));
    0.5 * (value + value.abs() * erf)
}

/// For powers up to 0. It stops short of the tiny numbers at which processors slow down.
fn exp(power: f32) -> f32 {
    // Adding this rounds to a whole number, which then stands in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let doublings = if power < -30.0 { -30.0 } else { power } * LOG2_E;
    let rounded = doublings + ROUNDER;
    let x = (doublings - (rounded - ROUNDER)) * LN_2;
    let series =
        1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0)))));
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}
