//! Following a run in the terminal, and asking its user when a call needs a yes.

use std::{
    io::{self, IsTerminal},
    thread,
};

use anyhow::Result;
use ghostswarm_actors::protocol::{Approval, Consent, Event, RunId, RunView};
use reqwest::Method;
use tokio::sync::oneshot;

use super::connection::{Connection, Events};

/// Gives the run once it has ended. With `narrate`, shows its progress on the way.
pub async fn until_ended(connection: &Connection, id: &RunId, narrate: bool) -> Result<RunView> {
    let mut events =
        Events::of(connection.send(Method::GET, &format!("/api/runs/{id}/events"), None).await?);
    loop {
        // An event that we do not know comes from a newer server.
        let Ok(event) = serde_json::from_value(events.next().await?.unwrap_or_default()) else {
            continue;
        };
        match event {
            Event::Finished { run } => return Ok(*run),
            // Nobody else can reach a runtime of our own.
            Event::ApprovalNeeded { approval }
                if io::stdin().is_terminal() || connection.is_own() =>
            {
                let consent = serde_json::json!(ask_user(&approval).await);
                // It may have been answered elsewhere meanwhile.
                if let Err(error) = connection
                    .send(Method::POST, &format!("/api/approvals/{}", approval.id), Some(&consent))
                    .await
                {
                    eprintln!("{error}");
                }
            }
            _ if !narrate => {}
            Event::WorkerFailed { .. } => eprintln!("A worker failed."),
            event => event.narration().iter().for_each(|line| eprintln!("{}", printable(line))),
        }
    }
}

async fn ask_user(Approval { tool, arguments, .. }: &Approval) -> Consent {
    if !io::stdin().is_terminal() {
        eprintln!("{tool} needs approval, and there is no terminal to ask on, so it is refused.");
        return Consent { approve: false, note: Some("nobody is there to approve it".into()) };
    }
    eprint!("{}", printable(&format!("\n{tool} {arguments:#}\nAllow this call? [y/N] ")));
    // On a thread that nothing joins, so that Ctrl-C is not held up by it.
    let (reply, line) = oneshot::channel();
    thread::spawn(|| reply.send(io::stdin().lines().next()));
    let line = line.await.ok().flatten().and_then(Result::ok).unwrap_or_default();
    Consent { approve: matches!(line.trim().to_lowercase().as_str(), "y" | "yes"), note: None }
}

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}
