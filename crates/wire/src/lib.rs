//! The JSON of the model APIs that ghostswarm both serves and calls, and its translation to and
//! from the neutral messages. The server and the providers share these types, and add only HTTP.

pub mod anthropic;
pub mod chat;
pub mod responses;
