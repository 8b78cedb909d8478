//! One attempt, on the server. It does what the remote worker asks of its run, keeps the worker's
//! files, and runs the tools that need the server.
//!
//! If the worker is lost or leaves, the assignment goes back to the pool. A panic fails it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use ghostswarm_protocol::{Assignment, ErrorCode, Event, RunError, ToolResult, WorkerOutput};
use ghostswarm_runs::{
    run::{Over, RemoteRunLease, Request, Response, Run},
    sandbox::{Mirror, Parcel, Workspace},
};
use tokio::time::{interval, sleep};
use tracing::Instrument;

use super::{
    line::{Broken, Inbox, Outbox},
    wire::{AgentRequest, Down, ToolCall, Up},
};
use crate::{
    agent::recorded_call,
    services::Services,
    swarm,
    swarm::{Abilities, Assign, Introduction, Needs, Place, Workers},
    tools::{Context, taint::TAINTED_FIELD},
};

/// How long a cancelled run waits for its worker to say what it had spent.
const SETTLE_WITHIN: Duration = Duration::from_millis(1500);
const NOTICE_FOLLOWERS_WITHIN: Duration = Duration::from_millis(250);
/// Past this, the assignment itself may be what brings workers down.
const MOST_LOSSES: u32 = 5;
/// The same for the workers whose nodes fail it.
const MOST_FAILOVERS: usize = 3;

pub(super) struct Proxy {
    pub outbox: Outbox<Down>,
    pub services: Services,
    pub workers: Workers,
    pub worker: Arc<str>,
}

enum End {
    Finished(Result<WorkerOutput, RunError>),
    HandedBack,
    /// Its nodes have failed, and it would end the run or halt its batch.
    Stumped {
        why: RunError,
        halts: bool,
    },
    Lost(Broken),
}

/// The server's tools that the worker has called.
#[derive(Default)]
struct Calls<'a> {
    running: FuturesUnordered<LocalBoxFuture<'a, (String, Option<ToolResult>)>>,
    /// Results that the worker has not recorded yet, by path.
    unrecorded: HashMap<String, ToolResult>,
}

impl Proxy {
    pub async fn serve(self, assign: Assign, place: Place, inbox: Inbox<Up>) {
        let Assign { ticket, assignment, mut losses, mut failed_on, .. } = assign;
        let Some(mut loan) = ticket.lend() else {
            return self.outbox.send(Down::Run(Response::Cancel));
        };
        let run = loan.run().clone();
        let span = tracing::error_span!("run", id = %run.id());
        let end = self.lend(&mut loan, &assignment, place, inbox).instrument(span).await;
        match end {
            End::Finished(result) => return loan.finish(result),
            End::HandedBack => {}
            End::Stumped { why, halts } => {
                failed_on.push(self.worker.clone());
                if self.has_stand_in(Needs::of(&run, &assignment), &failed_on).await {
                    let message =
                        format!("the run leaves the remote worker `{}`: {why}", self.worker);
                    run.emit(Event::Warning { message });
                } else if halts {
                    run.halt(why);
                    failed_on.clear();
                } else {
                    return loan.finish(Err(why));
                }
            }
            End::Lost(why) => {
                tracing::warn!(run = %run.id(), worker = %self.worker, "its worker is lost: {why}");
                let message = format!("the remote worker `{}` is lost: {why}", self.worker);
                losses += 1;
                if losses >= MOST_LOSSES {
                    let message = format!("{message}. The run has now lost {losses} workers");
                    return loan.finish(Err(RunError::new(ErrorCode::Interrupted, message)));
                }
                run.emit(Event::Warning { message });
            }
        }
        if let Some(ticket) = loan.take_back() {
            self.workers.assign(Assign { losses, failed_on, ..Assign::new(ticket, assignment) });
        }
    }

    /// Whether a process that has not failed the assignment could take it.
    async fn has_stand_in(&self, needs: Needs<'_>, failed_on: &[Arc<str>]) -> bool {
        let (roster, counts) = tokio::join!(self.workers.roster(), self.workers.counts());
        let stands_in = |peer: &Introduction| {
            peer.workers > 0 && !failed_on.contains(&peer.name) && peer.abilities.meet(needs)
        };
        failed_on.len() <= MOST_FAILOVERS
            && (counts.configured > 0 && Abilities::of(&self.services).meet(needs)
                || roster.iter().any(|peer| stands_in(&peer.introduction)))
    }

