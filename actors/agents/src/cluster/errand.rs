//! One attempt, on the worker. It gives the assignment to one of this process's `Worker` actors,
//! and carries the run's requests to the server.
//!
//! If the line breaks, the run is stopped, and nothing of it stays on this machine.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use ghostswarm_protocol::{RunError, ToolResult};
use ghostswarm_runs::{
    run::{Relay, Response, Run},
    sandbox::{Mirror, Parcel, Workspaces},
};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::{
    line::{Broken, Inbox, Outbox},
    seats::Seat,
    wire::{AgentRequest, Down, ToolCall, Up},
};
use crate::{
    services::{ServerLink, Services},
    swarm,
    swarm::{Assign, Workers},
};

/// How far a worker process is from stopping.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Working,
    Draining,
    Leaving,
    Gone,
}

pub(super) struct RemoteAttempt {
    pub inbox: Inbox<Down>,
    pub outbox: Outbox<Up>,
    pub services: Services,
    pub workers: Workers,
    pub folder: PathBuf,
    /// Given up while the run is parked.
    pub seat: Option<Seat>,
    pub phase: watch::Receiver<Phase>,
}

type Asked = (ToolCall, oneshot::Sender<ToolResult>);

/// What the run's tools reach the server through.
struct WebhookDispatcher {
    /// Through the errand, so that a call follows the records that led to it.
    calls: mpsc::UnboundedSender<Asked>,
    outbox: Outbox<Up>,
    desk: Mutex<Mirror>,
}

impl ServerLink for WebhookDispatcher {
    fn call(&self, path: &str, tool: &str, arguments: Value) -> BoxFuture<'_, ToolResult> {
        let (reply, result) = oneshot::channel();
        let call = ToolCall { path: path.into(), tool: tool.into(), arguments };
        let _ = self.calls.send((call, reply));
        result
            .map(|result| result.unwrap_or_else(|_| ToolResult::failure("the server is gone")))
            .boxed()
    }

    fn upload_files(&self) -> BoxFuture<'_, Result<(), String>> {
        let send = async { self.outbox.send_files(&mut *self.desk.lock().await, Up::Desk).await };
        send.map(|sent| sent.map_err(|error| format!("its files could not be kept: {error}")))
            .boxed()
    }
}

/// A run from its brief on.
struct Underway {
    run: Run,
    relay: Relay,
    /// Until the server says `Start`.
    unstarted: Option<Assign>,
    courier: Arc<WebhookDispatcher>,
    source: Option<Mirror>,
    calls: mpsc::UnboundedReceiver<Asked>,
    awaited: HashMap<String, oneshot::Sender<ToolResult>>,
}

impl RemoteAttempt {
    pub async fn run(mut self) {
        let Ok((Down::AgentRequest(brief), _)) = self.inbox.hear().await else { return };
        let workspaces = Workspaces::new(self.folder.clone(), brief.workspace_bytes);
        let has_files = !brief.assignment.tools.is_empty() || brief.assignment.check.is_some();
        let mut underway = self.prepare(*brief, &workspaces).await;
        let run = underway.run.clone();
        if let Err(broken) = self.follow(&mut underway).await {
            tracing::warn!(run = %run.id(), "the run is dropped, since the server is lost: {broken}");
            underway.relay.leave();
            underway.unstarted = None;
            // Its files can go only once it has stopped.
            while !underway.relay.next().await.is_last() {}
        }
        self.seat = None;
        if has_files {
            swarm::dismiss(&self.services.sandbox, &workspaces, &run);
            if let Err(error) = workspaces.remove().await {
                tracing::warn!(run = %run.id(), "its files are left on disk: {error}");
            }
        }
    }

    async fn prepare(&self, brief: AgentRequest, workspaces: &Workspaces) -> Underway {
        let AgentRequest { standing, assignment, tools, .. } = brief;
        let (relay, ticket) = Relay::open(standing);
        let (run, (asks, calls)) = (ticket.run().clone(), mpsc::unbounded_channel());
        let desk = Mutex::new(Mirror::of(workspaces.of_run(run.owner(), run.id())));
        let courier =
            Arc::new(WebhookDispatcher { calls: asks, outbox: self.outbox.clone(), desk });
        let services = self.services.for_remote_run(tools, workspaces.clone(), courier.clone());
        let source = run.id().parent().map(|job| Mirror::of(swarm::source(&services, &run, &job)));
        // Laid out while there is nothing to copy, so that the worker keeps the files that come.
        let desk = swarm::desk(&services, &run, !assignment.tools.is_empty()).await;
        let unstarted =
            Some(Assign { services: Some(services), ..Assign::new(ticket, assignment) });
        let mut underway =
            Underway { run, relay, unstarted, courier, source, calls, awaited: HashMap::new() };
        desk.err().into_iter().for_each(|error| underway.fail(error));
        underway
    }

    /// Until the run has ended here.
    async fn follow(&mut self, underway: &mut Underway) -> Result<(), Broken> {
        self.phase.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.phase.changed() => self.heed_phase(underway),
                request = underway.relay.next() => {
                    if request.is_last() {
                        self.outbox.hand_over(Up::Run(request), Vec::new()).await;
                        return Ok(());
                    }
                    self.outbox.send(Up::Run(request));
                }
                Some((call, reply)) = underway.calls.recv() => {
                    underway.awaited.insert(call.path.clone(), reply);
                    self.outbox.send(Up::Call(call));
                }
                heard = self.inbox.hear() => {
                    let (letter, contents) = heard?;
                    if let Err(error) = self.read(letter, contents, underway).await {
                        underway.fail(error);
                    }
                }
            }
        }
    }

    async fn read(
        &mut self,
        letter: Down,
        contents: Vec<u8>,
        underway: &mut Underway,
    ) -> Result<(), RunError> {
        match letter {
            Down::AgentRequest(_) => {}
            Down::Desk(changes) => {
                underway.courier.desk.lock().await.unpack(Parcel { changes, contents }).await?
            }
            Down::Source(changes) => {
                if let Some(source) = &mut underway.source {
                    source.unpack(Parcel { changes, contents }).await?;
                }
            }
            Down::Start => {
                underway.unstarted.take().into_iter().for_each(|it| self.workers.assign(it))
            }
            Down::Run(response) => {
                if matches!(response, Response::Cancel) {
                    underway.unstarted = None;
                }
                underway.relay.hear(response);
            }
            Down::Called { path, result } => {
                if let Some(reply) = underway.awaited.remove(&path) {
                    drop(reply.send(result));
                }
            }
            Down::Park => {
                underway.run.park();
                self.seat = None;
                self.heed_phase(underway);
            }
        }
        Ok(())
    }

    fn heed_phase(&self, underway: &mut Underway) {
        match *self.phase.borrow() {
            Phase::Working => {}
            // One that is parked or has not begun loses nothing by going now.
            Phase::Draining if self.seat.is_some() && underway.unstarted.is_none() => {
                underway.relay.wind_down()
            }
            _ => {
                underway.relay.leave();
                underway.unstarted = None;
            }
        }
    }
}

impl Underway {
    fn fail(&mut self, error: RunError) {
        match self.unstarted.take() {
            Some(assign) => assign.ticket.refuse(error),
            // The server has the files, so another attempt can go on from them.
            None => {
                tracing::warn!(run = %self.run.id(), "the run is handed back: {error}");
                self.relay.leave();
            }
        }
    }
}
