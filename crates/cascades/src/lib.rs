//! The statistics of cascades, as plain functions.
//!
//! For each set of models that has replied, a conditional logit gives the chance of each distinct
//! answer and of "none of these". [`fit`] learns its weights, the order of the models and the
//! thresholds from labelled tasks, and [`leader`] applies them to a job's replies.
//!
//! This is a crate of its own so that it can be optimised in a debug build too.

mod corrections;
mod data;
mod fitting;
mod learner;
mod logit;
mod notes;
mod orders;
mod policy;
mod report;
mod signs;
#[cfg(test)]
mod tests;
mod wilson;

pub use self::{
    data::{Example, Labelled, MAX_STEPS, MIN_TASKS, Reading, Reply},
    fitting::fit,
    signs::{Leader, leader},
};
