//! A job's workers, as a strategy sees them: it orders work here, and tells of its progress.
//!
//! Nothing here acts. The coordinator carries out what was asked for.

use std::{collections::HashSet, sync::Arc};

use ghostswarm_protocol::{
    Assignment, Checked, ErrorCode, Event, Job, Output, Prompt, RunError, RunId, StopReason,
    SwarmOutput, Tokens, WorkerOutput,
};
use ghostswarm_runs::run::Ended;

use super::{answer::Answer, roster::Roster, tally::Tally};

/// Failed workers are not replaced while this many have failed in a row.
const FAILURES_IN_A_ROW: u32 = 5;
/// Bash's exit codes for a command that it cannot run, or cannot find.
const CANNOT_RUN: [i32; 2] = [126, 127];
/// After so many of those with the same output, the fault is the check's.
const FALSE_STARTS: u32 = 3;
/// Assumed of a node that does not tell its window.
const USUAL_WINDOW: Tokens = 32_000;

/// A worker's reply.
#[derive(Clone)]
pub(super) struct WorkerResult {
    pub worker: RunId,
    pub text: String,
    /// It ran out of output tokens.
    pub truncated: bool,
    /// What it wrote, thinking included. Unknown if it may have been charged for a lost call.
    pub tokens: Option<Tokens>,
    pub check: Option<Checked>,
    /// Why it does not meet the job's `response_format`.
    pub invalid: Option<String>,
}

impl WorkerResult {
    /// What it votes for.
    pub fn answer(&self, job: &Job) -> Option<Answer> {
        match self.invalid {
            Some(_) => None,
            None if job.prompt.sampling.structured() => Answer::of_json(&self.text, &job.vote_on),
            None => Answer::of(&self.text, self.truncated),
        }
    }
}

/// How a job ended.
pub(super) struct Outcome {
    pub output: SwarmOutput,
    /// The workers whose files are kept.
    pub authors: Vec<RunId>,
}

pub(super) struct SwarmState {
    pub job: Job,
    id: RunId,
    pub window: Tokens,
    /// All that were ordered.
    pub workers: Vec<RunId>,
    /// Orders and events that the coordinator has yet to take.
    pub orders: Vec<(String, Assignment)>,
    pub events: Vec<Event>,
    pub in_flight: u32,
    /// Calls in flight that plan, judge or merge. They are no samples.
    consulted: HashSet<RunId>,
    /// Samples, those without an answer included.
    pub drawn: u32,
    /// Those of them that ran out of tokens, or else do not meet the `response_format`.
    pub cut_off: u32,
    pub invalid: u32,
    last_invalid: Option<String>,
    roster: Roster,
    failed: u32,
    failed_in_a_row: u32,
    last_failure: Option<RunError>,
    last_check: Option<Checked>,
    false_starts: u32,
    spent: Option<RunError>,
}

impl SwarmState {
    pub fn new(id: RunId, job: Job, window: Option<Tokens>) -> Self {
        Self {
            roster: Roster::of(&job.agents),
            job,
            id,
            window: window.unwrap_or(USUAL_WINDOW),
            workers: Vec::new(),
            orders: Vec::new(),
            events: Vec::new(),
            in_flight: 0,
            consulted: HashSet::new(),
            drawn: 0,
            cut_off: 0,
            invalid: 0,
            last_invalid: None,
            failed: 0,
            failed_in_a_row: 0,
            last_failure: None,
            last_check: None,
            false_starts: 0,
            spent: None,
        }
    }

    /// Orders a sample, with the job's tools and check. Samples take turns among the pool's models.
    pub fn sample(&mut self, prompt: impl Into<Arc<Prompt>>) -> RunId {
        self.sample_in_lane(prompt, self.workers.len() as u32)
    }

    /// The same, from the model that the other samples of this lane had.
    pub fn sample_in_lane(&mut self, prompt: impl Into<Arc<Prompt>>, lane: u32) -> RunId {
        self.order(self.in_lane(prompt.into(), lane))
    }

