//! What each agent of a team has said, and which of them gave nothing that counts.

use std::collections::HashMap;

use ghostswarm_protocol::{Contribution, Job, MissingPart, NamedAgent, RunError, RunId};

use super::crew::WorkerResult;

struct Seat {
    agent: String,
    said: Option<Contribution>,
    /// Until it has given a reply that counts, why not.
    absence: Option<String>,
}

/// Empty for a job without a team. A seat is an agent's place in the job's list.
pub(super) struct Roster {
    seats: Vec<Seat>,
    at_work: HashMap<RunId, usize>,
}

impl Roster {
    pub fn of(agents: &[NamedAgent]) -> Self {
        let seat = |agent: &NamedAgent| Seat {
            agent: agent.name.clone(),
            said: None,
            absence: Some("time ran out".into()),
        };
        Self { seats: agents.iter().map(seat).collect(), at_work: HashMap::new() }
    }

    pub fn enlist(&mut self, worker: RunId, seat: usize) {
        self.at_work.insert(worker, seat);
    }

    /// A reply that counts stands, even if a later one does not.
    pub fn note(&mut self, worker: &RunId, report: &Result<WorkerResult, RunError>, job: &Job) {
        let Some(seat) = self.at_work.remove(worker).map(|seat| &mut self.seats[seat]) else {
            return;
        };
        let absence = match report {
            Err(error) => Some(error.message.clone()),
            Ok(WorkerResult { invalid: Some(why), .. }) => {
                Some(format!("its reply is invalid: {why}"))
            }
            Ok(report) if report.text.trim().is_empty() => Some("its reply was empty".into()),
            Ok(report) if report.truncated && report.answer(job).is_none() => {
                Some("its reply ran out of output tokens".into())
            }
            Ok(_) => None,
        };
        if absence.is_some() && seat.absence.is_none() {
            return;
        }
        seat.absence = absence;
        if let Ok(WorkerResult { text, .. }) = report {
            let (agent, run_id, text) = (seat.agent.clone(), worker.clone(), text.clone());
            seat.said = Some(Contribution { agent, run_id, text });
        }
    }

    pub fn contributions(&self) -> Vec<Contribution> {
        self.seats.iter().filter_map(|seat| seat.said.clone()).collect()
    }

    pub fn missing(&self) -> Vec<MissingPart> {
        let missing = |Seat { agent, absence, .. }: &Seat| {
            Some(MissingPart { part: agent.clone(), reason: absence.clone()? })
        };
        self.seats.iter().filter_map(missing).collect()
    }
}
