//! OpenAI's chat completions API.

mod received;
mod sent;
pub(crate) mod usage;

pub use received::{ChatMessage, InvalidField};
pub use sent::{SentCall, SentMessage, messages_to_send};
pub use usage::{CompletionUsage, token_counts};
