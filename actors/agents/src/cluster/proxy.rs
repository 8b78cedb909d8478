//! The server's side of one attempt. It applies the remote worker's requests to the run, stores the
//! worker's files, and runs the tools that need the server.
//!
//! If the worker is lost or leaves, the assignment goes back to the pool. A panic fails the
//! assignment.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use ghostswarm_protocol::{Assignment, ErrorCode, Event, RunError, ToolResult, WorkerOutput};
use ghostswarm_runs::{
    run::{AttemptOutcome, RemoteRunLease, Request, Response, Run},
    sandbox::{ChangeBatch, Mirror, Workspace},
};
use tokio::time::{interval, sleep};
use tracing::Instrument;

use super::{
    channel::{ChannelError, Inbox, Outbox},
    wire::{AttemptSetup, ToServer, ToWorker, ToolCall},
};
use crate::{
    agent::recorded_call,
    services::Services,
    swarm,
    swarm::{Assign, Capabilities, RemoteSlot, Requirements, WorkerInfo, Workers},
    tools::{Context, taint::TAINTED_FIELD},
};

/// How long a cancelled run waits for its worker to say what it had spent.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(1500);
const FOLLOWER_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The run fails after losing this many workers, since the assignment itself may be crashing them.
const MAX_LOSSES: u32 = 5;
/// The run moves to another worker at most this many times because a worker's model nodes failed.
const MAX_FAILOVERS: usize = 3;

pub(super) struct Proxy {
    pub outbox: Outbox<ToWorker>,
    pub services: Services,
    pub workers: Workers,
    pub worker: Arc<str>,
}

enum AttemptEnd {
    Finished(Result<WorkerOutput, RunError>),
    HandedBack,
    /// The worker's model nodes failed. Unless another worker can take over, this ends the run, or
    /// halts its batch if `halts` is set.
    NodesFailed {
        why: RunError,
        halts: bool,
    },
    Lost(ChannelError),
}

/// The server's tools that the worker has called.
#[derive(Default)]
struct Calls<'a> {
    running: FuturesUnordered<LocalBoxFuture<'a, (String, Option<ToolResult>)>>,
    /// Results that the worker has not recorded yet, by path.
    unrecorded: HashMap<String, ToolResult>,
}

impl Proxy {
    pub async fn serve(self, assign: Assign, slot: RemoteSlot, inbox: Inbox<ToServer>) {
        let Assign { guard, assignment, mut losses, mut failed_on, .. } = assign;
        let Some(mut lease) = guard.lease() else {
            return self.outbox.send(ToWorker::Run(Response::Cancel));
        };
        let run = lease.run().clone();
        let span = tracing::error_span!("run", id = %run.id());
        let end = self.run_attempt(&mut lease, &assignment, slot, inbox).instrument(span).await;
        match end {
            AttemptEnd::Finished(result) => return lease.finish(result),
            AttemptEnd::HandedBack => {}
            AttemptEnd::NodesFailed { why, halts } => {
                failed_on.push(self.worker.clone());
                if self.has_fallback(Requirements::of(&run, &assignment), &failed_on).await {
                    let message =
                        format!("the run leaves the remote worker `{}`: {why}", self.worker);
                    run.emit(Event::Warning { message });
                } else if halts {
                    run.halt_new_calls(why);
                    failed_on.clear();
                } else {
                    return lease.finish(Err(why));
                }
            }
            AttemptEnd::Lost(why) => {
                tracing::warn!(run = %run.id(), worker = %self.worker, "its worker is lost: {why}");
                let message = format!("the remote worker `{}` is lost: {why}", self.worker);
                losses += 1;
                if losses >= MAX_LOSSES {
                    let message = format!("{message}. The run has now lost {losses} workers");
                    return lease.finish(Err(RunError::new(ErrorCode::Interrupted, message)));
                }
                run.emit(Event::Warning { message });
            }
        }
        if let Some(guard) = lease.take_back() {
            self.workers.assign(Assign { losses, failed_on, ..Assign::new(guard, assignment) });
        }
    }

