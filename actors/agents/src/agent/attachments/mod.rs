//! Gives a model the files that are attached to its messages, for chats and swarms alike. Each file
//! is saved in the workspace as it is, and its text takes its place in the prompt.

mod copies;
mod excerpt;
mod replacements;
mod source;

pub(crate) use self::{
    copies::{remove_attachments, remove_unstored_attachments},
    replacements::{Attachments, Recipient},
    source::inline_uploads,
};
