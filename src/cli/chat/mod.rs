//! `ghostswarm chat`.

mod args;
mod commands;
mod conversation;
mod prompt;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use console::style;

pub use self::args::Chat;
use self::{commands::Line, conversation::Conversation, prompt::Prompt};
use super::{
    connection::Connection,
    signals::Signals,
    terminal::{print_notice, printable},
};
use crate::{config::ConfigSources, data_dir::DataDir};

impl Chat {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let is_interactive = io::stdin().is_terminal();
        let mut prompt = if is_interactive {
            Prompt::interactive(&data_dir, !self.no_memory)?
        } else {
            Prompt::piped(self.encoding.clone())
        };
        let connection = Connection::open(self.url.as_deref(), data_dir, &sources).await?;
        let ended =
            chat_loop(Conversation::new(&connection, self), &mut prompt, is_interactive).await;
        drop(prompt);
        connection.close().await;
        ended
    }
}

/// Runs the chat loop. An interactive chat goes on after an error or Ctrl-C. A piped one stops,
/// because its later lines would build on the lost reply.
async fn chat_loop(
    mut conversation: Conversation<'_>,
    prompt: &mut Prompt,
    is_interactive: bool,
) -> Result<()> {
    let mut signals = Signals::listen()?;
    conversation.check_model(&conversation.model).await?;
    if is_interactive {
        print_notice(&format!(
            "Talking to {}. /help lists the commands, and Ctrl-D leaves.",
            conversation.model
        ));
    }
    loop {
        let line = tokio::select! {
            line = prompt.next() => line?,
            is_ctrl_c = signals.is_ctrl_c() => match is_ctrl_c && is_interactive {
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
            done = async { conversation.handle(line?).await } => Some(done),
            is_ctrl_c = signals.is_ctrl_c() => match is_ctrl_c && is_interactive {
                true => None,
                false => bail!("cancelled"),
            },
        };
        conversation.finish_turn(done.as_ref().is_some_and(Result::is_err));
        match done {
            Some(Err(error)) if is_interactive => {
                let error = style(printable(&format!("error: {error:#}"))).for_stderr().red();
                eprintln!("{error}");
            }
            Some(done) => done?,
            None => print_notice(" Stopped."),
        }
        if is_interactive {
            eprintln!();
        }
    }
}
