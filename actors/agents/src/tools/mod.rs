//! Tools. To add one, implement [`Typed`] in a file here and list it in `built_in.rs`.

mod built_in;
mod check;
mod code;
mod delegate;
mod delegate_agent;
mod files;
mod find;
mod images;
mod mcp;
mod memory;
mod projects;
mod registry;
mod remote_worker;
mod research;
mod schedules;
mod scripts;
mod signal;
mod skills;
mod sleep;
mod steering;
mod system_info;
pub(crate) mod taint;
mod think;
mod tool;
mod web;
mod workspaces;

pub use built_in::is_built_in;
pub use check::CheckRunner;
pub(crate) use check::{Changes, CheckWorkspace, CheckedChanges, UNDONE_FOLDER, undo_edits};
pub use find::FOUND_FIELD;
pub(crate) use images::picture_stem;
pub use registry::{ToolInfo, ToolRegistry};
pub(crate) use remote_worker::runs_code;
pub(crate) use scripts::{can_test_without_approval, note_code, validate_script};
pub(crate) use signal::Signal;
pub use signal::is_steering;
pub use tool::{Access, Context, Failure, Spec, Tool, ToolLookup, Typed, describe};
pub(crate) use tool::{is_allowed, is_named};
pub(crate) use workspaces::{UnstoredFiles, artifacts, remove_unchanged, write_request_files};

pub use crate::services::ToolSettings;
