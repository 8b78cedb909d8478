//! Searching the web, reading its pages, and sending to webhooks.

pub(crate) mod extract;
mod fetch;
pub mod guard;
mod html;
#[cfg(test)]
mod scripted;
mod search;
mod webhook;

pub use self::{
    fetch::Fetcher,
    search::{Provider, Search},
    webhook::Webhooks,
};
