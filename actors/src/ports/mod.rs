//! The traits that adapters fill. Tests fill them with scripts.

mod container;
mod model;
mod tool_server;
mod web;

pub use container::*;
pub use model::*;
pub use tool_server::*;
pub use web::*;
