//! The flags of `ghostswarm chat`.

use clap::Args;
use ghostswarm_protocol::{Job, Usd};

use crate::cli::input::{TextEncoding, dollars, strategies};

#[derive(Args)]
pub struct Chat {
    /// Let a swarm answer, with this strategy
    #[arg(long, value_name = "STRATEGY", value_parser = strategies())]
    pub(super) swarm: Option<String>,
    /// The most answers that a swarm draws
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Job::MAX_SAMPLES)))]
    pub(super) samples: Option<u32>,
    /// Let this agent of the config answer
    #[arg(long, value_name = "NAME", conflicts_with = "swarm")]
    pub(super) agent: Option<String>,
    /// Instructions for the whole conversation
    #[arg(long, value_name = "TEXT")]
    pub(super) system: Option<String>,
    /// The end user whose memory and files it uses
    #[arg(long, value_name = "NAME")]
    pub(super) user: Option<String>,
    /// Neither remember the conversation nor recall anything for it
    #[arg(long)]
    pub(super) no_memory: bool,
    /// The most to spend on each reply, in dollars. The node needs a price
    #[arg(long, value_name = "X", value_parser = dollars)]
    pub(super) budget_usd: Option<Usd>,
    #[command(flatten)]
    pub(super) encoding: TextEncoding,
    /// Talk to the ghostswarm server at this address, with --api-key
    #[arg(long)]
    pub(super) url: Option<String>,
    /// Print each finished run as a line of JSON, in place of its text
    #[arg(long)]
    pub(super) json: bool,
}
