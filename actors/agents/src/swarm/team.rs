//! Keeps the reply of each agent in a team, or the reason why an agent has no usable reply.

use std::collections::HashMap;

use ghostswarm_protocol::{AgentReply, Job, MissingPart, NamedAgent, RunError, RunId};

use super::worker_result::WorkerResult;

struct Member {
    agent: String,
    reply: Option<AgentReply>,
    /// Why the agent has no usable reply. It becomes `None` once the agent gives one.
    missing_reason: Option<String>,
}

/// The replies of a job's agents, in the job's order. It is empty for a job without a team.
pub(super) struct TeamReplies {
    members: Vec<Member>,
    /// For each worker in flight, the index of its agent.
    in_flight: HashMap<RunId, usize>,
}

impl TeamReplies {
    pub fn new(agents: &[NamedAgent]) -> Self {
        let member = |agent: &NamedAgent| Member {
            agent: agent.name.clone(),
            reply: None,
            missing_reason: Some("time ran out".into()),
        };
        Self { members: agents.iter().map(member).collect(), in_flight: HashMap::new() }
    }

    /// Notes that `worker` replies for the agent at `index`.
    pub fn expect_reply(&mut self, worker: RunId, index: usize) {
        self.in_flight.insert(worker, index);
    }

    /// Records a worker's result. A usable reply is never replaced by an unusable one.
    pub fn record(&mut self, worker: &RunId, result: &Result<WorkerResult, RunError>, job: &Job) {
        let Some(index) = self.in_flight.remove(worker) else { return };
        let member = &mut self.members[index];
        let missing_reason = match result {
            Err(error) => Some(error.message.clone()),
            Ok(WorkerResult { invalid: Some(why), .. }) => {
                Some(format!("its reply is invalid: {why}"))
            }
            Ok(result) if result.text.trim().is_empty() => Some("its reply was empty".into()),
            Ok(result) if result.truncated && result.answer(job).is_none() => {
                Some("its reply ran out of output tokens".into())
            }
            Ok(_) => None,
        };
        if missing_reason.is_some() && member.missing_reason.is_none() {
            return;
        }
        member.missing_reason = missing_reason;
        if let Ok(WorkerResult { text, .. }) = result {
            let (agent, run_id, text) = (member.agent.clone(), worker.clone(), text.clone());
            member.reply = Some(AgentReply { agent, run_id, text });
        }
    }

    pub fn replies(&self) -> Vec<AgentReply> {
        self.members.iter().filter_map(|member| member.reply.clone()).collect()
    }

    pub fn missing(&self) -> Vec<MissingPart> {
        let missing = |Member { agent, missing_reason, .. }: &Member| {
            Some(MissingPart { part: agent.clone(), reason: missing_reason.clone()? })
        };
        self.members.iter().filter_map(missing).collect()
    }
}
