//! Anthropic's Messages API.

mod block;
mod read_messages;
mod read_request;
mod reply;
mod request;
mod write_messages;

pub use self::{
    block::{Block, Body, Position, Source, input_of},
    read_messages::OWN_SIGNATURE,
    read_request::Translation,
    reply::{BlockDelta, Event, MessagesReply, MessagesUsage, Stop},
    request::{
        MessagesRequest, Metadata, OutputConfig, ThinkingConfig, Tool, ToolChoice, ToolMode, Turn,
        TurnRole, budget_of_effort,
    },
    write_messages::write_messages,
};