    /// A sample from the team's agent in that seat, with its own instructions, node and tools.
    pub fn ask_agent(&mut self, seat: usize, mut prompt: Prompt) -> RunId {
        let agent = &self.job.agents[seat];
        prompt.instruct(agent.instructions.trim());
        let (node, tools) = self.job.means_of(agent);
        let (node, tools) = (node.map(Into::into), tools.to_vec());
        let worker =
            self.order(Assignment { node, tools, ..self.in_lane(prompt.into(), seat as u32) });
        self.roster.enlist(worker.clone(), seat);
        worker
    }

    fn in_lane(&self, prompt: Arc<Prompt>, lane: u32) -> Assignment {
        // Jobs start at different models, so that small ones use them all.
        let first: u32 = self.id.as_str().bytes().map(u32::from).sum();
        let Job { tools, check, .. } = &self.job;
        let (tools, check, lane) = (tools.clone(), check.clone(), Some(first + lane));
        Assignment { tools, check, lane, ..self.plain(prompt) }
    }

    /// Orders a call without tools, which plans or judges.
    pub fn consult(&mut self, prompt: Prompt) -> RunId {
        self.order_call(self.plain(prompt.into()))
    }

    /// The same, but it fails if the prompt does not fit the window, where another is shortened.
    pub fn consult_verbatim(&mut self, prompt: Prompt) -> RunId {
        self.order_call(Assignment { verbatim: true, ..self.plain(prompt.into()) })
    }

    fn plain(&self, prompt: Arc<Prompt>) -> Assignment {
        let Job { node, max_steps, check, .. } = &self.job;
        let (node, max_steps, coding) = (node.clone(), *max_steps, check.is_some());
        Assignment { prompt, node, max_steps, coding, ..Assignment::default() }
    }

    fn order_call(&mut self, assignment: Assignment) -> RunId {
        let worker = self.order(assignment);
        self.consulted.insert(worker.clone());
        worker
    }

    fn order(&mut self, assignment: Assignment) -> RunId {
        let name = format!("w{:04}", self.workers.len());
        let worker = self.id.child(&name);
        self.orders.push((name, assignment));
        self.workers.push(worker.clone());
        self.in_flight += 1;
        worker
    }

    pub fn tell(&mut self, message: impl Into<String>) {
        self.events.push(Event::Progress { message: message.into() });
    }

    /// Books a worker's end.
    pub fn receive(&mut self, ended: Ended) -> Result<WorkerResult, RunError> {
        let worker = ended.id.clone();
        let report = self.count(ended);
        self.roster.note(&worker, &report, &self.job);
        report
    }

    fn count(&mut self, Ended { id, usage, result }: Ended) -> Result<WorkerResult, RunError> {
        self.in_flight -= 1;
        let is_sample = !self.consulted.remove(&id);
        let error = match result {
            Ok(Output::Worker(WorkerOutput { text, truncated, check, invalid })) => {
                self.drawn += u32::from(is_sample);
                self.cut_off += u32::from(is_sample && truncated);
                if is_sample && !truncated && invalid.is_some() {
                    (self.invalid, self.last_invalid) = (self.invalid + 1, invalid.clone());
                }
                self.failed_in_a_row = 0;
                check.iter().for_each(|checked| self.count_false_start(checked));
                let tokens =
                    (!usage.estimated || usage.calls == 1).then_some(usage.completion_tokens);
                return Ok(WorkerResult { worker: id, text, truncated, tokens, check, invalid });
            }
            Ok(_) => RunError::internal("a worker gave another kind of result"),
            Err(error) => error,
        };
        if error.code == ErrorCode::BudgetExceeded {
            self.spent = Some(error.clone());
        } else {
            self.failed += 1;
            self.failed_in_a_row += 1;
            self.last_failure = Some(error.clone());
        }
        self.events.push(Event::WorkerFailed { worker: id, error: error.clone() });
        Err(error)
    }

