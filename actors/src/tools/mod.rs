//! Tools. To add one, implement [`Typed`] in a file here and list it in `toolbox::built_in`.

mod code;
mod delegate;
mod delegate_agent;
mod files;
mod find;
mod lent;
mod memory;
mod own;
mod projects;
mod remote;
mod research;
mod schedules;
mod settings;
mod skills;
mod sleep;
mod small;
mod steering;
mod tool;
mod toolbox;
mod trial;
mod web;
mod workspaces;

pub use find::FOUND_FIELD;
pub(crate) use lent::{Lender, ToolCard, runs_code};
pub(crate) use own::{gate, may_test_unasked, note_code};
pub use settings::ToolSettings;
pub(crate) use sleep::Bedtime;
pub(crate) use steering::Signal;
pub use steering::is_steering;
pub(crate) use tool::is_allowed;
pub use tool::{Access, Context, Failure, Spec, Tool, Typed, describe};
pub(crate) use toolbox::is_named;
pub use toolbox::{ToolInfo, Toolbox, is_built_in};
pub use trial::Trial;
pub(crate) use workspaces::{artifacts, stock};
