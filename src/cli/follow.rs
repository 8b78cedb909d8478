//! Follows a run in the terminal, and asks the user about tool calls that need approval.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
};

use anyhow::Result;
use console::style;
use ghostswarm_protocol::{Approval, ApprovalDecision, Event, RunId, RunView, excerpt};
use reqwest::Method;

use super::{
    connection::{Connection, Events},
    keyboard,
    tally::LiveTally,
    terminal::printable,
};

/// Returns the run once it has ended or is paused for lack of budget. With `narrate`, shows its
/// progress meanwhile.
pub async fn until_ended(connection: &Connection, id: &RunId, narrate: bool) -> Result<RunView> {
    let mut events =
        Events::of(connection.send(Method::GET, &format!("/api/runs/{id}/events"), None).await?);
    let (mut approvals, mut tally) = (PendingApprovals::default(), LiveTally::default());
    loop {
        let event = tokio::select! {
            event = events.next() => event?.unwrap_or_default(),
            (approval, decision) = approvals.answered() => {
                answer(connection, &approval, decision).await;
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
                // Somebody may have raised the budget since this event, in which case the run goes
                // on.
                if run.error.is_some() {
                    return Ok(run);
                }
            }
            Event::ApprovalNeeded { approval } if io::stdin().is_terminal() => {
                tally.hide();
                approvals.open.push_back(*approval)
            }
            // No other client can reach a temporary server, so nobody could ever approve this
            // call.
            Event::ApprovalNeeded { approval } if connection.is_embedded() => {
                let note = Some("there is no terminal to ask a person on".into());
                answer(connection, &approval, ApprovalDecision { approve: false, note }).await;
            }
            Event::ApprovalAnswered { approval_id, .. } => {
                approvals.open.retain(|open| open.id != approval_id)
            }
            _ if !narrate => {}
            event => {
                let is_in_tally = tally.record(&event, approvals.open.is_empty());
                let line = match event {
                    _ if is_in_tally => None,
                    Event::WorkerFailed { .. } => Some("A worker failed.".into()),
                    event => event.narration(),
                };
                line.iter().for_each(|line| tally.print_above(&printable(line)));
            }
        }
    }
}

/// Whether `until_ended` answers approval requests, by asking the user or by refusing them.
pub fn handles_approvals(connection: &Connection) -> bool {
    io::stdin().is_terminal() || connection.is_embedded()
}

async fn answer(connection: &Connection, approval: &Approval, decision: ApprovalDecision) {
    let (path, decision) = (format!("/api/approvals/{}", approval.id), serde_json::json!(decision));
    // The approval may have been answered elsewhere meanwhile, so an error is not fatal.
    if let Err(error) = connection.send(Method::POST, &path, Some(&decision)).await {
        eprintln!("{}", printable(&error.to_string()));
    }
}

#[derive(Default)]
struct PendingApprovals {
    open: VecDeque<Approval>,
    /// The id of the approval that is on the screen.
    shown: String,
}

impl PendingApprovals {
    /// Asks about the oldest pending approval, and returns the user's answer. The future is safe to
    /// cancel.
    async fn answered(&mut self) -> (Approval, ApprovalDecision) {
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
        (approval, decision(&line))
    }
}

/// Only a bare yes approves. Anything longer than a no goes to the model as the reason.
fn decision(line: &str) -> ApprovalDecision {
    const MAX_NOTE_CHARS: usize = 900;
    let (line, word) = (line.trim(), line.trim().to_lowercase());
    let is_bare = ["y", "yes", "n", "no", ""].contains(&word.as_str());
    ApprovalDecision {
        approve: is_bare && word.starts_with('y'),
        note: (!is_bare).then(|| excerpt(line, MAX_NOTE_CHARS)),
    }
}
