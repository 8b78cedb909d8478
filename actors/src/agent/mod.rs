//! The agent: the loop that answers a prompt, for a chat and for a swarm's worker alike.

mod chat;
mod client_tools;
mod compact;
mod conform;
mod context;
mod hands;
mod pursuit;
mod repeats;
mod verify;

pub(crate) use chat::Agent;
pub(crate) use conform::{Conformer, is_cut_off};
pub(crate) use context::OUTPUTS_FOLDER;
pub(crate) use pursuit::{Brief, Kit, pursue};
