//! The SQLite database that holds all durable state. One thread writes, and reads run on a few
//! others.
//!
//! A read or a write is a closure that receives a [`Tx`] and passes it to the table modules, which
//! hold the SQL.

pub mod answers;
pub mod approvals;
pub mod attached_files;
pub mod batches;
pub mod call_extras;
pub mod cascades;
mod columns;
mod connection;
pub mod conversations;
mod copies;
pub mod deliveries;
mod disk_headroom;
pub mod erase;
mod error;
pub mod eval_journals;
pub mod evals;
mod extras_cache;
mod handle;
pub mod journal;
pub mod link_secret;
pub mod memory;
pub mod message_tree;
pub mod messages;
mod open;
pub mod projects;
pub mod responses;
pub mod retention;
pub mod run_text;
pub mod runs;
pub mod schedules;
mod schema;
pub mod slack;
pub mod sleeps;
pub mod spend;
pub mod start_over;
pub mod taint;
pub mod turn_files;
mod tx;
mod vfs;
mod wal;
mod writer;

pub use self::{
    connection::inspect,
    copies::snapshot,
    error::StoreError,
    handle::{StorageStatus, Store},
    open::{count_rows, in_memory},
    tx::{Error, Result, Tx, invalid, not_found},
};