    fn count_false_start(&mut self, checked: &Checked) {
        let is_false = checked.exit_code.is_some_and(|code| CANNOT_RUN.contains(&code));
        let is_repeat = self.last_check.replace(checked.clone()).as_ref() == Some(checked);
        self.false_starts = u32::from(is_false) * if is_repeat { self.false_starts + 1 } else { 1 };
        if self.false_starts == FALSE_STARTS {
            self.tell("The check's command cannot run, so no more candidates are drawn.");
        }
    }

    pub fn run_out_of_time(&mut self, error: RunError) {
        self.spent = Some(error);
    }

    /// How many more samples may be ordered.
    pub fn samples_left(&self) -> u32 {
        let ordered = self.drawn + self.in_flight - self.consulted.len() as u32;
        self.job.samples.saturating_sub(ordered)
    }

    pub fn is_spent(&self) -> bool {
        self.spent.is_some()
    }

    /// More workers would only fail too.
    pub fn is_starved(&self) -> bool {
        self.is_spent()
            || self.failed_in_a_row >= FAILURES_IN_A_ROW
            || self.false_starts >= FALSE_STARTS
    }

    /// Why the job must stop, if no sample is to come and none can be ordered.
    pub fn exhausted(&self) -> Option<StopReason> {
        match self.in_flight {
            1.. => None,
            0 if self.samples_left() == 0 => Some(StopReason::Samples),
            0 => self.is_starved().then(|| self.unless_spent(StopReason::Undecided)),
        }
    }

    pub fn unless_spent(&self, reason: StopReason) -> StopReason {
        if self.is_spent() { StopReason::Budget } else { reason }
    }

    /// A result that no vote stands behind.
    pub fn output(&self, answer: String, text: String, stop_reason: StopReason) -> SwarmOutput {
        SwarmOutput {
            strategy: self.job.strategy,
            answer,
            text,
            votes: Vec::new(),
            agreement: 0.0,
            samples_used: self.drawn,
            failed_workers: self.failed,
            stop_reason,
            artifacts: Vec::new(),
            picked_because: None,
            judged: false,
            verified: self.job.check.as_ref().map(|_| stop_reason == StopReason::Verified),
            missing: self.roster.missing(),
            hypotheses: Vec::new(),
            output: None,
            field_agreement: None,
            workers: self.roster.contributions(),
        }
    }

    /// The tally's leader as the result.
    pub fn elect(&self, tally: &Tally, reason: StopReason) -> Result<Outcome, RunError> {
        let leader = tally.answers().next().ok_or_else(|| self.why_no_answer())?;
        let output = SwarmOutput {
            votes: tally.counts(usize::MAX, usize::MAX),
            agreement: f64::from(tally.count(0)) / f64::from(tally.votes),
            field_agreement: tally.field_agreement(&leader.worker, &self.job.vote_on),
            ..self.output(leader.text.clone(), leader.reply.clone(), reason)
        };
        Ok(Outcome { output, authors: vec![leader.worker.clone()] })
    }

    pub fn why_no_answer(&self) -> RunError {
        let failure = self.last_failure.as_ref().filter(|_| self.drawn == 0);
        let cause = self.spent.as_ref().or(failure).cloned().unwrap_or_else(|| {
            let why = match self.cut_off {
                cut if let Some(why) = &self.last_invalid && cut <= self.invalid => format!(
                    "{} of {} replies do not meet `response_format`, even after a repair. In the last, {why}",
                    self.invalid, self.drawn
                ),
                0 => format!("none of {} replies holds an answer", self.drawn),
                cut => format!("{cut} of {} replies ran out of output tokens first; raise the node's `max_output_tokens`, or the budget", self.drawn),
            };
            RunError::new(ErrorCode::NoAnswer, why)
        });
        RunError { message: format!("no worker answered: {cause}"), ..cause }
    }
}
