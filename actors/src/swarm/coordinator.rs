//! The `Coordinator` actor. It owns one job's vote and ends with it. If it dies, the job fails
//! and its workers are cancelled.

use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, ArbiterHandle, AsyncContext, Context, fut::wrap_future,
};

use super::{desks, vote::Vote};
use crate::{
    agent::Kit,
    excerpt,
    protocol::{Assignment, Event, Job, Output, RunError, RunId, StopReason, Work},
    run::{Ended, Run, Ticket},
};

const BALLOT_INSTRUCTIONS: &str = include_str!("../../prompts/ballot.md");
/// How much of the tally a progress event shows. The result has all of it.
const SHOWN_ANSWERS: usize = 5;
const SHOWN_CHARS: usize = 60;

pub(crate) struct Coordinator;

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Coordinator {
    pub fn launch(ticket: Ticket, job: Job, kit: Kit, arbiter: &ArbiterHandle) {
        Self::start_in_arbiter(arbiter, |ctx| {
            let work = async move {
                let (run, has_files, mut workers) =
                    (ticket.run().clone(), !job.tools.is_empty(), Vec::new());
                ticket.drive(async |run| coordinate(run, job, &kit, &mut workers).await).await;
                if has_files {
                    desks::clear(kit.toolbox, run, workers).await;
                }
            };
            ctx.spawn(wrap_future(work).map(|(), _, ctx: &mut Context<Self>| ctx.stop()));
            Self
        });
    }
}

async fn coordinate(
    run: &Run,
    mut job: Job,
    kit: &Kit,
    workers: &mut Vec<RunId>,
) -> Result<Output, RunError> {
    let has_files = !job.tools.is_empty();
    if has_files {
        desks::lay_out(kit, run, job.files.take()).await?;
    }
    let mut vote = Vote::new(job.samples, job.stop);
    let reason = draw(run, &mut vote, ballot(job), workers).await;
    let winner = vote.tally.leader().map(|leader| leader.worker.clone());
    let mut output = vote.conclude(reason)?;
    if let Some(winner) = winner.filter(|_| has_files) {
        output.artifacts = desks::collect(&kit.toolbox, run, &winner).await?;
    }
    Ok(Output::Swarm(output))
}

/// Starts workers and counts their replies until the vote stops.
async fn draw(
    run: &Run,
    vote: &mut Vote,
    assignment: Assignment,
    workers: &mut Vec<RunId>,
) -> StopReason {
    let (mut children, mut ended) = (run.children(), 0);
    loop {
        if let Some(reason) = vote.stop_reason() {
            return reason;
        }
        let numbers = workers.len()..workers.len() + vote.start_workers() as usize;
        if !numbers.is_empty() {
            workers.extend(numbers.clone().map(|number| {
                children.spawn(&format!("w{number:04}"), Work::Worker(assignment.clone()))
            }));
            run.emit_once(
                format!("started/{}", numbers.end),
                Event::WorkersStarted { workers: workers[numbers].to_vec() },
            )
            .await;
        }
        match children.next().await {
            Ok(worker) => {
                ended += 1;
                run.emit_once(format!("ended/{ended}"), count(vote, worker)).await;
            }
            Err(out_of_time) => vote.run_out_of_time(out_of_time),
        }
    }
}

fn ballot(Job { mut prompt, node, tools, max_steps, .. }: Job) -> Assignment {
    prompt.ballot = true;
    if !prompt.sampling.structured() {
        prompt.instruct(BALLOT_INSTRUCTIONS.trim_end());
    }
    Assignment { prompt: Arc::new(prompt), node, tools, max_steps }
}

fn count(vote: &mut Vote, Ended { id: worker, result, .. }: Ended) -> Event {
    let error = match result {
        Ok(Output::Worker(reply)) => {
            let answer =
                vote.hear(worker.clone(), reply).map(|answer| excerpt(&answer, SHOWN_CHARS));
            return Event::Vote {
                worker,
                sample: vote.drawn,
                answer,
                votes: vote.tally.counts(SHOWN_ANSWERS, SHOWN_CHARS),
            };
        }
        Ok(_) => RunError::internal("a worker gave another kind of result"),
        Err(error) => error,
    };
    vote.lose_worker(error.clone());
    Event::WorkerFailed { worker, error }
}
