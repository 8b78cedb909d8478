//! The `Coordinator` actor. It owns one job's vote and ends with it. If it dies, the job fails
//! and its workers are cancelled.

use std::sync::Arc;

use actix::{
    Actor, ActorContext, ActorFutureExt, ArbiterHandle, AsyncContext, Context, fut::wrap_future,
};

use super::vote::Vote;
use crate::{
    excerpt,
    protocol::{Assignment, Event, Job, Output, RunError, Work},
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
    pub fn launch(ticket: Ticket, job: Job, arbiter: &ArbiterHandle) {
        Self::start_in_arbiter(arbiter, |ctx| {
            let work = ticket.drive(async move |run| coordinate(run, job).await);
            ctx.spawn(wrap_future(work).map(|_, _, ctx: &mut Context<Self>| ctx.stop()));
            Self
        });
    }
}

async fn coordinate(run: &Run, job: Job) -> Result<Output, RunError> {
    let mut vote = Vote::new(job.samples, job.stop);
    let assignment = ballot(job);
    let (mut children, mut started, mut ended) = (run.children(), 0, 0);
    loop {
        if let Some(reason) = vote.stop_reason() {
            return vote.conclude(reason).map(Output::Swarm);
        }
        let numbers = started..started + vote.start_workers();
        if !numbers.is_empty() {
            started = numbers.end;
            let workers = numbers
                .map(|number| {
                    children.spawn(&format!("w{number:04}"), Work::Worker(assignment.clone()))
                })
                .collect();
            run.emit_once(format!("started/{started}"), Event::WorkersStarted { workers }).await;
        }
        match children.next().await {
            Ok(worker) => {
                ended += 1;
                run.emit_once(format!("ended/{ended}"), count(&mut vote, worker)).await;
            }
            Err(out_of_time) => vote.run_out_of_time(out_of_time),
        }
    }
}

fn ballot(Job { mut prompt, node, .. }: Job) -> Assignment {
    prompt.ballot = true;
    if !prompt.sampling.structured() {
        prompt.instruct(BALLOT_INSTRUCTIONS.trim_end());
    }
    Assignment { prompt: Arc::new(prompt), node }
}

fn count(vote: &mut Vote, Ended { id: worker, result, .. }: Ended) -> Event {
    let error = match result {
        Ok(Output::Worker(reply)) => {
            let answer = vote.hear(reply).map(|answer| excerpt(&answer, SHOWN_CHARS));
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
