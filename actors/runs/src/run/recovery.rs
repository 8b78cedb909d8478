//! Recovery: what happens at start-up to the runs that an earlier process left unfinished.

use chrono::Utc;
use ghostswarm_protocol::{ErrorCode, RunError, Work};
use ghostswarm_store::{Store, StoreError, batches, journal, journal::SavedRun, runs, spend};

use super::{ledger::Ledger, policy::PolicyLookup};

/// The processes that execute runs in one data folder: at most one server, and any number of CLI
/// commands that each have a temporary server.
#[derive(Clone, Debug, Default)]
pub struct Processes {
    /// The name of this process, if it is such a command. A command resumes no run except
    /// `batch_to_resume`.
    pub command_name: Option<String>,
    /// The idempotency key of the batch that this command takes over.
    pub batch_to_resume: Option<String>,
    /// The other commands that are running now. Their runs are left alone.
    pub alive: Vec<String>,
}

/// The state with which the `Runs` actor starts.
pub(super) struct Recovered {
    pub ledger: Ledger,
    pub to_resume: Vec<SavedRun>,
}

/// Charges the calls that were in flight, fails the runs that cannot resume, and loads those that
/// can. The second value lists the runs that were failed here, as they were stored before that, so
/// that the caller can clean up after them.
pub(super) async fn recover(
    store: &Store,
    processes: Processes,
    policy_of: PolicyLookup,
) -> Result<(Recovered, Vec<SavedRun>), StoreError> {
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
                holder.as_ref().is_some_and(|holder| processes.alive.contains(holder))
            };
            // This includes ended runs, because a cancellation is committed before the calls that
            // it cuts off are settled.
            for (root, holder) in spend::roots_with_reservations(db)? {
                if !is_alive(&holder) {
                    spend::hold_open_reservations(db, &root)?;
                }
            }
            for run in journal::unfinished(db)? {
                if is_alive(&run.holder) {
                    continue;
                }
                let load_children = policy_of(run.kind).load_children;
                if !run.resumable {
                    interrupted.push(journal::load(db, &run.id, load_children)?);
                    runs::end_unfinished_tree(db, &run.id, now, &error)?;
                    runs::announce_end(db, &run.id, Some(&error))?;
                    continue;
                }
                // Only a batch outlives its command. It is paused so that it spends nothing
                // unattended.
                if run.holder.is_some() {
                    batches::pause(db, &run.id, &orphaned, true)?;
                }
                let is_requested = processes.batch_to_resume.is_some()
                    && processes.batch_to_resume == run.idempotency_key;
                if processes.command_name.is_none() || is_requested {
                    runs::hand_over(db, &run.id, processes.command_name.as_deref())?;
                    to_resume.push(journal::load(db, &run.id, load_children)?);
                }
            }
            let today = now.date_naive();
            let (by_key, by_owner) = (spend::by_key(db, today)?, spend::by_owner(db, today)?);
            let ledger =
                Ledger::restored(by_key, by_owner, spend::by_forgotten_user(db, today)?, today);
            Ok((Recovered { ledger, to_resume }, interrupted))
        })
        .await
}

/// Returns the work of a saved run. A child's work is `given` by its parent, and a root run's is
/// read from its record.
pub(super) fn work_to_resume(saved: &mut SavedRun, given: Option<Work>) -> Result<Work, RunError> {
    let recorded = saved.steps.remove(journal::WORK).flatten();
    given
        .or_else(|| serde_json::from_str(&recorded?).ok())
        .filter(|work| work.kind() == saved.run.kind)
        .ok_or_else(|| RunError::cannot_resume("this version of ghostswarm cannot read its input"))
}

/// Refuses to let a run start over if that could repeat a side effect. A run that keeps its
/// children repeats none of their work, and each unfinished child is checked when it resumes.
pub(super) fn ensure_can_start_over(
    saved: &SavedRun,
    keeps_children: bool,
) -> Result<(), RunError> {
    if saved.steps.contains_key(journal::SIDE_EFFECT) && !keeps_children {
        return Err(RunError::cannot_resume(
            "it was started by a version of ghostswarm with other logic, and starting it again \
             could repeat the side effect of a tool that it has called",
        ));
    }
    Ok(())
}
