//! The messages between a server and its workers. Each is JSON, followed by the bytes of any files.

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::{
    Assignment, ToolResult,
    ports::{Broker, BrokerError},
};
use ghostswarm_runs::{
    run::{Request, Response, RunSnapshot},
    sandbox::Changes,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{services::ToolDescriptor, swarm::WorkerInfo};

/// Raise this when a message changes, or the logic version of `Kind::Worker` does.
pub const PROTOCOL: u32 = 4;
pub(super) const SERVER: &str = "server";

pub(super) fn address_of(worker: &str) -> String {
    format!("worker.{worker}")
}

/// Identifies one offer of one assignment by one server process. The work queue holds nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub server: Arc<str>,
    pub number: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// Asks whether a server is there.
    Who,
    Hello(WorkerInfo),
    Goodbye {
        worker: Arc<str>,
    },
    Claim {
        attempt: Attempt,
        worker: Arc<str>,
    },
    Packet(Packet),
}

/// Consecutive messages of one channel. Any bytes after the JSON belong to the last message.
#[derive(Serialize, Deserialize)]
pub(super) struct Packet {
    pub attempt: Attempt,
    /// The sequence number, which counts from 1.
    pub number: u64,
    #[serde(rename = "letters")]
    pub messages: Vec<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    Server {
        id: Arc<str>,
        #[serde(rename = "patience")]
        lost_after: Duration,
        workers: usize,
    },
    Taken,
    /// This worker cannot serve the offer, but another may.
    NotForYou,
    /// The attempt is over, or never existed.
    Stale,
    Unreadable,
}

/// A channel message from the server to the worker.
#[derive(Serialize, Deserialize)]
pub(super) enum ToWorker {
    /// The first message of an attempt. Files may follow, and then `Start`.
    #[serde(rename = "Brief")]
    Setup(Box<AttemptSetup>),
    /// Changes to the run's workspace.
    #[serde(rename = "Desk")]
    Workspace(Changes),
    /// The job's own files, for a check.
    Source(Changes),
    Start,
    Run(Response),
    Called {
        path: String,
        result: ToolResult,
    },
    /// The run waits for a person or for children.
    Park,
}

/// Everything that a worker needs to run an assignment, apart from its files.
#[derive(Serialize, Deserialize)]
pub(super) struct AttemptSetup {
    #[serde(rename = "standing")]
    pub snapshot: RunSnapshot,
    pub assignment: Assignment,
    pub tools: Vec<ToolDescriptor>,
    pub workspace_bytes: u64,
}

/// A channel message from the worker to the server.
#[derive(Serialize, Deserialize)]
pub(super) enum ToServer {
    Run(Request),
    #[serde(rename = "Desk")]
    Workspace(Changes),
    Call(ToolCall),
}

#[derive(Serialize, Deserialize)]
pub(super) struct ToolCall {
    pub path: String,
    pub tool: String,
    pub arguments: Value,
}

/// Wraps every message. Its two fields are the same in every protocol version, so that a mismatch
/// can be reported.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    protocol: u32,
    body: T,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum WireError {
    #[error(
        "it speaks protocol {0}, and this ghostswarm speaks {PROTOCOL}; run one version on both"
    )]
    VersionMismatch(u32),
    #[error("its message cannot be read")]
    Malformed,
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

pub(super) fn encode(body: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    let mut message =
        ghostswarm_protocol::to_json(&Envelope { protocol: PROTOCOL, body }).into_bytes();
    message.extend_from_slice(bytes);
    message
}

pub(super) fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<(T, &[u8]), WireError> {
    let mut values = serde_json::Deserializer::from_slice(message).into_iter();
    let Some(Ok(Envelope::<&RawValue> { protocol, body })) = values.next() else {
        return Err(WireError::Malformed);
    };
    if protocol != PROTOCOL {
        return Err(WireError::VersionMismatch(protocol));
    }
    let body = serde_json::from_str(body.get()).map_err(|_| WireError::Malformed)?;
    Ok((body, &message[values.byte_offset()..]))
}

pub(super) async fn exchange(
    broker: &dyn Broker,
    to: &str,
    encoded: Arc<[u8]>,
) -> Result<Answer, WireError> {
    match decode(&broker.ask(to, encoded).await?)? {
        (Answer::Unreadable, _) => Err(WireError::Malformed),
        (answer, _) => Ok(answer),
    }
}

pub(super) async fn ask_server(
    broker: &dyn Broker,
    message: &Message,
) -> Result<Answer, WireError> {
    exchange(broker, SERVER, encode(message, &[]).into()).await
}

/// The result of asking the broker whether a server is running.
pub enum ServerProbe {
    NoServer,
    /// A server answered, and has this many remote workers.
    Server(usize),
    /// A server answered, but cannot be used for the given reason.
    Incompatible(String),
}

pub async fn probe_server(broker: &dyn Broker) -> ServerProbe {
    match ask_server(broker, &Message::Who).await {
        Ok(Answer::Server { workers, .. }) => ServerProbe::Server(workers),
        Ok(_) | Err(WireError::Broker(_)) => ServerProbe::NoServer,
        Err(error) => ServerProbe::Incompatible(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_follow_a_message_untouched_and_another_version_is_not_read() {
        let encoded = encode(&Answer::Taken, b" \n{\xff");
        assert!(matches!(decode(&encoded), Ok((Answer::Taken, b" \n{\xff"))));
        let error = |message: &str| decode::<Answer>(message.as_bytes()).err();
        assert_eq!(
            error(r#"{"protocol":99,"body":{"new":1}}"#),
            Some(WireError::VersionMismatch(99))
        );
        let ours = format!(r#"{{"protocol":{PROTOCOL},"body":{{"new":1}}}}"#);
        assert_eq!(error(&ours), Some(WireError::Malformed));
        assert_eq!(error(""), Some(WireError::Malformed));
    }
}
