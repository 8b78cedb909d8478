//! `ghostswarm chat`.

mod commands;
mod conversation;
mod prompt;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use clap::Args;
use console::style;
use ghostswarm_protocol::{Job, Usd};

use self::{commands::Line, conversation::Conversation, prompt::Prompt};
use super::{
    ask::strategies, connection::Connection, follow::printable, input::dollars, watch::Signals,
};
use crate::{config::Sources, home::Home};

#[derive(Args)]
pub struct Chat {
    /// Let a swarm answer, with this strategy
    #[arg(long, value_name = "STRATEGY", value_parser = strategies())]
    swarm: Option<String>,
    /// The most answers that a swarm draws
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Job::MOST_SAMPLES)))]
    samples: Option<u32>,
    /// Let this agent of the config answer
    #[arg(long, value_name = "NAME", conflicts_with = "swarm")]
    agent: Option<String>,
    /// Instructions for the whole conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The end user whose memory and files it uses
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Neither remember the conversation nor recall anything for it
    #[arg(long)]
    no_memory: bool,
    /// The most to spend on each reply, in dollars. The node needs a price
    #[arg(long, value_name = "X", value_parser = dollars)]
    budget_usd: Option<Usd>,
    /// Talk to the ghostswarm server at this address, with --api-key
    #[arg(long)]
    url: Option<String>,
    /// Print each finished run as a line of JSON, in place of its text
    #[arg(long)]
    json: bool,
}

impl Chat {
    pub async fn run(self, home: Home, sources: Sources) -> Result<()> {
        let is_typed = io::stdin().is_terminal();
        let mut prompt =
            if is_typed { Prompt::typed(&home, !self.no_memory)? } else { Prompt::piped() };
        let connection = Connection::open(self.url.as_deref(), home, &sources).await?;
        let ended = converse(Conversation::new(&connection, self), &mut prompt, is_typed).await;
        drop(prompt);
        connection.close().await;
        ended
    }
}

/// A person goes on after an error or Ctrl-C. A script's later lines would build on the lost reply.
async fn converse(mut talk: Conversation<'_>, prompt: &mut Prompt, is_typed: bool) -> Result<()> {
    let mut signals = Signals::listen()?;
    talk.check_model(&talk.model).await?;
    if is_typed {
        aside(&format!("Talking to {}. /help lists the commands, and Ctrl-D leaves.", talk.model));
    }
    loop {
        let line = tokio::select! {
            line = prompt.next() => line?,
            is_ctrl_c = signals.is_ctrl_c() => match is_ctrl_c && is_typed {
                true => continue,
                false => bail!("cancelled"),
            },
        };
        let line = match line.as_deref().map(Line::parse) {
            None | Some(Ok(Line::Quit)) => return Ok(()),
            Some(Ok(Line::Blank)) => continue,
            Some(line) => line,
        };
        let done = tokio::select! {
            done = async { talk.obey(line?).await } => Some(done),
            is_ctrl_c = signals.is_ctrl_c() => match is_ctrl_c && is_typed {
                true => None,
                false => bail!("cancelled"),
            },
        };
        talk.settle(done.as_ref().is_some_and(Result::is_err));
        match done {
            Some(Err(error)) if is_typed => {
                let error = style(printable(&format!("error: {error:#}"))).for_stderr().red();
                eprintln!("{error}");
            }
            Some(done) => done?,
            None => aside(" Stopped."),
        }
        if is_typed {
            eprintln!();
        }
    }
}

fn aside(text: &str) {
    eprintln!("{}", style(printable(text)).for_stderr().dim());
}
