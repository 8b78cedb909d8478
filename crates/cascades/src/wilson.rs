//! Wilson's score interval, which stays sound for few tasks and near 0 or 1.

use ghostswarm_protocol::Share;

use crate::data::rounded;

const Z_OF_95_PERCENT: f64 = 1.96;

/// Returns the bound that is `z` standard scores from the share. A negative `z` gives the lower.
pub(crate) fn bound(right: f64, tasks: f64, z: f64) -> f64 {
    let spread = z * (right * (tasks - right).max(0.0) / tasks.max(1.0) + z * z / 4.0).sqrt();
    ((right + z * z / 2.0 + spread) / (tasks + z * z)).clamp(0.0, 1.0)
}

pub(crate) fn share(outcomes: impl IntoIterator<Item = bool>) -> Share {
    let count = |(right, tasks): (f64, f64), is_right| (right + f64::from(is_right), tasks + 1.0);
    let (right, tasks) = outcomes.into_iter().fold((0.0, 0.0), count);
    Share {
        value: rounded(right / tasks.max(1.0)),
        interval: [-Z_OF_95_PERCENT, Z_OF_95_PERCENT].map(|z| rounded(bound(right, tasks, z))),
    }
}
