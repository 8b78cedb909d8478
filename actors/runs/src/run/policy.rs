//! The rules that differ between kinds of run. The application chooses them for each kind, so this
//! crate never has to ask what kind a run is.

use ghostswarm_protocol::{Budget, Kind, RunId};
use ghostswarm_store::{self as store, Tx};

/// Gives the policy of each kind of run. The result must depend on the kind alone, because it is
/// not stored and is looked up again when a run resumes.
pub type PolicyLookup = fn(Kind) -> RunPolicy;

/// A write that joins the transaction in which a run ends.
pub type EndHook = fn(&Tx, &RunId) -> store::Result<()>;

/// How [`Runs`](super::Runs) treats one run. A child has the policy of its own kind.
#[derive(Clone, Copy, Debug)]
pub struct RunPolicy {
    pub on_exhausted: OnExhausted,
    pub deadline: DeadlinePolicy,
    /// Whether the children are loaded with the run when it resumes. A run that may have very many
    /// children turns this off, and loads the ones that it needs itself.
    pub load_children: bool,
    /// Gives a new root run's budget, from the requested budget and the cap in the config.
    pub cap_budget: fn(Budget, Budget) -> Budget,
    /// Whether the run can resume even if a CLI command started it in its temporary server.
    pub outlives_command: bool,
    /// Whether each child has its own taint and allowed URLs, as a root run does.
    pub independent_children: bool,
    /// Whether the run keeps its children when it starts over after an upgrade. This
    /// suits a run whose progress is stored outside its steps, so that it never repeats a child.
    /// Such a run must have no side effects of its own.
    pub start_over_keeps_children: bool,
    /// Whether a run that has succeeded lets its children finish the calls that a provider would
    /// bill even if they were dropped. Their real cost is then charged, where a dropped call would
    /// hold its whole reservation. This applies only inside a batch, which is to say below a run
    /// that has [`OnExhausted::Halt`].
    pub finish_billed_calls: bool,
    /// If this is set and the run fails or is cancelled, the run's suspended descendants are
    /// cancelled in the store and then this hook runs.
    pub on_abort: Option<EndHook>,
}

/// What happens when the budget of the root run, or of its API key, has no room for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnExhausted {
    /// The call fails. A reply that the last of the budget cut short is still accepted.
    Fail,
    /// The call fails, and so does a call whose reply the last of the budget cut short. The run's
    /// descendants inherit this, whatever their kind.
    FailOnTruncation,
    /// A resumable root run waits for a top-up if part of its budget is held for a lost call, which
    /// is one that was cut off and has an unknown cost. Any other run fails.
    AwaitTopUp {
        /// The API path of this kind of run, which the message that asks for the top-up names.
        route: &'static str,
    },
    /// No more calls start anywhere below the run, which then suspends its children and loses
    /// no work.
    Halt,
}

/// How a run's time budget is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadlinePolicy {
    /// The run and its descendants fail once the time has passed, counted from the run's creation.
    FromCreation,
    /// The run enforces its own time budget, by pausing. Each child's time budget is counted from
    /// when the child starts or resumes, so the time that it was suspended does not count.
    PerChild,
}

impl Default for RunPolicy {
    fn default() -> Self {
        Self {
            on_exhausted: OnExhausted::Fail,
            deadline: DeadlinePolicy::FromCreation,
            load_children: true,
            cap_budget: Budget::within,
            outlives_command: false,
            independent_children: false,
            start_over_keeps_children: false,
            finish_billed_calls: false,
            on_abort: None,
        }
    }
}
