//! OpenAI's Responses API.

mod client_tools;
mod content;
mod json;
mod options;
mod output;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use self::{
    client_tools::ClientTools,
    options::{read_format, read_tool_choice, write_format, write_tool, write_tool_choice},
    output::{Body, Item, Part, Status, Usage, token_counts},
    read::{Input, Output, pair_calls},
    write::input_items,
};
