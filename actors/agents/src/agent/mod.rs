//! The agent: the loop that answers a prompt, for a chat, a swarm's worker and a goal alike.
//!
//! Start reading at `agent_loop`. `turn` holds what comes before and after the loop, and `chat`
//! puts both together for a chat request.

mod actor;
mod agent_loop;
mod anonymous;
mod attachments;
mod chat;
pub(crate) mod client_tools;
mod compact;
mod conversation;
mod failure_recorder;
mod format_enforcer;
mod image_descriptions;
mod loop_policy;
mod plain;
mod project;
mod repeats;
mod request;
mod review;
mod start;
mod taint;
mod tool_executor;
mod tool_offer;
mod turn;
mod verify;

pub(crate) use actor::Agent;
pub(crate) use agent_loop::{run_agent, run_agent_with};
pub(crate) use attachments::{
    Attachments, Recipient, remove_attachments, remove_unstored_attachments,
};
pub(crate) use conversation::OUTPUTS_FOLDER;
pub(crate) use format_enforcer::{FormatEnforcer, is_cut_off};
pub(crate) use loop_policy::{Iteration, LoopPolicy};
pub(crate) use project::add_to_prompt as add_project_to_prompt;
pub(crate) use request::AgentRequest;
pub(crate) use start::{AlreadyStarted, RunSlot, Start};
pub(crate) use tool_executor::recorded_call;
pub(crate) use turn::{Turn, TurnInput, finish_turn, prepare_turn};
pub(crate) use verify::{Judgement, verify_answer};
