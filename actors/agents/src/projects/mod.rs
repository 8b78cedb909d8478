//! Projects: task trees that last, each with a folder, notes and a history.

mod command;
mod handle;
mod trees;

pub use command::is_command;
pub use handle::Projects;
pub use trees::Open;