    /// Whether a process that has not failed the assignment could take it.
    async fn has_fallback(&self, requirements: Requirements<'_>, failed_on: &[Arc<str>]) -> bool {
        let (remote_workers, counts) =
            tokio::join!(self.workers.remote_workers(), self.workers.counts());
        let is_fallback = |peer: &WorkerInfo| {
            peer.workers > 0
                && !failed_on.contains(&peer.name)
                && peer.capabilities.meet(requirements)
        };
        failed_on.len() <= MAX_FAILOVERS
            && (counts.configured > 0 && Capabilities::of(&self.services).meet(requirements)
                || remote_workers.iter().any(|peer| is_fallback(&peer.info)))
    }

    async fn run_attempt(
        &self,
        lease: &mut RemoteRunLease,
        assignment: &Assignment,
        slot: RemoteSlot,
        inbox: Inbox<ToServer>,
    ) -> AttemptEnd {
        let run = lease.run().clone();
        let workspace = self.services.workspaces.of_run(run.owner(), run.id());
        let (services, mut calls) = (&self.services, Calls::default());
        let call = |call| call_tool(services, &run, assignment, &workspace, call).boxed_local();
        let cancelled = async {
            run.until_cancelled().await;
            self.outbox.send(ToWorker::Run(Response::Cancel));
            sleep(CANCEL_TIMEOUT).await;
        };
        let serve_requests = async {
            let mirror = self.send_setup(lease, assignment).await?;
            self.serve_requests(lease, slot, inbox, mirror, &mut calls, call).await
        };
        let end = tokio::select! {
            end = serve_requests => end,
            () = cancelled => Err(RunError::cancelled()),
        };
        let end = end.unwrap_or_else(|error| {
            self.outbox.send(ToWorker::Run(Response::Cancel));
            AttemptEnd::Finished(Err(error))
        });
        if !matches!(end, AttemptEnd::Finished(_)) {
            lease.forfeit_reservations();
            // Tool calls and their child runs continue without the worker. Record their results, so
            // that the next attempt does not repeat their side effects.
            while let Some((path, result)) = calls.running.next().await {
                calls.unrecorded.extend(result.map(|result| (path, result)));
            }
            for (path, result) in calls.unrecorded {
                lease.record(path, recorded_call(result));
            }
        }
        if !assignment.tools.is_empty() {
            services.sandbox.release_containers(&workspace);
        }
        end
    }

    /// Sends everything that the worker needs to start, and returns the mirror of its workspace.
    async fn send_setup(
        &self,
        lease: &RemoteRunLease,
        assignment: &Assignment,
    ) -> Result<Mirror, RunError> {
        let (run, services, has_tools) =
            (lease.run(), &self.services, !assignment.tools.is_empty());
        let mut mirror = Mirror::of(swarm::worker_workspace(&self.services, run, has_tools).await?);
        self.outbox.send(ToWorker::Setup(Box::new(AttemptSetup {
            snapshot: lease.snapshot(),
            assignment: assignment.clone(),
            tools: services
                .tools()
                .describe_for_remote_worker(run.owner(), &assignment.tools)
                .await?,
            workspace_bytes: services.workspaces.limit(),
        })));
        if has_tools {
            self.outbox.send_files(&mut mirror, ToWorker::Workspace).await?;
        }
        if let Some(job) = run.id().parent().filter(|_| assignment.check.is_some()) {
            let mut source = Mirror::of(swarm::source_workspace(services, run, &job));
            self.outbox.send_files(&mut source, ToWorker::Source).await?;
        }
        self.outbox.send(ToWorker::Start);
        Ok(mirror)
    }

