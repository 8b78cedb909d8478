//! What a server and its workers say to each other: JSON, followed by the bytes of any files.

use std::{sync::Arc, time::Duration};

use ghostswarm_protocol::{
    Assignment, ToolResult,
    ports::{Broker, BrokerError},
};
use ghostswarm_runs::{
    run::{Request, Response, Standing},
    sandbox::Changes,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{services::ToolDescriptor, swarm::Introduction};

/// Raise this when a message changes, or the logic version of `Kind::Worker` does.
pub const PROTOCOL: u32 = 3;
pub(super) const SERVER: &str = "server";

pub(super) fn address_of(worker: &str) -> String {
    format!("worker.{worker}")
}

/// One offer of one assignment, by one life of the server. It is all that the work queue holds.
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
    Hello(Introduction),
    Goodbye {
        worker: Arc<str>,
    },
    Claim {
        attempt: Attempt,
        worker: Arc<str>,
    },
    Packet(Packet),
}

/// Some letters of a line. Any bytes belong to the last.
#[derive(Serialize, Deserialize)]
pub(super) struct Packet {
    pub attempt: Attempt,
    /// Counts from 1.
    pub number: u64,
    pub letters: Vec<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    Server {
        id: Arc<str>,
        patience: Duration,
        workers: usize,
    },
    Taken,
    NotForYou,
    /// The attempt is over, or never was.
    Stale,
    Unreadable,
}

/// A letter from the server.
#[derive(Serialize, Deserialize)]
pub(super) enum Down {
    /// The first. Files may follow, and then `Start`.
    #[serde(rename = "Brief")]
    AgentRequest(Box<AgentRequest>),
    Desk(Changes),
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

#[derive(Serialize, Deserialize)]
pub(super) struct AgentRequest {
    pub standing: Standing,
    pub assignment: Assignment,
    pub tools: Vec<ToolDescriptor>,
    pub workspace_bytes: u64,
}

/// A letter from the worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    Run(Request),
    Desk(Changes),
    Call(ToolCall),
}

#[derive(Serialize, Deserialize)]
pub(super) struct ToolCall {
    pub path: String,
    pub tool: String,
    pub arguments: Value,
}

/// These two fields are the same in every version.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    protocol: u32,
    body: T,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error(
        "it speaks protocol {0}, and this ghostswarm speaks {PROTOCOL}; run one version on both"
    )]
    Foreign(u32),
    #[error("its message cannot be read")]
    Garbled,
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

pub(super) fn seal(body: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    let mut message =
        ghostswarm_protocol::to_json(&Envelope { protocol: PROTOCOL, body }).into_bytes();
    message.extend_from_slice(bytes);
    message
}

pub(super) fn open<T: DeserializeOwned>(message: &[u8]) -> Result<(T, &[u8]), Fault> {
    let mut values = serde_json::Deserializer::from_slice(message).into_iter();
    let Some(Ok(Envelope::<&RawValue> { protocol, body })) = values.next() else {
        return Err(Fault::Garbled);
    };
    if protocol != PROTOCOL {
        return Err(Fault::Foreign(protocol));
    }
    let body = serde_json::from_str(body.get()).map_err(|_| Fault::Garbled)?;
    Ok((body, &message[values.byte_offset()..]))
}

pub(super) async fn exchange(
    broker: &dyn Broker,
    to: &str,
    sealed: Arc<[u8]>,
) -> Result<Answer, Fault> {
    match open(&broker.ask(to, sealed).await?)? {
        (Answer::Unreadable, _) => Err(Fault::Garbled),
        (answer, _) => Ok(answer),
    }
}

pub(super) async fn ask_server(broker: &dyn Broker, message: &Message) -> Result<Answer, Fault> {
    exchange(broker, SERVER, seal(message, &[]).into()).await
}

pub enum Sighting {
    Nobody,
    /// With so many remote workers.
    Server(usize),
    /// Why it cannot be worked with.
    Stranger(String),
}

pub async fn look_for_server(broker: &dyn Broker) -> Sighting {
    match ask_server(broker, &Message::Who).await {
        Ok(Answer::Server { workers, .. }) => Sighting::Server(workers),
        Ok(_) | Err(Fault::Broker(_)) => Sighting::Nobody,
        Err(fault) => Sighting::Stranger(fault.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_follow_a_message_untouched_and_another_version_is_not_read() {
        let sealed = seal(&Answer::Taken, b" \n{\xff");
        assert!(matches!(open(&sealed), Ok((Answer::Taken, b" \n{\xff"))));
        let fault = |message: &str| open::<Answer>(message.as_bytes()).err();
        assert_eq!(fault(r#"{"protocol":99,"body":{"new":1}}"#), Some(Fault::Foreign(99)));
        let ours = format!(r#"{{"protocol":{PROTOCOL},"body":{{"new":1}}}}"#);
        assert_eq!(fault(&ours), Some(Fault::Garbled));
        assert_eq!(fault(""), Some(Fault::Garbled));
    }
}
