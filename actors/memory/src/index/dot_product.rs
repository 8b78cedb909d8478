//! The dot product that exact search and sketches share.

/// Computes a dot product. Separate sums let the compiler use vector instructions, because it may
/// not reorder the additions of a single sum.
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    const LANES: usize = 32;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for worker in 0..LANES {
            sums[worker] += a[worker] * b[worker];
        }
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
