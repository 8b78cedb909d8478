//! The traits that adapters implement. Tests implement them with scripted fakes.

mod broker;
mod command_files;
mod container;
mod documents;
mod embedder;
mod model;
mod tool_server;
mod web;
mod webhook;

pub use broker::*;
pub use command_files::*;
pub use container::*;
pub use documents::*;
pub use embedder::*;
pub use model::*;
pub use tool_server::*;
pub use web::*;
pub use webhook::*;
