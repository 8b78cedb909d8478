//! The messages about one run that pass between a remote worker and its server. Their serialised
//! names are part of the cluster protocol.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use ghostswarm_protocol::{
    Approval, ApprovalDecision, Delta, Event, Owner, RunError, RunId, TraceParent, WorkerOutput,
};
use serde::{Deserialize, Serialize};

use crate::run::{
    ledger::{Grant, ReservationRequest},
    reservation::Settlement,
};

/// The state of a run at the moment when a worker takes it.
#[derive(Serialize, Deserialize)]
pub struct RunSnapshot {
    pub(super) id: RunId,
    pub(super) owner: Owner,
    pub(super) resumed: bool,
    #[serde(rename = "restart_id")]
    pub(super) start_over_id: Option<String>,
    pub(super) needs_price: bool,
    pub(super) trace: Option<TraceParent>,
    pub(super) can_halt: bool,
    #[serde(default)]
    pub(super) fails_on_truncation: bool,
    pub(super) tainted: bool,
    /// What is left of the time budget, and the whole time budget. Both are durations, so that the
    /// two machines' clocks need not agree.
    pub(super) time: Option<(Duration, Duration)>,
    pub(super) steps: HashMap<String, Option<String>>,
    pub(super) event_paths: HashSet<String>,
}

/// A message from the worker to the server. A `request_id` pairs a request with its [`Response`],
/// and is also the number of the reservation that a `Reserve` is granted.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Emit {
        path: Option<String>,
        event: Event,
    },
    #[serde(rename = "Say")]
    Delta(Delta),
    Record {
        path: String,
        result: String,
    },
    Intend {
        #[serde(rename = "ask")]
        request_id: u64,
        path: String,
    },
    #[serde(rename = "Consent")]
    AwaitApproval {
        #[serde(rename = "ask")]
        request_id: u64,
        approval: Box<Approval>,
    },
    Reserve {
        #[serde(rename = "ask")]
        request_id: u64,
        #[serde(rename = "claim")]
        request: ReservationRequest,
        #[serde(rename = "patient")]
        wait: bool,
    },
    Settle(Settlement),
    Halt(RunError),
    Finish(Result<WorkerOutput, RunError>),
    /// The worker is stopping. It has settled its reservations, and another worker is to continue.
    HandBack,
}

/// A message from the server to the worker.
#[derive(Serialize, Deserialize)]
pub enum Response {
    Intended {
        #[serde(rename = "ask")]
        request_id: u64,
        stored: Result<(), RunError>,
    },
    #[serde(rename = "Consented")]
    ApprovalDecided {
        #[serde(rename = "ask")]
        request_id: u64,
        #[serde(rename = "consent")]
        decision: Result<ApprovalDecision, RunError>,
    },
    Reserved {
        #[serde(rename = "ask")]
        request_id: u64,
        grant: Result<Option<Grant>, RunError>,
    },
    /// Somebody now reads the run's events, so its deltas are worth sending.
    Followed,
    Cancel,
}

impl Request {
    /// Whether the worker sends nothing more about the run after this request.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Finish(_) | Self::HandBack)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn messages_keep_the_names_of_the_cluster_protocol() {
        let intend = Request::Intend { request_id: 7, path: "p".into() };
        assert_eq!(json!(intend), json!({"Intend": {"ask": 7, "path": "p"}}));
        assert!(json!(Request::Delta(Delta::Text("t".into()))).get("Say").is_some());
        let grant = json!({"output": 1, "time": null, "pinched": true, "can_wait": false, "is_share": false});
        let reserved = json!({"Reserved": {"ask": 7, "grant": {"Ok": grant}}});
        let response: Response = serde_json::from_value(reserved.clone()).unwrap();
        assert_eq!(json!(response), reserved);
    }
}
