//! Searching the web and reading its pages.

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

pub use self::{
    fetch::Fetcher,
    search::{Provider, Search},
};
