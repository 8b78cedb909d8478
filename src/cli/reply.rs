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
    follow::{printable, takes_approvals, until_ended},
    tally,
};

/// How the server tells a client that cannot ask its user where to give a yes.
const HOW_TO_APPROVE: &str = "\nAnswer with POST /api/approvals/";

#[derive(Clone, Copy, PartialEq)]
enum Voice {
    Text,
    Aside,
}

/// What has arrived of a reply. Dropping it ends the line that it was writing.
pub struct Reply {
    pub text: String,
    shows_text: bool,
    /// Who wrote last, if their line is not ended.
    mid_line: Option<Voice>,
}

impl Reply {
    pub fn new(shows_text: bool) -> Self {
        Self { text: String::new(), shows_text, mid_line: None }
    }

    /// Posts a chat request, and gives its run once that has ended. Dropping the future hangs up,
    /// which cancels the run.
    pub async fn stream(&mut self, connection: &Connection, mut request: Value) -> Result<RunView> {
        request["stream"] = true.into();
        let response =
            connection.send(Method::POST, "/v1/chat/completions", Some(&request)).await?;
        let id = response.headers().get(http::RUN_HEADER).and_then(|id| id.to_str().ok());
        let id = id.context("the server names no run; is it ghostswarm?")?.into();
        let show = async {
            let mut chunks = Events::of(response);
            while let Some(chunk) = chunks.next().await? {
                let [aside, text] = ["reasoning_content", "content"]
                    .map(|field| chunk["choices"][0]["delta"][field].as_str().unwrap_or_default());
                if !(aside.contains(HOW_TO_APPROVE) && takes_approvals(connection)) {
                    self.show(Voice::Aside, aside)?;
                }
                self.text += text;
                if self.shows_text {
                    self.show(Voice::Text, text)?;
                }
            }
            Ok(())
        };
        // Biased, so that what led to a question is on the screen before it.
        tokio::try_join!(biased; show, until_ended(connection, &id, false)).map(|((), run)| run)
    }

    fn show(&mut self, voice: Voice, piece: &str) -> io::Result<()> {
        let piece = printable(piece);
        if piece.is_empty() {
            return Ok(());
        }
        // In a terminal the two voices share the lines.
        let runs_on = match self.mid_line {
            Some(Voice::Aside) => voice == Voice::Text,
            Some(Voice::Text) => voice == Voice::Aside && io::stdout().is_terminal(),
            None => false,
        };
        if runs_on && !piece.starts_with('\n') {
            writeln!(io::stderr())?;
        }
        self.mid_line = (!piece.ends_with('\n')).then_some(voice);
        match voice {
            Voice::Aside => write!(io::stderr(), "{}", style(piece).for_stderr().dim()),
            Voice::Text => write!(io::stdout(), "{piece}").and_then(|()| io::stdout().flush()),
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let is_open = self.shows_text && !self.text.is_empty() && !self.text.ends_with('\n');
        if is_open && (self.mid_line == Some(Voice::Text) || !io::stdout().is_terminal()) {
            let _ = writeln!(io::stdout());
        }
        if self.mid_line == Some(Voice::Aside) {
            let _ = writeln!(io::stderr());
        }
    }
}

/// What follows an answer on standard error: the votes, the files that it made, and its cost.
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

/// What calls of unknown cost may add to the bill, if there were any.
pub fn held(Usage { held_tokens, held_usd, .. }: Usage) -> Option<String> {
    let money = if held_usd == Usd::default() { String::new() } else { format!(" ({held_usd})") };
    (held_tokens > 0)
        .then(|| format!("{held_tokens} more tokens{money} held for calls of unknown cost"))
}
