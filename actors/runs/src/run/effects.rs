//! A run's steps other than model calls: reads, side effects, and waiting for a person's approval.
//!
//! A step's `path` is its name within the run, such as `turn/0`. The journal stores the step's
//! result under that path, so a replay must give the same step the same path.

use chrono::Utc;
use ghostswarm_protocol::{Approval, ApprovalDecision, Event, RunError, lock};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use super::{command::RunCommand, handle::Run};

impl Run {
    /// Runs `work`, or returns the result that an earlier execution recorded for it. After a crash
    /// `work` may run again, so it must have no side effects.
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        if let Some(result) = self.recorded(path)? {
            return Ok(result);
        }
        let result = work.await?;
        if self.is_resumable() {
            self.send(RunCommand::Record {
                id: self.id().clone(),
                path: path.into(),
                result: ghostswarm_protocol::to_json(&result),
            });
        }
        Ok(result)
    }

    /// Runs `work` at most once, even across crashes. Returns `None` if an earlier execution began
    /// `work` and did not record a result, so that its outcome is unknown.
    pub async fn effect<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<Option<T>, RunError> {
        if lock(&self.state.replay).steps.get(path).is_some_and(Option::is_none) {
            return Ok(None);
        }
        let work_after_intent = async {
            if self.is_resumable() {
                let (reply, stored) = oneshot::channel();
                self.send(RunCommand::Intend { id: self.id().clone(), path: path.into(), reply });
                match stored.await {
                    Ok(stored) => stored?,
                    // The server is draining or the batch is halted, so this run will be stopped.
                    Err(_) => std::future::pending().await,
                }
            }
            work.await
        };
        self.step(path, work_after_intent).await.map(Some)
    }

    /// Whether an earlier execution finished or began the step at `path`.
    pub fn has_reached(&self, path: &str) -> bool {
        lock(&self.state.replay).steps.contains_key(path)
    }

    /// Whether an earlier execution asked for approval of the step at `path`.
    pub fn has_asked(&self, path: &str) -> bool {
        lock(&self.state.replay).event_paths.contains(&format!("{path}/asked"))
    }

    /// Waits, without a worker slot, until a person answers. A replay finds the same approval, and
    /// its answer.
    pub async fn approval(
        &self,
        path: &str,
        tool: &str,
        arguments: Value,
    ) -> Result<ApprovalDecision, RunError> {
        // After the run starts over, the same path may hold another call, which an answer that was
        // meant for the old call must not approve.
        let start_over = self.state.start_over_id.as_deref().unwrap_or_default();
        let digest = Sha256::digest(format!("{}/{path}{start_over}", self.id()));
        let id = format!("apr_{}", hex::encode(&digest[..12]));
        let user = self.owner().user.as_deref().map(Into::into);
        let approval = Approval {
            id,
            run_id: self.id().clone(),
            user,
            tool: tool.into(),
            arguments,
            created_at: Utc::now(),
        };
        let (reply, answer) = oneshot::channel();
        self.send(RunCommand::AwaitApproval { approval: Box::new(approval.clone()), reply });
        self.emit_once(
            format!("{path}/asked"),
            Event::ApprovalNeeded { approval: Box::new(approval.clone()) },
        )
        .await;
        self.release_worker_slot();
        let decision = answer.await.map_err(|_| RunError::internal("an approval was lost"))??;
        let answered =
            Event::ApprovalAnswered { approval_id: approval.id, decision: decision.clone() };
        self.emit_once(format!("{path}/answered"), answered).await;
        Ok(decision)
    }
}
