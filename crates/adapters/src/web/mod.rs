//! Searching the web, reading its pages, and sending to webhooks.

pub(crate) mod declared_encoding;
pub(crate) mod document;
mod extract;
mod fetch;
pub mod guard;
mod html;
pub mod parser;
mod pdf;
#[cfg(test)]
pub(crate) mod samples;
#[cfg(test)]
mod scripted;
mod search;
pub(crate) mod sections;
mod webhook;

pub use self::{
    fetch::Fetcher,
    search::{Provider, Search},
    webhook::Webhooks,
};
