//! The assignments that a strategy has requested, and that the coordinator has yet to start.

use ghostswarm_protocol::{Assignment, RunId};

pub(super) struct NamedAssignment {
    /// The name of the child run. A replay finds the stored worker by this name.
    pub name: String,
    pub assignment: Assignment,
    /// Whether the worker writes the job's reply, which a streaming client reads as it comes.
    pub is_streamed: bool,
}

pub(super) struct PendingAssignments {
    job: RunId,
    requested: u32,
    pending: Vec<NamedAssignment>,
}

impl PendingAssignments {
    pub fn new(job: RunId) -> Self {
        Self { job, requested: 0, pending: Vec::new() }
    }

    /// Queues an assignment, and returns the id that its worker will have.
    pub fn push(&mut self, assignment: Assignment, is_streamed: bool) -> RunId {
        let name = format!("w{:04}", self.requested);
        let worker = self.job.child(&name);
        self.requested += 1;
        self.pending.push(NamedAssignment { name, assignment, is_streamed });
        worker
    }

    pub fn take(&mut self) -> Vec<NamedAssignment> {
        std::mem::take(&mut self.pending)
    }

    /// Returns how many assignments the job has requested, including those already started.
    pub fn requested(&self) -> u32 {
        self.requested
    }

    /// Returns an offset for the job's model indexes. Each job starts at a different model, so that
    /// many small jobs use all models of a pool.
    pub fn first_model_index(&self) -> u32 {
        self.job.as_str().bytes().map(u32::from).sum()
    }
}
