//! The `Runs` actor. `runs_actor` holds its state and supervision, and the other files hold its
//! message handlers.

mod admission;
mod commands;
mod control;
mod runs_actor;

pub(super) use runs_actor::RunsActor;
