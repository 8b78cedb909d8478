//! The report of an evaluation, for the terminal and as an HTML page.

mod page;
mod plot;
mod text;

pub use self::{page::html, text::text};