    async fn lend(
        &self,
        loan: &mut RemoteRunLease,
        assignment: &Assignment,
        place: Place,
        inbox: Inbox<Up>,
    ) -> End {
        let run = loan.run().clone();
        let desk = self.services.workspaces.of_run(run.owner(), run.id());
        let (services, mut calls) = (&self.services, Calls::default());
        let call = |call| call_tool(services, &run, assignment, &desk, call).boxed_local();
        let cancelled = async {
            run.until_cancelled().await;
            self.outbox.send(Down::Run(Response::Cancel));
            sleep(SETTLE_WITHIN).await;
        };
        let attend = async {
            let mirror = self.brief(loan, assignment).await?;
            self.attend(loan, place, inbox, mirror, &mut calls, call).await
        };
        let end = tokio::select! {
            end = attend => end,
            () = cancelled => Err(RunError::cancelled()),
        };
        let end = end.unwrap_or_else(|error| {
            self.outbox.send(Down::Run(Response::Cancel));
            End::Finished(Err(error))
        });
        if !matches!(end, End::Finished(_)) {
            loan.foreclose();
            // Their side effects and children go on without the worker, so the next is told of them.
            while let Some((path, result)) = calls.running.next().await {
                calls.unrecorded.extend(result.map(|result| (path, result)));
            }
            for (path, result) in calls.unrecorded {
                loan.record(path, recorded_call(result));
            }
        }
        if !assignment.tools.is_empty() {
            services.sandbox.dismiss(&desk);
        }
        end
    }

    /// Sends all that the worker needs to begin, and gives the mirror of its files.
    async fn brief(
        &self,
        loan: &RemoteRunLease,
        assignment: &Assignment,
    ) -> Result<Mirror, RunError> {
        let (run, services, has_tools) = (loan.run(), &self.services, !assignment.tools.is_empty());
        let mut mirror = Mirror::of(swarm::desk(&self.services, run, has_tools).await?);
        self.outbox.send(Down::AgentRequest(Box::new(AgentRequest {
            standing: loan.standing(),
            assignment: assignment.clone(),
            tools: services
                .tools()
                .describe_for_remote_worker(run.owner(), &assignment.tools)
                .await?,
            workspace_bytes: services.workspaces.limit(),
        })));
        if has_tools {
            self.outbox.send_files(&mut mirror, Down::Desk).await?;
        }
        if let Some(job) = run.id().parent().filter(|_| assignment.check.is_some()) {
            let mut source = Mirror::of(swarm::source(services, run, &job));
            self.outbox.send_files(&mut source, Down::Source).await?;
        }
        self.outbox.send(Down::Start);
        Ok(mirror)
    }

    async fn attend<'a>(
        &self,
        loan: &mut RemoteRunLease,
        place: Place,
        mut inbox: Inbox<Up>,
        mut mirror: Mirror,
        calls: &mut Calls<'a>,
        call: impl Fn(ToolCall) -> LocalBoxFuture<'a, (String, Option<ToolResult>)>,
    ) -> Result<End, RunError> {
        let (run, mut place) = (loan.run().clone(), Some(place));
        let mut followed = std::pin::pin!(until_followed(&run).fuse());
        loop {
            tokio::select! {
                heard = inbox.hear() => match heard {
                    Err(broken) => return Ok(End::Lost(broken)),
                    Ok((Up::Desk(changes), contents)) => {
                        mirror.unpack(Parcel { changes, contents }).await?;
                    }
                    Ok((Up::Call(asked), _)) => calls.running.push(call(asked)),
                    Ok((Up::Run(Request::Halt(why)), _)) if is_of_a_node(&why) => {
                        self.outbox.send(Down::Run(Response::Cancel));
                        return Ok(End::Stumped { why, halts: true });
                    }
                    Ok((Up::Run(request), _)) => {
                        if let Request::Record { path, .. } = &request {
                            calls.unrecorded.remove(path);
                        }
                        match loan.obey(request).await {
                            Some(Over::Finished(Err(why))) if is_of_a_node(&why) => {
                                return Ok(End::Stumped { why, halts: false });
                            }
                            Some(Over::Finished(result)) => return Ok(End::Finished(result)),
                            Some(Over::HandedBack) => return Ok(End::HandedBack),
                            None => {}
                        }
                    }
                },
                response = loan.next() => self.outbox.send(Down::Run(response)),
                Some((path, result)) = calls.running.next() => {
                    let Some(result) = result else { continue };
                    calls.unrecorded.insert(path.clone(), result.clone());
                    self.outbox.send_files(&mut mirror, Down::Desk).await?;
                    self.outbox.send(Down::Called { path, result });
                }
                () = run.until_parked(), if place.is_some() => {
                    self.outbox.send(Down::Park);
                    place = None;
                }
                () = &mut followed => self.outbox.send(Down::Run(Response::Followed)),
            }
        }
    }
}

/// Whether a worker with other nodes might not have this error.
fn is_of_a_node(RunError { code, .. }: &RunError) -> bool {
    code.is_lack_of_node()
        || matches!(code, ErrorCode::UpstreamTimeout | ErrorCode::UpstreamRateLimited)
}

async fn until_followed(run: &Run) {
    let mut looks = interval(NOTICE_FOLLOWERS_WITHIN);
    while !run.is_followed() {
        looks.tick().await;
    }
}

/// Gives no result if the run is cancelled.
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
