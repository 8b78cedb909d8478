//! Starting the `Runs` actor in two steps.
//!
//! The launcher needs the application's services, and those services need a [`Runs`]. So the
//! handle is created first, and the actor is started once the launcher exists.

use actix::{AsyncContext, Context};
use ghostswarm_store::{Store, StoreError, journal::SavedRun};

use super::{
    actor::RunsActor,
    client::Runs,
    guard::Launcher,
    options::RunSettings,
    policy::PolicyLookup,
    recovery::{Processes, recover},
};
use crate::supervise::start_supervised;

/// The mailbox of a `Runs` actor that has not started. If the starter is dropped, every request
/// to the actor fails.
#[must_use = "the Runs actor answers nothing until it is started"]
pub struct RunsStarter {
    context: Context<RunsActor>,
    store: Store,
}

impl Runs {
    /// Creates the handle, and the starter of its actor. The handle can be used at once, but its
    /// requests wait in the mailbox until [`RunsStarter::start`] has returned.
    pub fn new(store: Store) -> (Self, RunsStarter) {
        let context = Context::new();
        (Self { actor: context.address(), store: store.clone() }, RunsStarter { context, store })
    }
}

impl RunsStarter {
    /// Starts the actor, which first resumes the runs that an earlier process left unfinished.
    /// Returns the unfinished runs that cannot resume, and have now failed.
    pub async fn start(
        self,
        settings: RunSettings,
        processes: Processes,
        policy_of: PolicyLookup,
        launcher: Launcher,
    ) -> Result<Vec<SavedRun>, StoreError> {
        let (Self { context, store }, holder) = (self, processes.command_name.clone());
        let (recovered, interrupted) = recover(&store, processes, policy_of).await?;
        let mut actor =
            RunsActor::new(context.address(), store, recovered, holder, policy_of, launcher);
        actor.configure(settings);
        start_supervised(actor, context);
        Ok(interrupted)
    }
}
