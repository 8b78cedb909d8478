//! The agent: the loop that answers a prompt, for a chat, a swarm's worker and a goal alike.

mod anonymous;
mod chat;
mod client_tools;
mod compact;
mod conform;
mod context;
mod hands;
mod project;
mod pursuit;
mod repeats;
mod setback;
mod sight;
mod steer;
mod taint;
mod verify;

pub(crate) use anonymous::AnonymousTurn;
pub(crate) use chat::Agent;
pub(crate) use conform::{Conformer, is_cut_off};
pub(crate) use context::OUTPUTS_FOLDER;
pub(crate) use hands::recorded_call;
pub(crate) use pursuit::{AgentRequest, Services, run_agent, run_agent_with};
pub(crate) use steer::{LoopPolicy, Step};
pub(crate) use taint::{TaintedTurn, inherit_from_last_firing};
pub(crate) use verify::{Judgement, weigh};
