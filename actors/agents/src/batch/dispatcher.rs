//! The `RowDispatcher` starts a batch's rows and collects their results. One dispatcher lasts from
//! a start or a resume until the batch ends or pauses.

use std::collections::{HashMap, VecDeque};

use ghostswarm_protocol::{
    Batch, BatchOutput, Job, Output, RowCounts, RunError, RunId, Tokens, Usage, Usd, Work,
};
use ghostswarm_runs::{
    llm::Route,
    run::{Child, Children, Ended, Run},
};
use ghostswarm_store::{batches, batches::Pending, journal::SavedRun};

use super::{
    eval_rows::EvalRows,
    outage::{MAX_OUTAGES, OutageDetector},
};
use crate::{
    services::Services,
    swarm::{Workers, pool_for},
};

const TITLE_CHARS: usize = 120;
/// The number of calls that a vote starts with, which is used to estimate the cost of a row.
const CALLS_PER_ROW: u32 = 3;

/// Why a dispatcher has stopped.
pub(super) enum DispatchEnd {
    Done(BatchOutput),
    /// Failed rows are pending again, so a new dispatcher must start.
    Restart,
    Pause(RunError),
}

pub(super) struct RowDispatcher<'a> {
    run: &'a Run,
    batch: &'a Batch,
    services: &'a Services,
    jobs: Children,
    progress: BatchOutput,
    /// One page of the rows to start.
    next: VecDeque<Pending>,
    /// The outage count and position of the last row that was read. Rows that have been through
    /// fewer outages go first, so that rows which always fail cannot starve the others.
    read_to: (u32, u32),
    suspended: HashMap<RunId, SavedRun>,
    /// The position and outage count of each running job's row.
    in_flight: HashMap<RunId, (u32, u32)>,
    outage: OutageDetector,
    eval: Option<EvalRows>,
}

impl<'a> RowDispatcher<'a> {
    pub async fn begin(
        run: &'a Run,
        batch: &'a Batch,
        services: &'a Services,
    ) -> Result<Self, RunError> {
        let id = run.id().clone();
        let progress = services.store.write(move |db| batches::recount(db, &id)).await?;
        let id = run.id().clone();
        let suspended =
            services.store.read_committed(move |db| batches::suspended(db, &id)).await?;
        let eval = match &batch.eval {
            Some(eval) => Some(EvalRows::begin(eval, services).await),
            None => None,
        };
        Ok(Self {
            eval,
            run,
            batch,
            services,
            jobs: run.children(),
            progress,
            next: VecDeque::new(),
            read_to: (0, 0),
            suspended: suspended.into_iter().map(|job| (job.run.id.clone(), job)).collect(),
            in_flight: HashMap::new(),
            outage: OutageDetector::default(),
        })
    }

    /// Starts as many rows as there is capacity for. Returns why the dispatcher stops once no row
    /// is in flight.
    pub async fn advance(&mut self, workers: &Workers) -> Result<Option<DispatchEnd>, RunError> {
        let capacity = if self.has_rows().await? { self.capacity(workers).await } else { 0 };
        while self.has_rows().await?
            && self.in_flight.len() < capacity
            && !self.outage.has_begun()
            && self.eval_pause_reason().is_none()
            && let Some(row) = self.next.pop_front()
        {
            let ready = match &mut self.eval {
                Some(eval) => eval.prepare(row, self.run, self.services).await?,
                None => {
                    let job = self.batch.job.asking(row.task.clone());
                    Some((row, job))
                }
            };
            if let Some((row, job)) = ready {
                self.start(row, job);
            }
        }
        if !self.in_flight.is_empty() {
            return Ok(None);
        }
        if let Some(why) = self.eval_pause_reason() {
            return Ok(Some(DispatchEnd::Pause(why.clone())));
        }
        self.outage.note_end();
        if !self.outage.has_begun() {
            return Ok(Some(DispatchEnd::Done(self.progress)));
        }
        let (id, lost) = (self.run.id().clone(), self.outage.rows_to_retry());
        self.services.store.write(move |db| batches::retry_after_outage(db, &id, &lost)).await?;
        Ok(Some(self.outage.pause_reason().map_or(DispatchEnd::Restart, DispatchEnd::Pause)))
    }

