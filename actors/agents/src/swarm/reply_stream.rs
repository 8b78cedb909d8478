//! Streams to a job's client the reply that one of its workers is writing.

use ghostswarm_protocol::{Delta, ErrorCode, Prompt, RunError};
use ghostswarm_runs::run::{Child, Run};
use tokio::sync::mpsc;

use super::reply_text::{keeps_label, settled_length};

/// The worker waits while this many of its deltas have not been passed on.
const BUFFERED_DELTAS: usize = 16;

pub(super) struct ReplyStream<'a> {
    run: &'a Run,
    deltas: Option<mpsc::Receiver<Delta>>,
    keeps_label: bool,
    sent: String,
    /// Text that is held back, because it may be a label that the user must not see.
    held: String,
    has_label: bool,
}

impl<'a> ReplyStream<'a> {
    pub fn new(run: &'a Run) -> Self {
        let (sent, held) = Default::default();
        Self { run, deltas: None, keeps_label: false, sent, held, has_label: false }
    }

    /// Returns the options with which to start the worker that writes the reply to `task`.
    pub fn writer(&mut self, task: &Prompt) -> Child {
        let (sender, deltas) = mpsc::channel(BUFFERED_DELTAS);
        (self.deltas, self.keeps_label) = (Some(deltas), keeps_label(task));
        Child { deltas: Some(sender), ..Child::default() }
    }

    /// Waits for the writer's next delta. This method is cancel safe.
    pub async fn next(&mut self) -> Option<Delta> {
        self.deltas.as_mut()?.recv().await
    }

    pub async fn forward(&mut self, delta: Delta) {
        let Delta::Text(text) = delta else { return self.run.send_delta(delta).await };
        self.held += &text;
        let length;
        (length, self.has_label) = match self.has_label {
            true => (0, true),
            false if self.keeps_label => (self.held.len(), false),
            false => settled_length(&self.held),
        };
        if length > 0 {
            let settled: String = self.held.drain(..length).collect();
            self.sent += &settled;
            self.run.send_delta(Delta::Text(settled)).await;
        }
    }

    /// Sends the rest of the job's `text`, if its start was streamed. Fails if the job ended with
    /// another text, since what the client has read cannot be taken back.
    pub async fn finish(self, text: &str, failure: Option<&RunError>) -> Result<(), RunError> {
        let Some(rest) = text.strip_prefix(&self.sent) else {
            let broken = || RunError::new(ErrorCode::NoAnswer, "the reply broke off");
            return Err(failure.cloned().unwrap_or_else(broken));
        };
        if !self.sent.is_empty() && !rest.is_empty() {
            self.run.send_delta(Delta::Text(rest.into())).await;
        }
        Ok(())
    }
}
