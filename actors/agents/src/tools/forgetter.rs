//! How a tool reaches the `deletion` module, which lies above the tools.

use futures_util::future::LocalBoxFuture;
use ghostswarm_protocol::{MemoryId, Owner, RunError};

use super::Context;

pub(crate) trait Forgetter: Send + Sync {
    /// False if the owner has no such memory or document.
    fn forget<'a>(
        &'a self,
        owner: &'a Owner,
        id: MemoryId,
    ) -> LocalBoxFuture<'a, Result<bool, RunError>>;
}

impl Context<'_> {
    pub(super) async fn forget(&self, id: MemoryId) -> Result<bool, RunError> {
        let forgetter = self.toolbox.forgetter.get().ok_or_else(RunError::shutting_down)?;
        let found = forgetter.forget(self.run.owner(), id).await?;
        if found {
            // The request to forget something, and the answer to it, tend to repeat it.
            self.run.stop_storing();
        }
        Ok(found)
    }
}
