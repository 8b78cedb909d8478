//! The tools that agents call, and the registry that offers them.
//!
//! To add a built-in tool, start from `think.rs`, which is the shortest:
//!
//! 1. In a new file here, write the arguments as a struct that derives `Deserialize` and
//!    `JsonSchema`. Its doc comments are the description that the model reads. Declare the module
//!    below.
//! 2. Implement [`Typed`] for the struct. Decide each field of [`Safety`] for your tool rather than
//!    copying it, and set `USES` if the tool does another tool's work, such as running code.
//! 3. List the tool in `built_in.rs`, and add its row at the same position in `RULES`, the table in
//!    that file's test.
//! 4. Describe it under "The tools" in `docs/reference/tools.md`. A test in `tests/structure`
//!    requires that.
//! 5. Test it end to end in Python. `ghost.tool(name, ...)`, from `tests/support/harness.py`, calls
//!    a tool without a model.

mod built_in;
mod check;
mod code;
mod delegate;
mod delegate_agent;
mod files;
mod find;
mod goal_control;
mod images;
mod mcp;
mod memory;
mod projects;
mod read_file;
mod registry;
mod remote_worker;
mod research;
mod safety;
mod schedules;
mod scripts;
mod signal;
mod skills;
mod sleep;
mod system_info;
pub(crate) mod taint;
mod think;
mod tool;
mod web;
mod workspaces;

pub use built_in::is_built_in;
pub(crate) use built_in::is_memory_tool;
pub use check::CheckRunner;
pub(crate) use check::{Changes, CheckWorkspace, CheckedChanges, UNDONE_FOLDER, undo_edits};
pub use find::FOUND_FIELD;
pub(crate) use images::picture_stem;
pub use registry::{ToolInfo, ToolRegistry};
pub(crate) use remote_worker::runs_code;
pub use safety::{LastingChange, OpensUrls, Safety, TextSource, UserData};
pub(crate) use scripts::{can_test_without_approval, note_code, validate_script};
pub(crate) use signal::Signal;
pub use signal::is_goal_control;
pub use tool::{Access, Context, Failure, Spec, Tool, ToolLookup, Typed, describe};
pub(crate) use tool::{is_allowed, is_named};
pub(crate) use workspaces::{
    UnstoredFiles, artifacts, check_request_files, remove_unchanged, write_request_files,
};

pub use crate::services::ToolSettings;
