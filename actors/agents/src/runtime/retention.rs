//! Deleting old runs, with their files and conversations, in steps between which other writes go on.

use std::time::Instant;

use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    RunError, RunId,
    observe::{Observation, observe},
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx, retention,
    retention::{Leftovers, ROWS_A_COMMIT},
};

use super::Runtime;
use crate::swarm;

impl Runtime {
    /// Deletes the runs that ended before then, but those that something still needs. What they
    /// spent stays. Gives the number of root runs.
    pub async fn prune(&self, before: DateTime<Utc>) -> Result<u64, RunError> {
        let roots = self.prune_runs(before).await?;
        if roots > 0 {
            for leftovers in Leftovers::ALL {
                let rows = self.store.peek(move |db| leftovers.find(db, before)).await?;
                for rows in rows.chunks(ROWS_A_COMMIT).map(<[_]>::to_vec) {
                    self.write_gently(move |db| leftovers.delete(db, &rows, before)).await?;
                }
            }
        }
        Ok(roots)
    }

    async fn prune_runs(&self, before: DateTime<Utc>) -> Result<u64, RunError> {
        let (mut from, mut all) = (RunId::from(""), 0);
        loop {
            let expired =
                self.store.peek(move |db| retention::expired_runs(db, from.as_str(), before));
            let expired = expired.await?;
            let Some((_, first)) = expired.first() else { return Ok(all) };
            from = first.root();
            // Files first, since only its row leads to a run's folder.
            let with_copies = expired.iter().flat_map(|(owner, run)| {
                swarm::holders_of(run).map(|holder| (owner.clone(), holder))
            });
            self.toolbox.workspaces.destroy_of_runs(&with_copies.collect::<Vec<_>>()).await?;
            let roots = self.write_gently(move |db| retention::delete_runs(db, &expired)).await?;
            observe(Observation::Pruned { roots });
            all += roots;
        }
    }

    /// Then rests for as long as it took, which leaves at least half the writer's time to others.
    async fn write_gently<T: Send + 'static>(
        &self,
        write: impl Fn(&Tx) -> store::Result<T> + Send + 'static,
    ) -> Result<T, RunError> {
        let began = Instant::now();
        let written = self.store.delete(write).await?;
        tokio::time::sleep(began.elapsed()).await;
        Ok(written)
    }
}
