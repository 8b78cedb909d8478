//! Deletes a memory, a run, a conversation or an owner, with everything that holds its text.
//!
//! A deletion is planned on a read connection and written in small commits, so it blocks no other
//! work. The target itself is deleted last, so after a crash the same request finishes the job.

mod deleter;
mod plan;
mod quotes;
mod turns;

pub use deleter::Deleter;
