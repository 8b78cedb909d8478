//! Following a run in the terminal, and asking its user when a call needs a yes.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
    thread,
};

use anyhow::Result;
use ghostswarm_actors::protocol::{Approval, Consent, Event, RunId, RunView};
use reqwest::Method;
use tokio::sync::mpsc;

use super::connection::{Connection, Events};

/// Gives the run once it has ended. With `narrate`, shows its progress on the way.
pub async fn until_ended(connection: &Connection, id: &RunId, narrate: bool) -> Result<RunView> {
    let mut events =
        Events::of(connection.send(Method::GET, &format!("/api/runs/{id}/events"), None).await?);
    let mut questions = Questions::default();
    loop {
        let event = tokio::select! {
            event = events.next() => event?.unwrap_or_default(),
            (approval, approve) = questions.answered() => {
                answer(connection, &approval, Consent { approve, note: None }).await;
                continue;
            }
        };
        // An event that we do not know comes from a newer server.
        let Ok(event) = serde_json::from_value(event) else { continue };
        match event {
            Event::Finished { run } => return Ok(*run),
            Event::ApprovalNeeded { approval } if io::stdin().is_terminal() => {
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
            Event::WorkerFailed { .. } => eprintln!("A worker failed."),
            event => event.narration().iter().for_each(|line| eprintln!("{}", printable(line))),
        }
    }
}

async fn answer(connection: &Connection, approval: &Approval, consent: Consent) {
    let (path, consent) = (format!("/api/approvals/{}", approval.id), serde_json::json!(consent));
    // It may have been answered elsewhere meanwhile.
    if let Err(error) = connection.send(Method::POST, &path, Some(&consent)).await {
        eprintln!("{error}");
    }
}

#[derive(Default)]
struct Questions {
    open: VecDeque<Approval>,
    /// The id of the one on the screen.
    shown: String,
    lines: Option<mpsc::UnboundedReceiver<String>>,
}

impl Questions {
    /// Asks the oldest open question, and gives the user's answer. Safe to cancel.
    async fn answered(&mut self) -> (Approval, bool) {
        let Some(approval) = self.open.front().cloned() else {
            return std::future::pending().await;
        };
        let lines = self.lines.get_or_insert_with(|| {
            // On a thread that nothing joins, so that the command can end while it waits.
            let (typed, lines) = mpsc::unbounded_channel();
            thread::spawn(move || {
                io::stdin().lines().map_while(Result::ok).try_for_each(|line| typed.send(line))
            });
            lines
        });
        if self.shown != approval.id {
            // A yes that was meant for an earlier question must not answer this one.
            while lines.try_recv().is_ok() {}
            eprint!(
                "{}",
                printable(&format!(
                    "\n{} {:#}\nAllow this call? [y/N] ",
                    approval.tool, approval.arguments
                ))
            );
            self.shown.clone_from(&approval.id);
        }
        let line = lines.recv().await.unwrap_or_default();
        self.open.pop_front();
        (approval, matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}
