//! The messages that code outside a run sends to the `Runs` actor, each with its reply type.

use std::sync::Weak;

use actix::Message;
use ghostswarm_protocol::{ApprovalDecision, Budget, Kind, Owner, RunError, RunId, Work};
use tokio::sync::{oneshot, watch};

use super::{
    guard::{Launcher, RunGuard},
    handle::Run,
    live::ClientOptions,
    options::{Counts, NewRun, RunSettings, SubmitOptions, Submitted},
};

/// A request together with the channel for its reply.
///
/// Requests travel in this envelope through `do_send`. `Addr::send` would not do: it holds a
/// message back while the mailbox is full, so later messages could overtake it, and it skips a
/// message whose caller has gone away. The envelope also lets a reply wait for a commit.
pub(super) struct Call<M: Message> {
    pub request: M,
    pub reply: oneshot::Sender<M::Result>,
}

impl<M: Message> Message for Call<M> {
    type Result = ();
}

/// Admits a run that lives only as long as its client's connection. The caller executes the run,
/// on its own thread, and may use the launcher in the reply for that.
#[derive(Message)]
#[rtype(result = "Result<(RunGuard, Launcher), RunError>")]
pub(super) struct Open {
    pub new: NewRun,
    pub kind: Kind,
    pub client: ClientOptions,
}

/// Admits, stores and launches a run that outlives its client. The reply comes once it is on disk.
#[derive(Message)]
#[rtype(result = "Result<Submitted, RunError>")]
pub(super) struct Submit {
    pub new: NewRun,
    pub work: Work,
    /// The work as JSON. The caller serialises it, to keep that cost off the actor's thread.
    pub work_json: String,
    pub options: SubmitOptions,
}

/// Makes a batch that has ended live again, with the owner and the budget of `new`.
#[derive(Message)]
#[rtype(result = "Result<(), RunError>")]
pub(super) struct ReopenBatch {
    pub id: RunId,
    pub new: NewRun,
}

/// Raises a run's budget. The reply comes once the new budget is on disk.
#[derive(Message)]
#[rtype(result = "Result<(), RunError>")]
pub(super) struct TopUp {
    pub id: RunId,
    pub budget: Budget,
}

/// Looks up a live run, with a channel that is notified of each event that the run adds.
#[derive(Message)]
#[rtype(result = "Option<(Run, watch::Receiver<()>)>")]
pub(super) struct Watch(pub RunId);

#[derive(Message)]
#[rtype(result = "Counts")]
pub(super) struct GetCounts;

/// Stops admitting runs. The reply comes when no call is in flight and no client is attached.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Drain;

/// Stops every run, and leaves the resumable ones unfinished. The reply comes when none is live.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Suspend;

/// Stops a run and its descendants. This message and those below it have no reply.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Cancel(pub RunId);

/// Passes the stored answer to an approval on to the run that waits for it.
#[derive(Message)]
#[rtype("()")]
pub(super) struct ApprovalAnswered {
    pub id: RunId,
    pub approval: String,
    pub decision: Result<ApprovalDecision, RunError>,
}

/// Refuses this owner's new runs for as long as a strong reference to the owner exists.
#[derive(Message)]
#[rtype("()")]
pub(super) struct BlockOwner(pub Weak<Owner>);

#[derive(Message)]
#[rtype("()")]
pub(super) struct Configure(pub RunSettings);
