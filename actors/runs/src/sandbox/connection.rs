//! The server's end of the connection to `runner.py`. Messages are lines of JSON, which raw bytes
//! may follow.
//!
//! Nothing that comes from a container is trusted, so every read is bounded in size and time.

use std::time::Duration;

use ghostswarm_protocol::{ports::Pipes, to_json};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::Language;

/// The time limit for each exchange with a runner while no code is running.
pub(super) const IO_TIMEOUT: Duration = Duration::from_secs(15);
/// This is enough for the list of changes to a full workspace.
const LONGEST_LINE: usize = 16 << 20;

#[derive(Serialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub(super) enum Request<'a> {
    /// Removes a file or an empty folder.
    Remove {
        path: &'a str,
    },
    MakeFolder {
        path: &'a str,
    },
    /// Writes a file, whose `size` bytes follow the request.
    Put {
        path: &'a str,
        size: u64,
        executable: bool,
        modified_ns: i64,
    },
    /// Stores the code to run. The runner responds with [`Ready`].
    Load {
        language: Language,
        code: &'a str,
    },
    /// Runs the stored code. The runner responds with an [`RunResponse`], the output, and a list of
    /// changes.
    Run {
        language: Language,
        seconds: f64,
        output_bytes: usize,
        longest_path: usize,
        guarded: &'a [String],
    },
    /// Reads files. The runner responds with their contents, concatenated.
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
pub(super) struct RunResponse {
    /// This is `None` if the code timed out.
    pub exit_code: Option<i32>,
    pub out_of_memory: bool,
    pub out_of_processes: bool,
    pub altered: Option<String>,
    /// The lengths of the output's head and tail, whose bytes follow this message.
    pub head: usize,
    pub tail: usize,
    pub total: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error("the container stopped")]
    Closed,
    #[error("the container stopped answering")]
    TimedOut,
    #[error("the container's answer made no sense")]
    Malformed,
}

pub(super) struct Connection {
    pipes: Pipes,
    unread: Vec<u8>,
}

impl Connection {
    pub fn new(pipes: Pipes) -> Self {
        Self { pipes, unread: Vec::new() }
    }

    pub fn is_open(&self) -> bool {
        !self.pipes.input.is_closed()
    }

    /// Returns a future that resolves when the container stops or this connection is dropped.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let input = self.pipes.input.clone();
        async move { input.closed().await }
    }

    pub async fn request(&self, request: &Request<'_>) -> Result<(), ConnectionError> {
        self.send((to_json(request) + "\n").into_bytes()).await
    }

    pub async fn send(&self, bytes: Vec<u8>) -> Result<(), ConnectionError> {
        let sent = timeout(IO_TIMEOUT, self.pipes.input.send(bytes)).await;
        sent.map_err(|_| ConnectionError::TimedOut)?.map_err(|_| ConnectionError::Closed)
    }

    pub async fn read_response<T: DeserializeOwned>(
        &mut self,
        within: Duration,
    ) -> Result<T, ConnectionError> {
        let line = timeout(within, self.line()).await.map_err(|_| ConnectionError::TimedOut)??;
        serde_json::from_slice(&line).map_err(|_| ConnectionError::Malformed)
    }

    /// Reads exactly `count` bytes. The caller must bound `count`.
    pub async fn bytes(&mut self, count: usize) -> Result<Vec<u8>, ConnectionError> {
        let arrival = async {
            while self.unread.len() < count {
                self.receive().await?;
            }
            Ok(self.take(count))
        };
        timeout(IO_TIMEOUT, arrival).await.map_err(|_| ConnectionError::TimedOut)?
    }

    async fn line(&mut self) -> Result<Vec<u8>, ConnectionError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.take(searched + end + 1));
            }
            searched = self.unread.len();
            if searched > LONGEST_LINE {
                return Err(ConnectionError::Malformed);
            }
            self.receive().await?;
        }
    }

    async fn receive(&mut self) -> Result<(), ConnectionError> {
        self.unread
            .extend_from_slice(&self.pipes.output.recv().await.ok_or(ConnectionError::Closed)?);
        Ok(())
    }

    /// Returns the old buffer itself, so that an idle connection holds no memory.
    fn take(&mut self, count: usize) -> Vec<u8> {
        let rest = self.unread.split_off(count);
        std::mem::replace(&mut self.unread, rest)
    }
}
