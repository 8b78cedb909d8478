//! What happens at start to the runs that an earlier process left unfinished.

use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, RunError, Work};
use ghostswarm_store::{Store, StoreError, batches, journal, journal::Saved, runs, spend};

use super::ledger::Ledger;

/// The processes that share a data folder: at most one server, and commands that run a runtime
/// of their own.
#[derive(Clone, Debug, Default)]
pub struct Holders {
    /// The name of this process if it is such a command. It then resumes nothing but the
    /// batch that it `adopts`.
    pub own: Option<String>,
    /// An idempotency key.
    pub adopts: Option<String>,
    /// Other commands that are running now, whose runs are left alone.
    pub alive: Vec<String>,
}

pub(super) struct Recovered {
    pub ledger: Ledger,
    pub to_resume: Vec<Saved>,
    /// Runs that have now failed, as they were left.
    pub interrupted: Vec<Saved>,
}

/// Charges the calls that were in flight, fails what cannot resume, and loads what can.
pub(super) async fn recover(store: &Store, holders: Holders) -> Result<Recovered, StoreError> {
    let error = RunError::new(
        ErrorCode::Interrupted,
        "the process ended before the run did, and such a run does not resume",
    );
    let orphaned =
        RunError::new(ErrorCode::Interrupted, "the command that ran the batch has ended");
    store
        .write(move |db| {
            let (now, mut to_resume, mut interrupted) = (Utc::now(), Vec::new(), Vec::new());
            let is_alive = |holder: &Option<String>| {
                holder.as_ref().is_some_and(|holder| holders.alive.contains(holder))
            };
            // Ended runs too: a cancel is committed before the calls that it cuts off are settled.
            for (root, holder) in spend::reservers(db)? {
                if !is_alive(&holder) {
                    spend::forfeit(db, &root)?;
                }
            }
            for run in journal::unfinished(db)? {
                if is_alive(&run.holder) {
                    continue;
                }
                if !run.resumable {
                    interrupted.push(journal::load(db, &run.id)?);
                    runs::abandon(db, &run.id, now, &error)?;
                    runs::announce_end(db, &run.id, Some(&error))?;
                    continue;
                }
                // Only a batch outlives its command, and it must not spend with nobody watching.
                if run.holder.is_some() {
                    batches::pause(db, &run.id, &orphaned, true)?;
                }
                let is_adopted = holders.adopts.is_some() && holders.adopts == run.idempotency_key;
                if holders.own.is_none() || is_adopted {
                    runs::hand_over(db, &run.id, holders.own.as_deref())?;
                    to_resume.push(journal::load(db, &run.id)?);
                }
            }
            let today = now.date_naive();
            Ok(Recovered {
                ledger: Ledger::restored(spend::by_key(db, today)?, today),
                to_resume,
                interrupted,
            })
        })
        .await
}

/// The work to replay, unless today's code could read the run's record differently.
pub(super) fn work_to_resume(saved: &mut Saved, given: Option<Work>) -> Result<Work, RunError> {
    let recorded = saved.steps.remove(journal::WORK).flatten();
    given
        .or_else(|| serde_json::from_str(&recorded?).ok())
        .filter(|work| {
            work.kind() == saved.run.kind && saved.version == saved.run.kind.logic_version()
        })
        .ok_or_else(|| {
            RunError::cannot_resume("it was started by a version of ghostswarm with other logic")
        })
}
