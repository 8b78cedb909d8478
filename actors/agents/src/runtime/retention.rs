//! Deletes old runs with their files and conversations, in small commits so that other writes can
//! go on.

use std::time::Instant;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    RunError, RunId,
    observe::{Observation, observe},
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, retention,
    retention::{ExpiringTable, ROWS_PER_COMMIT},
};

use super::Runtime;
use crate::{agent::remove_attachments, swarm};

impl Runtime {
    /// Deletes the runs that ended before `before`, except those that something still needs. The
    /// record of their spending stays. Returns the number of root runs deleted.
    pub async fn prune(&self, before: DateTime<Utc>) -> Result<u64, RunError> {
        let roots = self.prune_runs(before).await?;
        if roots > 0 {
            for leftovers in ExpiringTable::ALL {
                let rows = self.store.read_committed(move |db| leftovers.find(db, before)).await?;
                for rows in rows.chunks(ROWS_PER_COMMIT).map(<[_]>::to_vec) {
                    self.write_throttled(move |db| leftovers.delete(db, &rows, before)).await?;
                }
            }
        }
        Ok(roots)
    }

    async fn prune_runs(&self, before: DateTime<Utc>) -> Result<u64, RunError> {
        let (mut from, mut all) = (RunId::from(""), 0);
        loop {
            let expired = self
                .store
                .read_committed(move |db| retention::expired_runs(db, from.as_str(), before));
            let expired = expired.await?;
            let Some((_, first)) = expired.first() else { return Ok(all) };
            from = first.root();
            // Delete the files first, since a run's folder can be found only through its row.
            let with_copies = expired.iter().flat_map(|(owner, run)| {
                swarm::workspace_ids(run).map(|holder| (owner.clone(), holder))
            });
            self.services.workspaces.destroy_of_runs(&with_copies.collect::<Vec<_>>()).await?;
            remove_attachments(&self.services, expired.clone()).await?;
            let roots =
                self.write_throttled(move |db| retention::delete_runs(db, &expired)).await?;
            observe(Observation::Pruned { roots });
            all += roots;
        }
    }

    /// Makes one write and then waits as long as it took, which leaves at least half of the
    /// writer's time to others.
    async fn write_throttled<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> store::Result<T> + Send + 'static,
    ) -> Result<T, RunError> {
        let began = Instant::now();
        let written = self.store.delete(write).await?;
        tokio::time::sleep(began.elapsed()).await;
        Ok(written)
    }
}
