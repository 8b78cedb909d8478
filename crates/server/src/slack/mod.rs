//! The Slack app, which uses Socket Mode and starts the same chat runs as the HTTP API.
//!
//! A message passes through `socket`, `intake`, the store, `threads`, `turn` and `reply`, in that
//! order. The results of jobs, goals and schedules come from the `WebhookDispatcher`, through
//! `report`.

mod active_threads;
mod address;
mod api;
mod app;
mod approvals;
mod bot;
mod destination;
mod envelope;
mod files;
mod intake;
mod login_check;
mod markup;
mod pages;
mod question;
mod rate_limit;
mod reply;
mod report;
mod settings;
mod socket;
mod threads;
mod turn;

pub use self::{
    address::Address,
    app::{Slack, SlackStatus},
    login_check::check_login,
    settings::{AllowList, SlackLogin, SlackSettings},
};
