//! Searching the web, reading its pages, and sending to webhooks.

pub mod charset;
pub mod extract;
mod fetch;
pub mod guard;
mod html;
pub mod parser;
mod pdf;
#[cfg(test)]
pub mod samples;
#[cfg(test)]
mod scripted;
mod search;
pub mod sections;
mod webhook;

pub use self::{
    fetch::Fetcher,
    search::{Provider, Search},
    webhook::Webhooks,
};
