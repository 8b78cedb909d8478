//! Projects are persistent task trees, each with a folder, notes and a history.

mod cache;
mod command;
mod handle;

pub use cache::OpenProject;
pub use command::is_command;
pub use handle::Projects;
