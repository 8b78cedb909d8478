//! The handle through which the rest of the runtime starts, undoes and inspects sleeps.

use std::sync::{Arc, Weak, atomic::Ordering};

use actix::{Actor, Addr, ArbiterHandle, WeakAddr};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use ghostswarm_memory::dream;
use ghostswarm_protocol::{Budget, FailureCase, Owner, RunError, RunId, Sleep, TrialTask, lock};
use ghostswarm_runs::run::{Run, RunGuard, Runs, SubmitOptions};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, trials},
    sleeps,
    sleeps::Undo,
};

use super::{
    lesson_change, lessons,
    scheduler::{RequestSleep, SleepIfIdle, SleepScheduler, Tick},
    settings::{CircadianSettings, Clock},
    skill_creation,
    state::CycleState,
    status::{CircadianStatus, Phase},
    trial_tasks,
};
use crate::services::{Services, SleepHook};

#[derive(Clone)]
pub struct CircadianCycle {
    state: Arc<CycleState>,
    scheduler: Addr<SleepScheduler>,
}

impl CircadianCycle {
    pub(crate) fn new(
        services: Services,
        runs: Option<Runs>,
        clock: Clock,
        settings: CircadianSettings,
    ) -> Self {
        let state = Arc::new(CycleState::new(services, runs, clock, settings));
        let scheduler = SleepScheduler::new(state.clone()).start();
        let hook = CycleHook { state: Arc::downgrade(&state), scheduler: scheduler.downgrade() };
        state.services.set_sleep_hook(Box::new(hook));
        Self { state, scheduler }
    }

    /// Starts the timer that checks for idle time. Only a server calls this.
    pub(crate) fn start(&self) {
        self.scheduler.do_send(Tick);
    }

    /// Executes a sleep's run, whether new or resumed.
    pub(crate) fn launch(&self, guard: RunGuard, sleep: Sleep, arbiter: &ArbiterHandle) {
        self.state.launch(guard, sleep, arbiter);
    }

    pub(crate) fn configure(&self, settings: CircadianSettings) {
        lock(&self.state.cooldowns).clear();
        self.state.settings.send_replace(settings.into());
    }

    /// Records that a request is starting a run. A running sleep drops its model call at once.
    pub fn note_activity(&self) {
        self.state.note_activity();
    }

    /// If the server is idle, runs one sleep for the eligible owner who has waited longest, and
    /// returns its id when it has ended.
    pub async fn sleep_if_idle(&self) -> Result<Option<RunId>, RunError> {
        self.scheduler.send(SleepIfIdle).await.map_err(|_| RunError::shutting_down())?
    }

    /// Starts a sleep that a caller asked for, and interrupts any automatic one.
    pub async fn request(
        &self,
        owner: Owner,
        sleep: Sleep,
        budget: Budget,
        options: SubmitOptions,
    ) -> Result<RunId, RunError> {
        let request = RequestSleep { owner, sleep, budget, options };
        self.scheduler.send(request).await.map_err(|_| RunError::shutting_down())?
    }

    /// Undoes the changes of a finished sleep, in one commit.
    pub async fn undo(&self, owner: &Owner, sleep: &RunId) -> Result<(), RunError> {
        let (owner, sleep, now) = (owner.clone(), sleep.clone(), self.state.now());
        let undo = move |db: &Tx| {
            let (changes, id_range) =
                (sleeps::take_undo_records(db, &sleep, now)?, OwnerIdRange::find(db, &owner)?);
            for (id_range, change) in id_range
                .iter()
                .flat_map(|id_range| changes.iter().map(|change| (*id_range, change)))
            {
                match change {
                    Undo::Nothing => {}
                    Undo::Dream(record) => dream::undo(db, id_range, record)?,
                    Undo::Lesson(record) => lesson_change::undo(db, id_range, record)?,
                    Undo::Graduation(record) => skill_creation::undo(db, id_range, record)?,
                }
            }
            Ok(id_range)
        };
        let Services { store, memory, .. } = self.state.services.clone();
        let detacher = memory.clone();
        let undone = async move {
            store.write(undo).await?.into_iter().for_each(|id_range| memory.refresh(id_range));
            Ok(())
        };
        detacher.detached(undone).await
    }

