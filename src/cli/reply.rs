//! One turn of a chat, shown as it streams: its text on standard output, and the rest on standard
//! error.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use console::style;
use ghostswarm_protocol::{Artifact, Finish, Output, RunView, Usage, Usd};
use ghostswarm_server::http;
use reqwest::Method;
use serde_json::Value;

use super::{
    connection::{Connection, Events},
    follow::{handles_approvals, until_ended},
    tally,
    terminal::printable,
};

/// The start of the server's note on how to approve a call. It is hidden if this command asks the
/// user itself.
const APPROVAL_INSTRUCTIONS: &str = "\nAnswer with POST /api/approvals/";

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Text,
    Reasoning,
}

/// The part of a reply that has arrived. Dropping it ends any unfinished line on the screen.
pub struct Reply {
    pub text: String,
    shows_text: bool,
    /// The channel that was written last, if its line is unfinished.
    mid_line: Option<Channel>,
}

impl Reply {
    pub fn new(shows_text: bool) -> Self {
        Self { text: String::new(), shows_text, mid_line: None }
    }

    /// Posts a chat request, and returns its run once that has ended. Dropping the future closes
    /// the connection, which cancels the run.
    pub async fn stream(&mut self, connection: &Connection, mut request: Value) -> Result<RunView> {
        request["stream"] = true.into();
        let response =
            connection.send(Method::POST, "/v1/chat/completions", Some(&request)).await?;
        let id = response.headers().get(http::RUN_HEADER).and_then(|id| id.to_str().ok());
        let id = id.context("the server names no run; is it ghostswarm?")?.into();
        let show = async {
            let mut chunks = Events::of(response);
            while let Some(chunk) = chunks.next().await? {
                let [reasoning, text] = ["reasoning_content", "content"]
                    .map(|field| chunk["choices"][0]["delta"][field].as_str().unwrap_or_default());
                if !(reasoning.contains(APPROVAL_INSTRUCTIONS) && handles_approvals(connection)) {
                    self.show(Channel::Reasoning, reasoning)?;
                }
                self.text += text;
                if self.shows_text {
                    self.show(Channel::Text, text)?;
                }
            }
            Ok(())
        };
        // The join is biased, so that the text that led to an approval request is on the screen
        // before the request.
        tokio::try_join!(biased; show, until_ended(connection, &id, false)).map(|((), run)| run)
    }

    fn show(&mut self, channel: Channel, delta: &str) -> io::Result<()> {
        let delta = printable(delta);
        if delta.is_empty() {
            return Ok(());
        }
        // In a terminal both channels share the screen, so a change of channel must start a new
        // line.
        let switches_channel = match self.mid_line {
            Some(Channel::Reasoning) => channel == Channel::Text,
            Some(Channel::Text) => channel == Channel::Reasoning && io::stdout().is_terminal(),
            None => false,
        };
        if switches_channel && !delta.starts_with('\n') {
            writeln!(io::stderr())?;
        }
        self.mid_line = (!delta.ends_with('\n')).then_some(channel);
        match channel {
            Channel::Reasoning => write!(io::stderr(), "{}", style(delta).for_stderr().dim()),
            Channel::Text => write!(io::stdout(), "{delta}").and_then(|()| io::stdout().flush()),
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let is_open = self.shows_text && !self.text.is_empty() && !self.text.ends_with('\n');
        if is_open && (self.mid_line == Some(Channel::Text) || !io::stdout().is_terminal()) {
            let _ = writeln!(io::stdout());
        }
        if self.mid_line == Some(Channel::Reasoning) {
            let _ = writeln!(io::stderr());
        }
    }
}

/// Formats what follows an answer on standard error: the votes, the files that the run made, and
/// its cost.
pub fn footer(run: &RunView) -> String {
    let (note, artifacts) = match &run.output {
        Some(Output::Swarm(swarm)) => (tally::summary(swarm), &swarm.artifacts[..]),
        Some(Output::Chat(chat)) if chat.finish_reason == Finish::Length => {
            ("The reply was cut off at its limit of tokens.\n".into(), &chat.artifacts[..])
        }
        Some(Output::Chat(chat)) => (String::new(), &chat.artifacts[..]),
        _ => (String::new(), &[][..]),
    };
    let used = style(format!("Used {}", describe(run.usage))).for_stderr().dim();
    format!("{note}{}{used}", printable(&files(artifacts)))
}

pub fn files(artifacts: &[Artifact]) -> String {
    artifacts
        .iter()
        .map(|Artifact { path, url, .. }| format!("Made {path}, which a server gives at {url}\n"))
        .collect()
}

pub fn describe(usage @ Usage { total_tokens, calls, usd, estimated, .. }: Usage) -> String {
    let about = if estimated { "about " } else { "" };
    let money = if usd == Usd::default() { String::new() } else { format!(", {usd}") };
    let held = held(usage).map(|held| format!("; {held}")).unwrap_or_default();
    format!(
        "{about}{total_tokens} tokens in {calls} call{}{money}{held}",
        if calls == 1 { "" } else { "s" }
    )
}

/// Describes the budget that is held for calls of unknown cost, if there were any.
pub fn held(Usage { held_tokens, held_usd, .. }: Usage) -> Option<String> {
    let money = if held_usd == Usd::default() { String::new() } else { format!(" ({held_usd})") };
    (held_tokens > 0)
        .then(|| format!("{held_tokens} more tokens{money} held for calls of unknown cost"))
}
