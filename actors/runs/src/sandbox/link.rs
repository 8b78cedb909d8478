//! The server's end of the conversation with `runner.py`: lines of JSON, and raw bytes between.
//!
//! Nothing that comes from a container is trusted, so every read is bounded in size and time.

use std::time::Duration;

use ghostswarm_protocol::{ports::Pipes, to_json};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::Language;

/// The longest that a runner with no code running may keep us waiting.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
/// Enough for the list of a full workspace.
const LONGEST_LINE: usize = 16 << 20;

#[derive(Serialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub(super) enum Order<'a> {
    /// A file, or an empty folder.
    Remove {
        path: &'a str,
    },
    MakeFolder {
        path: &'a str,
    },
    /// `size` bytes follow.
    Put {
        path: &'a str,
        size: u64,
        executable: bool,
        modified_ns: i64,
    },
    /// Answered with [`Ready`].
    Load {
        language: Language,
        code: &'a str,
    },
    /// Answered with an [`Ending`], the output, and a list of changes.
    Run {
        language: Language,
        seconds: f64,
        output_bytes: usize,
        longest_path: usize,
        guarded: &'a [String],
    },
    /// Answered with the files' bytes, end to end.
    Get {
        paths: Vec<&'a str>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ready {
    Ready,
}

#[derive(Deserialize)]
pub(super) struct Ending {
    /// None if time ran out.
    pub exit_code: Option<i32>,
    pub out_of_memory: bool,
    pub out_of_processes: bool,
    pub altered: Option<String>,
    /// The lengths of the two ends of the output, which follow.
    pub head: usize,
    pub tail: usize,
    pub total: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error("the container stopped")]
    Closed,
    #[error("the container stopped answering")]
    Silent,
    #[error("the container's answer made no sense")]
    Garbled,
}

pub(super) struct Link {
    pipes: Pipes,
    unread: Vec<u8>,
}

impl Link {
    pub fn new(pipes: Pipes) -> Self {
        Self { pipes, unread: Vec::new() }
    }

    pub fn is_open(&self) -> bool {
        !self.pipes.input.is_closed()
    }

    /// Ends when the container does, or when this link is dropped.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let input = self.pipes.input.clone();
        async move { input.closed().await }
    }

    pub async fn order(&self, order: &Order<'_>) -> Result<(), LinkError> {
        self.send((to_json(order) + "\n").into_bytes()).await
    }

    pub async fn send(&self, bytes: Vec<u8>) -> Result<(), LinkError> {
        let sent = timeout(PATIENCE, self.pipes.input.send(bytes)).await;
        sent.map_err(|_| LinkError::Silent)?.map_err(|_| LinkError::Closed)
    }

    pub async fn answer<T: DeserializeOwned>(&mut self, within: Duration) -> Result<T, LinkError> {
        let line = timeout(within, self.line()).await.map_err(|_| LinkError::Silent)??;
        serde_json::from_slice(&line).map_err(|_| LinkError::Garbled)
    }

    /// Exactly `count` bytes. The caller bounds `count`.
    pub async fn bytes(&mut self, count: usize) -> Result<Vec<u8>, LinkError> {
        let arrival = async {
            while self.unread.len() < count {
                self.receive().await?;
            }
            Ok(self.take(count))
        };
        timeout(PATIENCE, arrival).await.map_err(|_| LinkError::Silent)?
    }

    async fn line(&mut self) -> Result<Vec<u8>, LinkError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.take(searched + end + 1));
            }
            searched = self.unread.len();
            if searched > LONGEST_LINE {
                return Err(LinkError::Garbled);
            }
            self.receive().await?;
        }
    }

    async fn receive(&mut self) -> Result<(), LinkError> {
        self.unread.extend_from_slice(&self.pipes.output.recv().await.ok_or(LinkError::Closed)?);
        Ok(())
    }

    /// The old buffer leaves with the bytes, so an idle link holds no memory.
    fn take(&mut self, count: usize) -> Vec<u8> {
        let rest = self.unread.split_off(count);
        std::mem::replace(&mut self.unread, rest)
    }
}
