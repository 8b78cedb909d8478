//! Following a run in the terminal, and asking its user when a call needs a yes.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
};

use anyhow::Result;
use console::style;
use ghostswarm_protocol::{Approval, Consent, Event, RunId, RunView, excerpt};
use reqwest::Method;

use super::{
    connection::{Connection, Events},
    keyboard,
    tally::Board,
};

/// Gives the run once it has ended, or waits for a top-up. With `narrate`, shows its progress on the way.
pub async fn until_ended(connection: &Connection, id: &RunId, narrate: bool) -> Result<RunView> {
    let mut events =
        Events::of(connection.send(Method::GET, &format!("/api/runs/{id}/events"), None).await?);
    let (mut questions, mut board) = (Questions::default(), Board::default());
    loop {
        let event = tokio::select! {
            event = events.next() => event?.unwrap_or_default(),
            (approval, consent) = questions.answered() => {
                answer(connection, &approval, consent).await;
                continue;
            }
        };
        // An event that we do not know comes from a newer server.
        let Ok(event) = serde_json::from_value(event) else { continue };
        match event {
            Event::Finished { run } => return Ok(*run),
            Event::Paused { .. } => {
                let path = format!("/api/runs/{id}");
                let run: RunView = connection.send(Method::GET, &path, None).await?.json().await?;
                // Somebody may have topped it up since.
                if run.error.is_some() {
                    return Ok(run);
                }
            }
            Event::ApprovalNeeded { approval } if io::stdin().is_terminal() => {
                board.hide();
                questions.open.push_back(*approval)
            }
            // Nobody else can reach a runtime of our own.
            Event::ApprovalNeeded { approval } if connection.is_own() => {
                let note = Some("there is no terminal to ask a person on".into());
                answer(connection, &approval, Consent { approve: false, note }).await;
            }
            Event::ApprovalAnswered { approval_id, .. } => {
                questions.open.retain(|open| open.id != approval_id)
            }
            _ if !narrate => {}
            event => {
                let is_on_board = board.note(&event, questions.open.is_empty());
                let line = match event {
                    _ if is_on_board => None,
                    Event::WorkerFailed { .. } => Some("A worker failed.".into()),
                    event => event.narration(),
                };
                line.iter().for_each(|line| board.above(&printable(line)));
            }
        }
    }
}

/// Whether `until_ended` answers a call that needs a yes, or has it answered.
pub fn takes_approvals(connection: &Connection) -> bool {
    io::stdin().is_terminal() || connection.is_own()
}

async fn answer(connection: &Connection, approval: &Approval, consent: Consent) {
    let (path, consent) = (format!("/api/approvals/{}", approval.id), serde_json::json!(consent));
    // It may have been answered elsewhere meanwhile.
    if let Err(error) = connection.send(Method::POST, &path, Some(&consent)).await {
        eprintln!("{}", printable(&error.to_string()));
    }
}

#[derive(Default)]
struct Questions {
    open: VecDeque<Approval>,
    /// The id of the one on the screen.
    shown: String,
}

impl Questions {
    /// Asks the oldest open question, and gives the user's answer. Safe to cancel.
    async fn answered(&mut self) -> (Approval, Consent) {
        let Some(approval) = self.open.front().cloned() else {
            return std::future::pending().await;
        };
        if self.shown != approval.id {
            keyboard::discard();
            let call = printable(&format!("{} {:#}", approval.tool, approval.arguments));
            eprint!("\n{call}\n{} ", style("Allow this call? [y/N]").for_stderr().yellow().bold());
            self.shown.clone_from(&approval.id);
        }
        let line = keyboard::line().await;
        self.open.pop_front();
        (approval, consent(&line))
    }
}

/// Only a bare yes approves. Anything longer than a no goes to the model as the reason.
fn consent(line: &str) -> Consent {
    const LONGEST_NOTE_CHARS: usize = 900;
    let (line, word) = (line.trim(), line.trim().to_lowercase());
    let is_bare = ["y", "yes", "n", "no", ""].contains(&word.as_str());
    Consent {
        approve: is_bare && word.starts_with('y'),
        note: (!is_bare).then(|| excerpt(line, LONGEST_NOTE_CHARS)),
    }
}

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}
