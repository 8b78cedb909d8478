//! The worker's side of one attempt. It gives the assignment to one of this process's `Worker`
//! actors, and forwards the run's requests to the server.
//!
//! If the channel breaks, the run is stopped, and nothing of it stays on this machine.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use ghostswarm_protocol::{RunError, ToolResult};
use ghostswarm_runs::{
    run::{Relay, Response, Run},
    sandbox::{ChangeBatch, Mirror, Workspaces},
};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::{
    channel::{ChannelError, Inbox, Outbox},
    permits::Permit,
    wire::{AttemptSetup, ToServer, ToWorker, ToolCall},
};
use crate::{
    services::{ServerLink, Services},
    swarm,
    swarm::{Assign, Workers},
};

/// How far a worker process has come in shutting down.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Working,
    Draining,
    Leaving,
    Gone,
}

pub(super) struct RemoteAttempt {
    pub inbox: Inbox<ToWorker>,
    pub outbox: Outbox<ToServer>,
    pub services: Services,
    pub workers: Workers,
    pub folder: PathBuf,
    /// The permit is released while the run is parked.
    pub permit: Option<Permit>,
    pub phase: watch::Receiver<Phase>,
}

type PendingCall = (ToolCall, oneshot::Sender<ToolResult>);

/// The link through which the run's tools reach the server.
struct AttemptLink {
    /// Calls pass through the attempt's loop, so that each is sent after the records that led to
    /// it.
    calls: mpsc::UnboundedSender<PendingCall>,
    outbox: Outbox<ToServer>,
    workspace: Mutex<Mirror>,
}

impl ServerLink for AttemptLink {
    fn call(&self, path: &str, tool: &str, arguments: Value) -> BoxFuture<'_, ToolResult> {
        let (reply, result) = oneshot::channel();
        let call = ToolCall { path: path.into(), tool: tool.into(), arguments };
        let _ = self.calls.send((call, reply));
        result
            .map(|result| result.unwrap_or_else(|_| ToolResult::failure("the server is gone")))
            .boxed()
    }

    fn upload_files(&self) -> BoxFuture<'_, Result<(), String>> {
        let send = async {
            self.outbox.send_files(&mut *self.workspace.lock().await, ToServer::Workspace).await
        };
        send.map(|sent| sent.map_err(|error| format!("its files could not be kept: {error}")))
            .boxed()
    }
}

/// The state of the run, from the arrival of its `AttemptSetup` on.
struct ActiveRun {
    run: Run,
    relay: Relay,
    /// Holds the assignment until the server sends `Start`.
    unstarted: Option<Assign>,
    link: Arc<AttemptLink>,
    source: Option<Mirror>,
    calls: mpsc::UnboundedReceiver<PendingCall>,
    awaited: HashMap<String, oneshot::Sender<ToolResult>>,
}

impl RemoteAttempt {
    pub async fn run(mut self) {
        let Ok((ToWorker::Setup(setup), _)) = self.inbox.recv().await else { return };
        let workspaces = Workspaces::new(self.folder.clone(), setup.workspace_bytes);
        let has_files = !setup.assignment.tools.is_empty() || setup.assignment.check.is_some();
        let mut active = self.prepare(*setup, &workspaces).await;
        let run = active.run.clone();
        if let Err(error) = self.relay_messages(&mut active).await {
            tracing::warn!(run = %run.id(), "the run is dropped, since the server is lost: {error}");
            active.relay.leave();
            active.unstarted = None;
            // The run's files can be removed only once the run has stopped.
            while !active.relay.next().await.is_last() {}
        }
        self.permit = None;
        if has_files {
            swarm::release_containers(&self.services.sandbox, &workspaces, &run);
            if let Err(error) = workspaces.remove().await {
                tracing::warn!(run = %run.id(), "its files are left on disk: {error}");
            }
        }
    }