    fn eval_pause_reason(&self) -> Option<&RunError> {
        self.eval.as_ref()?.pause_reason.as_ref()
    }

    pub fn has_failures(&self) -> bool {
        self.progress.counts.failed > 0
    }

    /// Waits for one job to end, and records its result. This method is cancel safe.
    pub async fn next_result(&mut self) -> Result<(), RunError> {
        let Ended { id, usage, result } = self.jobs.next().await?;
        if let Some((row_index, outages)) = self.in_flight.remove(&id) {
            match &mut self.eval {
                Some(eval) => {
                    for row in eval.note(row_index, &result).into_iter().rev() {
                        self.next.push_front(row);
                    }
                }
                None => self.outage.note(row_index, outages, &result),
            }
        }
        let BatchOutput { counts, ended_usage, .. } = &mut self.progress;
        counts.done += u32::from(result.is_ok());
        counts.failed += u32::from(result.is_err());
        *ended_usage += usage;
        self.run.report(&Output::Batch(self.progress));
        Ok(())
    }

    /// Returns how many rows may run at once: as many as there are workers, but no more than the
    /// budget can finish. The last of the budget should finish a few rows, not start many.
    async fn capacity(&self, workers: &Workers) -> usize {
        let job = &self.batch.job;
        let route =
            Route { pool: pool_for(job.strategy.check().is_some()), node: job.node.as_deref() };
        let task = self.next.front().map_or(0, |row| {
            self.eval.as_ref().map_or(&*row.task, |eval| eval.task_of(row)).len() as Tokens
        });
        let call = self.services.models.max_call_cost(route, &job.prompt, task);
        let BatchOutput { counts: RowCounts { done, failed, .. }, ended_usage: spent, .. } =
            self.progress;
        let (calls, rows) =
            (job.samples.min(CALLS_PER_ROW).into(), u64::from(done + failed).max(1));
        let each = |call: u64, spent: u64| call.saturating_mul(calls).max(spent / rows);
        let each = Usage {
            total_tokens: each(call.total_tokens, spent.counted_tokens()),
            usd: Usd(each(call.usd.0, spent.counted_usd().0)),
            ..call
        };
        let (affordable, workers) = tokio::join!(self.run.affordable_count(each), workers.counts());
        // Each row has its own copy of the job.
        let limit = (workers.configured + workers.remote).min(job.max_concurrent_copies());
        let limit = self.eval.as_ref().map_or(limit, |eval| limit.min(eval.concurrency()));
        affordable.min(limit as u64).max(1) as usize
    }

    async fn has_rows(&mut self) -> Result<bool, RunError> {
        while self.next.is_empty() && self.read_to.0 <= MAX_OUTAGES {
            let (id, (outages, after)) = (self.run.id().clone(), self.read_to);
            let page = self
                .services
                .store
                .read_committed(move |db| batches::pending(db, &id, outages, after));
            self.next = page.await?.into();
            self.read_to =
                self.next.back().map_or((outages + 1, 0), |row| (outages, row.row_index));
        }
        Ok(!self.next.is_empty())
    }

    fn start(&mut self, Pending { row_index, outages, name, task }: Pending, job: Job) {
        let child = Child {
            budget: self.batch.row_budget,
            title: Some(ghostswarm_protocol::excerpt(&task, TITLE_CHARS)),
            saved: self.suspended.remove(&self.run.id().child(&name)),
            deltas: None,
        };
        let job = self.jobs.spawn_as(&name, Work::Swarm(job), child);
        self.in_flight.insert(job, (row_index, outages));
    }
}
