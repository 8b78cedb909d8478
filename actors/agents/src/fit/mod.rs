//! Fits, which are the runs that make cascades. A fit asks each model the labelled tasks, and hands
//! the graded replies to `ghostswarm_cascades`.

mod actor;
mod asking;
mod estimate;
mod questions;
mod screening;

pub use ghostswarm_cascades::MIN_TASKS;

pub(crate) use self::{actor::Fitter, estimate::estimate};
