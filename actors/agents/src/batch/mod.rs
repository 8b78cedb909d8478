//! Batches: one run, one budget, and one job for each row.
//!
//! A batch replays no steps of its own. Which rows are still to do is read from the store, so a
//! first start, a restart and the end of a pause are all the same.

mod actor;
mod dispatcher;
mod driver;
mod eval_rows;
mod handle;
mod outage;

pub(crate) use driver::check_total;
pub(crate) use handle::Batches;
pub use handle::LiveBatch;
