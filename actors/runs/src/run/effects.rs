//! Steps other than model calls: reads, side effects, and waiting for a person.

use chrono::Utc;
use ghostswarm_protocol::{Approval, Consent, Event, RunError, lock};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use super::{Run, actor::Command};

impl Run {
    /// Does `work`, or gives what an earlier execution recorded for it. After a crash it may be
    /// done again, so it must change nothing.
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
            self.send(Command::Record {
                id: self.id().clone(),
                path: path.into(),
                result: ghostswarm_protocol::to_json(&result),
            });
        }
        Ok(result)
    }

    /// Does `work` at most once, whatever crashes. `None` means that an earlier execution began
    /// it, and its outcome is unknown.
    pub async fn effect<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<Option<T>, RunError> {
        if lock(&self.0.replay).steps.get(path).is_some_and(Option::is_none) {
            return Ok(None);
        }
        let intended = async {
            if self.is_resumable() {
                let (reply, stored) = oneshot::channel();
                self.send(Command::Intend { id: self.id().clone(), path: path.into(), reply });
                match stored.await {
                    Ok(stored) => stored?,
                    // The server is draining or its batch is halted, so this run will be stopped.
                    Err(_) => std::future::pending().await,
                }
            }
            work.await
        };
        self.step(path, intended).await.map(Some)
    }

    /// Whether an earlier execution finished or began the step at `path`.
    pub fn has_reached(&self, path: &str) -> bool {
        lock(&self.0.replay).steps.contains_key(path)
    }

    /// Whether an earlier execution asked for approval of the step at `path`.
    pub fn has_asked(&self, path: &str) -> bool {
        lock(&self.0.replay).event_paths.contains(&format!("{path}/asked"))
    }

    /// Parks the run until a person answers. A replay finds the same approval, and its answer.
    pub async fn approval(
        &self,
        path: &str,
        tool: &str,
        arguments: Value,
    ) -> Result<Consent, RunError> {
        let digest = Sha256::digest(format!("{}/{path}", self.id()));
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
        self.send(Command::AwaitConsent { approval: Box::new(approval.clone()), reply });
        self.emit_once(
            format!("{path}/asked"),
            Event::ApprovalNeeded { approval: Box::new(approval.clone()) },
        )
        .await;
        self.park();
        let consent = answer.await.map_err(|_| RunError::internal("an approval was lost"))??;
        let answered =
            Event::ApprovalAnswered { approval_id: approval.id, consent: consent.clone() };
        self.emit_once(format!("{path}/answered"), answered).await;
        Ok(consent)
    }

    /// Says that the run now waits for a person or for its children, and needs no worker's place.
    pub fn park(&self) {
        self.0.parked.notify_one();
    }

    /// Returns when the run is parked.
    pub async fn until_parked(&self) {
        self.0.parked.notified().await;
    }

    /// True once the run's end is on disk, and false if it is suspended to go on later.
    pub async fn until_ended(&self) -> bool {
        self.0.gone.cancelled().await;
        self.0.ended.is_cancelled()
    }
}