    /// Serves the worker's requests until the attempt ends.
    async fn serve_requests<'a>(
        &self,
        lease: &mut RemoteRunLease,
        slot: RemoteSlot,
        mut inbox: Inbox<ToServer>,
        mut mirror: Mirror,
        calls: &mut Calls<'a>,
        call: impl Fn(ToolCall) -> LocalBoxFuture<'a, (String, Option<ToolResult>)>,
    ) -> Result<AttemptEnd, RunError> {
        let (run, mut slot) = (lease.run().clone(), Some(slot));
        let mut followed = std::pin::pin!(until_followed(&run).fuse());
        loop {
            tokio::select! {
                received = inbox.recv() => match received {
                    Err(error) => return Ok(AttemptEnd::Lost(error)),
                    Ok((ToServer::Workspace(changes), contents)) => {
                        mirror.unpack(ChangeBatch { changes, contents }).await?;
                    }
                    Ok((ToServer::Call(asked), _)) => calls.running.push(call(asked)),
                    Ok((ToServer::Run(Request::Halt(why)), _)) if is_node_error(&why) => {
                        self.outbox.send(ToWorker::Run(Response::Cancel));
                        return Ok(AttemptEnd::NodesFailed { why, halts: true });
                    }
                    Ok((ToServer::Run(request), _)) => {
                        if let Request::Record { path, .. } = &request {
                            calls.unrecorded.remove(path);
                        }
                        match lease.on_request(request).await {
                            Some(AttemptOutcome::Finished(Err(why))) if is_node_error(&why) => {
                                return Ok(AttemptEnd::NodesFailed { why, halts: false });
                            }
                            Some(AttemptOutcome::Finished(result)) => return Ok(AttemptEnd::Finished(result)),
                            Some(AttemptOutcome::HandedBack) => return Ok(AttemptEnd::HandedBack),
                            None => {}
                        }
                    }
                },
                response = lease.next() => self.outbox.send(ToWorker::Run(response)),
                Some((path, result)) = calls.running.next() => {
                    let Some(result) = result else { continue };
                    calls.unrecorded.insert(path.clone(), result.clone());
                    self.outbox.send_files(&mut mirror, ToWorker::Workspace).await?;
                    self.outbox.send(ToWorker::Called { path, result });
                }
                () = run.until_slot_released(), if slot.is_some() => {
                    self.outbox.send(ToWorker::Park);
                    slot = None;
                }
                () = &mut followed => self.outbox.send(ToWorker::Run(Response::Followed)),
            }
        }
    }
}

/// Whether a worker with other nodes might not have this error.
fn is_node_error(RunError { code, .. }: &RunError) -> bool {
    code.is_node_unavailable()
        || matches!(code, ErrorCode::UpstreamTimeout | ErrorCode::UpstreamRateLimited)
}

async fn until_followed(run: &Run) {
    let mut ticks = interval(FOLLOWER_POLL_INTERVAL);
    while !run.is_followed() {
        ticks.tick().await;
    }
}

/// Runs one of the server's tools for the worker. The result is `None` if the run is cancelled.
async fn call_tool(
    services: &Services,
    run: &Run,
    Assignment { tools, node, .. }: &Assignment,
    workspace: &Workspace,
    ToolCall { path, tool: name, arguments }: ToolCall,
) -> (String, Option<ToolResult>) {
    let (only, memory, node) =
        (Some(&tools[..]), services.has_memory(run.owner()), node.as_deref());
    let context = Context {
        run,
        path: &path,
        workspace,
        services,
        tools: &services.tools(),
        only,
        memory,
        node,
    };
    let call = async {
        match services.tools().find_for(run.owner(), &name).await {
            Ok(Some(tool)) if context.allows(&*tool) && !services.tools().is_disabled(&*tool) => {
                let result = services.tools().call(&*tool, &context, arguments).await;
                if run.is_tainted() { result.with(TAINTED_FIELD, true) } else { result }
            }
            Ok(_) => ToolResult::failure(format!("there is no tool `{name}` any more")),
            Err(error) => ToolResult::failure(error),
        }
    };
    let result = tokio::select! {
        biased;
        () = run.until_cancelled() => None,
        result = call => Some(result),
    };
    (path, result)
}
