//! Runs: the one mechanism behind streaming, cancelling, budgets and recovery.
//!
//! [`Runs`] is how the outside starts and watches them. [`Run`] is all that the code inside one
//! can reach. This module knows no kind's logic; it hands each run to a [`Launcher`].

mod actor;
mod budgets;
mod children;
mod client;
mod effects;
mod follow;
mod halt;
mod handle;
mod ledger;
mod loan;
mod recovery;
mod relay;
mod reservation;
mod taint;
mod top_up;
mod tree;
mod urls;

pub use children::{Child, Children};
pub use client::{
    AttachOptions, Attached, Counts, NewRun, OnSubmit, RunSettings, Runs, SubmitOptions, Submitted,
};
pub use follow::Followed;
pub use handle::{Ended, Launcher, Run, RunGuard};
pub use ledger::ReservationRequest;
pub use loan::{Over, RemoteRunLease};
pub use recovery::Holders;
pub use relay::{Relay, Request, Response, Standing};
pub use reservation::Reservation;
pub use taint::UrlChange;
pub use urls::is_web_url;
