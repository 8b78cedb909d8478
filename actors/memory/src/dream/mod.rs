//! Memory consolidation, which runs during a sleep. The work is done in small steps, because a
//! request may interrupt the sleep at any await.
//!
//! Each step is one commit, which holds its changes, their entries in the sleep's report, and a
//! mark that the step was tried. Undoing a sleep keeps that mark, so no later sleep repeats the
//! step.

mod correction;
pub(crate) mod decay;
mod duplicates;
mod fact_relation;
mod light_sleep;
mod reversal;
pub(crate) mod rules;
mod scan;
mod steps;
pub(crate) mod summaries;
mod supersession;
mod transaction;
mod undo;

pub use self::undo::undo;
