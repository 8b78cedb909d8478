//! Runs: the one mechanism behind streaming, cancelling, budgets and recovery.
//!
//! Outside code starts and watches runs through [`Runs`]. The code inside a run reaches only its
//! [`Run`]. This module knows the logic of no kind of run: it hands each run to a [`Launcher`], and
//! takes the rules that differ between kinds from a [`RunPolicy`].
//!
//! The files form layers, and each layer uses only those listed before it:
//!
//! 1. Data and decisions: `policy`, `options`, `ledger`, `urls`, `taint_state`, `state`.
//! 2. The inside of a run: `reservation`, `command`, `handle`, `guard`, and the further methods of
//!    [`Run`] in `children`, `effects`, `halt` and `taint`. `remote` carries these over a cluster.
//! 3. The actor's state: `budgets`, `live`, `tree`, `top_up`, `recovery`.
//! 4. The actor: `messages`, and `actor` with its handlers.
//! 5. The outside: `attached`, `client`, `follow`, `starter`.

mod actor;
mod attached;
mod budgets;
mod children;
mod client;
mod command;
mod effects;
mod follow;
mod guard;
mod halt;
mod handle;
mod ledger;
mod live;
mod messages;
mod notes;
mod options;
mod policy;
mod recovery;
mod remote;
mod reservation;
mod starter;
mod state;
mod taint;
mod taint_state;
#[cfg(test)]
mod tests;
mod top_up;
mod tree;
mod urls;

pub use attached::Attached;
pub use children::Children;
pub use client::Runs;
pub use command::Child;
pub use follow::Followed;
pub use guard::{Launcher, RunGuard};
pub use handle::Run;
pub use ledger::{Grant, ReservationRequest};
pub use notes::{MadeFile, Notes};
pub use options::{AttachOptions, Counts, NewRun, OnSubmit, RunSettings, SubmitOptions, Submitted};
pub use policy::{DeadlinePolicy, EndHook, OnExhausted, PolicyLookup, RunPolicy};
pub use recovery::Processes;
pub use remote::{AttemptOutcome, Relay, RemoteRunLease, Request, Response, RunSnapshot};
pub use reservation::Reservation;
pub use starter::RunsStarter;
pub use state::Ended;
pub use taint_state::UrlChange;
pub use urls::is_web_url;
