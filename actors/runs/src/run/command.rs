//! What the code inside a run sends to whoever keeps the run's records.
//!
//! The commands are one enum because they form one ordered stream, which a remote worker
//! translates and forwards to its server. Code outside a run uses the types in `messages`.

use std::sync::Arc;

use actix::{Message, Recipient};
use ghostswarm_protocol::{
    Approval, ApprovalDecision, Budget, Delta, Event, Output, RunError, RunId, Usage, Work,
};
use ghostswarm_store::journal::SavedRun;
use tokio::sync::{mpsc, oneshot};

use super::{
    ledger::ReservationRequest,
    reservation::{Reservation, Settlement, SettlementSink},
    state::{Ended, RunState},
};

pub(super) type Reply<T> = oneshot::Sender<Result<T, RunError>>;

/// The channel on which a run's end is reported. The ends are boxed because a channel allocates
/// room for 32 messages when it is created.
pub(super) type EndSender = mpsc::UnboundedSender<Box<Ended>>;

#[derive(Message)]
#[rtype("()")]
#[expect(
    clippy::large_enum_variant,
    reason = "every run sends `Finish`, so a box would save nothing"
)]
pub(super) enum RunCommand {
    Begin(RunId),
    Spawn {
        id: RunId,
        work: Box<Work>,
        child: Option<Box<Child>>,
        report_to: EndSender,
    },
    Emit {
        id: RunId,
        path: Option<String>,
        event: Event,
    },
    /// Stores the result of a step.
    Record {
        id: RunId,
        path: String,
        result: String,
    },
    /// Stores the output that the run has so far.
    Report {
        id: RunId,
        output: String,
    },
    /// Commits the intent to perform a side effect. The reply is dropped while the server drains
    /// or the run's batch is halted.
    Intend {
        id: RunId,
        path: String,
        reply: Reply<()>,
    },
    AwaitApproval {
        approval: Box<Approval>,
        reply: Reply<ApprovalDecision>,
    },
    Reserve(PendingReservation),
    Settle(Settlement),
    SetBudget {
        id: RunId,
        budget: Budget,
    },
    /// Asks how many times `each` fits in the budget that is left to the run.
    AffordableCount {
        run: Arc<RunState>,
        each: Usage,
        reply: oneshot::Sender<u64>,
    },
    /// Suspends a halted batch's children once they have nothing in flight, and then replies.
    SuspendChildren {
        id: RunId,
        reply: oneshot::Sender<()>,
    },
    Cancel(RunId),
    Finish {
        id: RunId,
        result: Result<Output, RunError>,
    },
}

/// What a parent can give a child besides its work.
#[derive(Default)]
pub struct Child {
    /// The child's own budget, which the config's `[budget]` caps.
    pub budget: Budget,
    pub title: Option<String>,
    /// The record of a suspended child, from a parent that loads its children itself.
    pub saved: Option<SavedRun>,
    /// Receives the child's reply as it is written, unless a remote worker writes it.
    pub deltas: Option<mpsc::Sender<Delta>>,
}

/// A request for a reservation that has no answer yet.
pub(super) struct PendingReservation {
    pub run: Arc<RunState>,
    pub request: ReservationRequest,
    /// Whether to wait if calls in flight hold the budget. Otherwise the reply is then `None`.
    pub wait: bool,
    pub reply: Reply<Option<Reservation>>,
}

/// Where a run sends its commands.
#[derive(Clone)]
pub(super) enum CommandSink {
    /// The `Runs` actor of this process.
    Local(Arc<Recipient<RunCommand>>),
    /// The relay of a remote worker, which forwards the commands to the server.
    Remote(mpsc::UnboundedSender<Relayed>),
}

/// What a run on a remote worker hands to its relay.
pub(super) enum Relayed {
    Command(Box<RunCommand>),
    /// A local run sets its batch's halt directly, but a remote run has to ask the server.
    Halt(RunError),
}

impl CommandSink {
    pub fn send(&self, command: RunCommand) {
        match self {
            Self::Local(actor) => actor.do_send(command),
            Self::Remote(relay) => drop(relay.send(Relayed::Command(Box::new(command)))),
        }
    }

    /// Returns a sink that sends settlements in the same ordered stream as the other commands.
    pub fn for_settlements(&self) -> SettlementSink {
        let sink = self.clone();
        Arc::new(move |settlement| sink.send(RunCommand::Settle(settlement)))
    }
}