    async fn prepare(&self, setup: AttemptSetup, workspaces: &Workspaces) -> ActiveRun {
        let AttemptSetup { snapshot, assignment, tools, .. } = setup;
        let (relay, guard) = Relay::open(snapshot);
        let (run, (call_sender, calls)) = (guard.run().clone(), mpsc::unbounded_channel());
        let workspace = Mutex::new(Mirror::of(workspaces.of_run(run.owner(), run.id())));
        let link =
            Arc::new(AttemptLink { calls: call_sender, outbox: self.outbox.clone(), workspace });
        let services = self.services.for_remote_run(tools, workspaces.clone(), link.clone());
        let source =
            run.id().parent().map(|job| Mirror::of(swarm::source_workspace(&services, &run, &job)));
        // Create the workspace now, while there is nothing to copy into it. Otherwise the worker
        // would replace the files that the server sends.
        let workspace =
            swarm::worker_workspace(&services, &run, !assignment.tools.is_empty()).await;
        let unstarted = Some(Assign { services: Some(services), ..Assign::new(guard, assignment) });
        let mut active =
            ActiveRun { run, relay, unstarted, link, source, calls, awaited: HashMap::new() };
        workspace.err().into_iter().for_each(|error| active.fail(error));
        active
    }

    /// Relays messages in both directions until the run has ended on this machine.
    async fn relay_messages(&mut self, active: &mut ActiveRun) -> Result<(), ChannelError> {
        self.phase.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.phase.changed() => self.apply_phase(active),
                request = active.relay.next() => {
                    if request.is_last() {
                        self.outbox.send_acked(ToServer::Run(request), Vec::new()).await;
                        return Ok(());
                    }
                    self.outbox.send(ToServer::Run(request));
                }
                Some((call, reply)) = active.calls.recv() => {
                    active.awaited.insert(call.path.clone(), reply);
                    self.outbox.send(ToServer::Call(call));
                }
                received = self.inbox.recv() => {
                    let (message, contents) = received?;
                    if let Err(error) = self.on_message(message, contents, active).await {
                        active.fail(error);
                    }
                }
            }
        }
    }

    async fn on_message(
        &mut self,
        message: ToWorker,
        contents: Vec<u8>,
        active: &mut ActiveRun,
    ) -> Result<(), RunError> {
        match message {
            ToWorker::Setup(_) => {}
            ToWorker::Workspace(changes) => {
                active.link.workspace.lock().await.unpack(ChangeBatch { changes, contents }).await?
            }
            ToWorker::Source(changes) => {
                if let Some(source) = &mut active.source {
                    source.unpack(ChangeBatch { changes, contents }).await?;
                }
            }
            ToWorker::Start => {
                active.unstarted.take().into_iter().for_each(|it| self.workers.assign(it))
            }
            ToWorker::Run(response) => {
                if matches!(response, Response::Cancel) {
                    active.unstarted = None;
                }
                active.relay.on_response(response);
            }
            ToWorker::Called { path, result } => {
                if let Some(reply) = active.awaited.remove(&path) {
                    drop(reply.send(result));
                }
            }
            ToWorker::Park => {
                active.run.release_worker_slot();
                self.permit = None;
                self.apply_phase(active);
            }
        }
        Ok(())
    }

    fn apply_phase(&self, active: &mut ActiveRun) {
        match *self.phase.borrow() {
            Phase::Working => {}
            // A run that is parked or has not started loses nothing by leaving at once, so only an
            // active run winds down.
            Phase::Draining if self.permit.is_some() && active.unstarted.is_none() => {
                active.relay.wind_down()
            }
            _ => {
                active.relay.leave();
                active.unstarted = None;
            }
        }
    }
}

impl ActiveRun {
    fn fail(&mut self, error: RunError) {
        match self.unstarted.take() {
            Some(assign) => assign.guard.refuse(error),
            // The server has the files, so another attempt can go on from them.
            None => {
                tracing::warn!(run = %self.run.id(), "the run is handed back: {error}");
                self.relay.leave();
            }
        }
    }
}
