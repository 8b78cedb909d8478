//! Builds a job's result. The strategy supplies the answer, and the builder adds the counts and
//! the team's replies.

use ghostswarm_protocol::{ErrorCode, Job, RunError, RunId, StopReason, SwarmOutput};

use super::{counters::Counters, tally::Tally, team::TeamReplies};

/// A job's result.
pub(super) struct Outcome {
    pub output: SwarmOutput,
    /// The workers whose files are kept as the job's artifacts.
    pub authors: Vec<RunId>,
}

pub(super) struct ResultBuilder<'a> {
    pub job: &'a Job,
    pub counters: &'a Counters,
    pub team: &'a TeamReplies,
    pub stop_reason: StopReason,
}

impl ResultBuilder<'_> {
    /// Builds an output for an answer that was not chosen by a vote.
    pub fn output(&self, answer: String, text: String) -> SwarmOutput {
        SwarmOutput {
            strategy: self.job.strategy.name(),
            answer,
            text,
            votes: Vec::new(),
            agreement: 0.0,
            samples_used: self.counters.drawn,
            failed_workers: self.counters.failed,
            stop_reason: self.stop_reason,
            artifacts: Vec::new(),
            confidence: None,
            abstained: None,
            asked: Vec::new(),
            logprob: self.counters.last_logprob.filter(|_| self.counters.drawn == 1),
            picked_because: None,
            judged: false,
            verified: self.job.strategy.check().map(|_| self.stop_reason == StopReason::Verified),
            missing: self.team.missing(),
            hypotheses: Vec::new(),
            output: None,
            field_agreement: None,
            workers: self.team.replies(),
            drafts: Vec::new(),
            tool_calls: Vec::new(),
            truncated: false,
            refused: false,
        }
    }

    /// Builds the result of a vote, whose answer is the tally's leader. Fails if nobody voted.
    pub fn vote_outcome(&self, tally: &Tally) -> Result<Outcome, RunError> {
        let leader = tally.answers().next().ok_or_else(|| self.no_answer_error())?;
        let output = SwarmOutput {
            votes: tally.counts(usize::MAX, usize::MAX),
            agreement: tally.agreement(),
            stop_reason: match self.stop_reason {
                StopReason::Decided if leader.answer.abstains() => StopReason::Undecided,
                reason => reason,
            },
            field_agreement: tally.field_agreement(&leader.worker, self.job.strategy.vote_on()),
            ..self.output(leader.text.clone(), leader.reply.clone())
        };
        Ok(Outcome { output, authors: vec![leader.worker.clone()] })
    }

    /// Builds the error of a job in which no worker gave an answer, naming the likeliest cause.
    pub fn no_answer_error(&self) -> RunError {
        let Counters { drawn, truncated, invalid, last_errors, .. } = self.counters;
        let failure = last_errors.failure.as_ref().filter(|_| *drawn == 0);
        let cause = last_errors.budget.as_ref().or(failure).cloned().unwrap_or_else(|| {
            let why = match &last_errors.invalid {
                Some(why) if truncated <= invalid => format!(
                    "{invalid} of {drawn} replies do not meet `response_format`, even after a repair. In the last, {why}"
                ),
                _ if *truncated == 0 => format!("none of {drawn} replies holds an answer"),
                _ => format!(
                    "{truncated} of {drawn} replies ran out of output tokens first; raise the node's `max_output_tokens`, or the budget"
                ),
            };
            RunError::new(ErrorCode::NoAnswer, why)
        });
        RunError { message: format!("no worker answered: {cause}"), ..cause }
    }
}
