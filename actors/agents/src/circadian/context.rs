//! The context that each step of a sleep receives, with its way to call a model and run a check.

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{Check, Checked, ErrorCode, Prompt, Reply, RunError};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::Run,
};
use ghostswarm_store::memory::OwnerIdRange;

use crate::{services::Services, tools::CheckRunner};

#[derive(Clone, Copy)]
pub(super) struct SleepContext<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    pub id_range: OwnerIdRange,
    pub now: DateTime<Utc>,
}

impl SleepContext<'_> {
    /// Calls the background model. Returns `None` if the node refuses this prompt, since a retry
    /// would be refused too.
    pub async fn complete(self, path: &str, prompt: &Prompt) -> Result<Option<Reply>, RunError> {
        let route = Route { pool: PoolName::Background, node: None };
        match self.services.models.complete_silently(self.run, path, route, prompt).await {
            Err(error)
                if matches!(
                    error.code,
                    ErrorCode::ContextLengthExceeded | ErrorCode::InvalidRequest
                ) =>
            {
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }

    /// Runs a check on an answer, in an empty workspace that is removed afterwards.
    pub async fn check(self, check: &Check, answer: &str) -> Result<Checked, RunError> {
        let answer = (check.answer_file.as_str(), answer);
        CheckRunner::from(check).run_on_answer(self.run, self.services, None, answer).await
    }
}
