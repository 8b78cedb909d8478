//! [`Services`]: the handles and shared state that every agent and every tool works with.

mod file_texts;
mod handle;
mod hooks;
mod server_tools;
mod summary_locks;
mod tool_settings;
mod unstored_turns;

pub use self::{file_texts::FileTexts, handle::Services, tool_settings::ToolSettings};
pub(crate) use self::{
    handle::SharedState,
    hooks::{MemoryDeleter, SleepHook},
    server_tools::{ServerLink, ServerTools, ToolDescriptor},
};