    /// Adds tasks on which an owner's lessons are tested, or replaces all of them. Returns how many
    /// tasks the owner then has.
    pub async fn set_trial_tasks(
        &self,
        owner: Owner,
        new: Vec<TrialTask>,
        replace: bool,
    ) -> Result<usize, RunError> {
        self.state.check_memory_enabled(&owner)?;
        trial_tasks::validate(&new, &self.state.services).await?;
        let write = move |db: &Tx| {
            let id_range = OwnerIdRange::find_or_make(db, &owner)?;
            replace.then(|| trials::clear_trial_tasks(db, id_range)).transpose()?;
            new.iter().try_for_each(|trial_task| trial_tasks::save(db, id_range, trial_task))?;
            Ok(trials::trial_tasks(db, id_range)?.len())
        };
        Ok(self.state.services.store.write(write).await?)
    }

    pub async fn status(&self) -> Result<CircadianStatus, RunError> {
        let (settings, today) = (self.state.settings(), self.state.now().date_naive());
        let read = move |db: &Tx| Ok((sleeps::spent(db, today, false)?, sleeps::active_roots(db)?));
        let (tokens_today, active_roots) = self.state.services.store.read(read).await?;
        let is_asleep = self.state.working.load(Ordering::SeqCst)
            || (self.state.is_idle() && active_roots.iter().all(|(_, is_sleep, _)| *is_sleep));
        Ok(CircadianStatus {
            phase: if is_asleep { Phase::Asleep } else { Phase::Awake },
            enabled: settings.enabled,
            idle_since: *self.state.last_activity.borrow(),
            tokens_today,
            daily_tokens: settings.daily_tokens,
        })
    }

    /// Cancels the sleeps, and starts no more.
    pub(crate) async fn shut_down(&self) {
        self.state.closed.store(true, Ordering::SeqCst);
        let Ok(runs) = self.state.runs() else { return };
        let active_roots =
            self.state.services.store.read(sleeps::active_roots).await.unwrap_or_default();
        join_all(
            active_roots
                .iter()
                .filter(|(_, is_sleep, _)| *is_sleep)
                .map(|(run, ..)| runs.cancel(run)),
        )
        .await;
    }

    /// Queues a write to the memory of a run's owner. It is on disk by the time the run's end is.
    fn queue_write(
        &self,
        run: &Run,
        write: impl Fn(&Tx, OwnerIdRange) -> store::Result<()> + Send + 'static,
    ) {
        let (settings, owner) = (self.state.settings(), run.owner().clone());
        if settings.enabled && settings.keys.contains(&owner.key) {
            self.state
                .services
                .store
                .queue(move |db| write(db, OwnerIdRange::find_or_make(db, &owner)?));
        }
    }
}

/// Lets tools and runs reach the cycle. The references are weak, since the cycle holds the services
/// that hold this hook.
struct CycleHook {
    state: Weak<CycleState>,
    scheduler: WeakAddr<SleepScheduler>,
}

impl CycleHook {
    fn cycle(&self) -> Option<CircadianCycle> {
        Some(CircadianCycle { state: self.state.upgrade()?, scheduler: self.scheduler.upgrade()? })
    }
}

impl SleepHook for CycleHook {
    fn is_enabled(&self) -> bool {
        self.state.upgrade().is_some_and(|state| state.settings().enabled && state.runs().is_ok())
    }

    fn request(&self, owner: Owner, sleep: Sleep) -> LocalBoxFuture<'_, Result<RunId, RunError>> {
        let request = async {
            self.cycle()
                .ok_or_else(RunError::shutting_down)?
                .request(owner, sleep, Budget::default(), SubmitOptions::default())
                .await
        };
        request.boxed_local()
    }

    fn note_failure_case(&self, run: &Run, failure: FailureCase) {
        let (id, failure) = (run.id().clone(), lessons::sanitized(failure));
        self.cycle().inspect(|cycle| {
            cycle.queue_write(run, move |db, id_range| {
                trials::add_failure_case(db, id_range, &id, &failure)
            })
        });
    }

    fn note_trial_task(&self, run: &Run, trial_task: TrialTask) {
        self.cycle().filter(|_| trial_tasks::fits(&trial_task)).inspect(|cycle| {
            cycle.queue_write(run, move |db, id_range| trial_tasks::save(db, id_range, &trial_task))
        });
    }
}
