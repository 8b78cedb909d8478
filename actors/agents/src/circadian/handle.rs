//! Watching the foreground, choosing whose turn it is to sleep, and undoing a sleep.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use actix::Actor;
use chrono::{DateTime, Utc};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use ghostswarm_memory::dream;
use ghostswarm_protocol::{
    Budget, ErrorCode, Exam, Owner, RunError, RunId, Setback, Sleep, Tokens, Work, lock,
};
use ghostswarm_runs::run::{NewRun, Run, Runs, SubmitOptions};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, trials},
    sleeps,
    sleeps::Undo,
};
use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

use super::{CircadianSettings, Clock, actor::Circadian, exams, graduation, lessons};
use crate::services::{Services, SleepHook};

/// With less of the day's tokens left, no sleep begins unasked.
const LEAST_TOKENS: Tokens = 1000;
/// Of one owner, that have been asked for and have not ended.
const MOST_WAITING: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Awake,
    Asleep,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Rhythm {
    pub phase: Phase,
    pub enabled: bool,
    /// When a request last started a run, or the server started.
    pub idle_since: DateTime<Utc>,
    /// Of all owners' sleeps, in this UTC day.
    pub tokens_today: Tokens,
    pub daily_tokens: Tokens,
}

#[derive(Clone)]
pub struct Cycle(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub services: Services,
    pub clock: Clock,
    pub settings: watch::Sender<Arc<CircadianSettings>>,
    /// When a request last started a run.
    pub stirred: watch::Sender<DateTime<Utc>>,
    /// Sleeps take turns, so that together they keep to the day's tokens.
    pub turn: tokio::sync::Mutex<()>,
    /// A sleep is doing a piece.
    pub working: AtomicBool,
    /// Owners whose sleep ran out of tokens or failed, and when they may have another unasked.
    pub resting: Mutex<HashMap<Owner, DateTime<Utc>>>,
    looking: tokio::sync::Mutex<()>,
    /// `None` in a command's own runtime, which never sleeps.
    runs: Option<Runs>,
    closed: AtomicBool,
}

impl Cycle {
    pub(crate) fn new(
        services: Services,
        runs: Option<Runs>,
        clock: Clock,
        settings: CircadianSettings,
    ) -> Self {
        let (turn, working, resting, looking, closed) = Default::default();
        let (settings, stirred) =
            (watch::Sender::new(settings.into()), watch::Sender::new(clock()));
        let cycle = Self(Arc::new(Shared {
            services,
            clock,
            settings,
            stirred,
            turn,
            working,
            resting,
            looking,
            runs,
            closed,
        }));
        cycle.0.services.set_sleep_hook(Box::new(Bell(Arc::downgrade(&cycle.0))));
        cycle
    }

    /// Starts the actor that watches for idle time. Only a server calls this.
    pub(crate) fn start(&self) {
        Circadian(self.clone()).start();
    }

    pub(crate) fn configure(&self, settings: CircadianSettings) {
        lock(&self.0.resting).clear();
        self.0.settings.send_replace(settings.into());
    }

    /// A request starts a run. A sleep drops its model call at once.
    pub fn note_activity(&self) {
        self.0.stirred.send_replace(self.now());
    }

    /// If the server is idle, gives one sleep to the owner with news who has waited longest, and
    /// returns it when it has ended.
    pub async fn look(&self) -> Result<Option<RunId>, RunError> {
        let (_looking, store) = (self.0.looking.lock().await, &self.0.services.store);
        let (settings, today) = (self.settings(), self.now().date_naive());
        if !self.is_idle()
            || !store.read(sleeps::at_work).await?.is_empty()
            || store.peek(move |db| sleeps::spent(db, today, true)).await? + LEAST_TOKENS
                > settings.daily_tokens
        {
            return Ok(None);
        }
        let owners = self.contenders().await?;
        let longest_awake = move |db: &Tx| {
            let dated = owners.into_iter().map(|owner| Ok((sleeps::newest(db, &owner)?, owner)));
            Ok(dated.collect::<store::Result<Vec<_>>>()?.into_iter().min_by(|a, b| a.0.cmp(&b.0)))
        };
        let Some((_, owner)) = store.peek(longest_awake).await? else { return Ok(None) };
        let run = self
            .begin(
                owner,
                Sleep { dream: true, self_play: settings.self_play, ..Sleep::default() },
                Budget::default(),
                SubmitOptions::default(),
            )
            .await?;
        self.runs()?.until_gone(&run).await;
        Ok(Some(run))
    }

    /// Starts a sleep that someone has asked for. One that nobody asked for gives way.
    pub async fn request(
        &self,
        owner: Owner,
        sleep: Sleep,
        budget: Budget,
        terms: SubmitOptions,
    ) -> Result<RunId, RunError> {
        if let Some(earlier) = self.runs()?.repeat(&owner, terms.idempotency.as_ref()).await? {
            return Ok(earlier.id);
        }
        self.check_remembers(&owner)?;
        if !self.settings().enabled {
            return Err(RunError::conflict("sleep is switched off (`circadian.enabled`)"));
        }
        sleep.topic.iter().try_for_each(|topic| super::frontier::check_topic(topic))?;
        if sleep.self_play && (sleep.topic.is_some() || !sleep.dream) {
            self.0.services.until_ready().await;
            if let Some(why) = self.0.services.sandbox.unavailable() {
                return Err(RunError::invalid(
                    "self_play",
                    format!("self-play needs the sandbox: {why}"),
                ));
            }
        }
        let at_work = self.0.services.store.read(sleeps::at_work).await?;
        if at_work.iter().filter(|(_, is_sleep, whose)| *is_sleep && *whose == owner).count()
            >= MOST_WAITING
        {
            return Err(RunError::conflict(format!(
                "{MOST_WAITING} sleeps of this owner have not ended yet"
            )));
        }
        if self.is_idle() {
            self.note_activity();
        }
        self.begin(owner, Sleep { asked: true, ..sleep }, budget, terms).await
    }

    /// Takes back what a sleep that has ended changed, in one commit.
    pub async fn undo(&self, owner: &Owner, sleep: &RunId) -> Result<(), RunError> {
        let (owner, sleep, now) = (owner.clone(), sleep.clone(), self.now());
        let undo = move |db: &Tx| {
            let (changes, space) =
                (sleeps::take_undoing(db, &sleep, now)?, Space::find(db, &owner)?);
            for (space, change) in
                space.iter().flat_map(|space| changes.iter().map(|change| (*space, change)))
            {
                match change {
                    Undo::Nothing => {}
                    Undo::Dream(how) => dream::undo(db, space, how)?,
                    Undo::Lesson(how) => lessons::undo(db, space, how)?,
                    Undo::Graduation(how) => graduation::undo(db, space, how)?,
                }
            }
            Ok(space)
        };
        let Services { store, memory, .. } = self.0.services.clone();
        let detacher = memory.clone();
        let undone = async move {
            store.write(undo).await?.into_iter().for_each(|space| memory.refresh(space));
            Ok(())
        };
        detacher.detached(undone).await
    }

    /// Adds tasks for an owner's lessons to be tried on, or has them replace all. Gives how many
    /// there then are.
    pub async fn set_exams(
        &self,
        owner: Owner,
        new: Vec<Exam>,
        replace: bool,
    ) -> Result<usize, RunError> {
        self.check_remembers(&owner)?;
        exams::admit(&new, &self.0.services).await?;
        let write = move |db: &Tx| {
            let space = Space::find_or_make(db, &owner)?;
            replace.then(|| trials::clear_exams(db, space)).transpose()?;
            new.iter().try_for_each(|exam| exams::keep(db, space, exam))?;
            Ok(trials::exams(db, space)?.len())
        };
        Ok(self.0.services.store.write(write).await?)
    }

    pub async fn rhythm(&self) -> Result<Rhythm, RunError> {
        let (settings, today) = (self.settings(), self.now().date_naive());
        let read = move |db: &Tx| Ok((sleeps::spent(db, today, false)?, sleeps::at_work(db)?));
        let (tokens_today, at_work) = self.0.services.store.read(read).await?;
        let is_asleep = self.0.working.load(Ordering::SeqCst)
            || (self.is_idle() && at_work.iter().all(|(_, is_sleep, _)| *is_sleep));
        Ok(Rhythm {
            phase: if is_asleep { Phase::Asleep } else { Phase::Awake },
            enabled: settings.enabled,
            idle_since: *self.0.stirred.borrow(),
            tokens_today,
            daily_tokens: settings.daily_tokens,
        })
    }

    /// Cancels the sleeps, and starts no more.
    pub(crate) async fn shut_down(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
        let Ok(runs) = self.runs() else { return };
        let at_work = self.0.services.store.read(sleeps::at_work).await.unwrap_or_default();
        join_all(
            at_work.iter().filter(|(_, is_sleep, _)| *is_sleep).map(|(run, ..)| runs.cancel(run)),
        )
        .await;
    }

    /// The owners who have something to sleep on now, and may.
    pub(super) async fn contenders(&self) -> Result<HashSet<Owner>, RunError> {
        let (services, settings, now) = (&self.0.services, self.settings(), self.now());
        let mut owners: HashSet<_> = services.memory.with_backlog().await?.into_iter().collect();
        if settings.may_dream(now) {
            let practising = settings.self_play && services.sandbox.unavailable().is_none();
            owners.extend(services.memory.with_news(now).await?);
            owners
                .extend(services.store.peek(move |db| trials::owners(db, now, practising)).await?);
            owners.extend(graduation::owners(services).await?);
        }
        let mut resting = lock(&self.0.resting);
        resting.retain(|_, until| now < *until);
        owners.retain(|owner| settings.keys.contains(&owner.key) && !resting.contains_key(owner));
        Ok(owners)
    }

    pub(super) fn now(&self) -> DateTime<Utc> {
        (self.0.clock)()
    }

    pub(super) fn settings(&self) -> Arc<CircadianSettings> {
        self.0.settings.borrow().clone()
    }

    pub(super) fn until_idle(&self) -> Duration {
        let idle = (self.now() - *self.0.stirred.borrow()).to_std().unwrap_or_default();
        self.settings().idle_after.saturating_sub(idle)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.settings().enabled
            && self.until_idle().is_zero()
            && !self.0.closed.load(Ordering::SeqCst)
    }

    pub(super) fn runs(&self) -> Result<&Runs, RunError> {
        self.0
            .runs
            .as_ref()
            .ok_or_else(|| RunError::conflict("only a server sleeps; start `ghostswarm serve`"))
    }

    async fn begin(
        &self,
        owner: Owner,
        sleep: Sleep,
        budget: Budget,
        terms: SubmitOptions,
    ) -> Result<RunId, RunError> {
        let new = NewRun { owner: owner.clone(), budget, title: None };
        let along = Box::new(move |db: &Tx, run: &RunId| sleeps::insert(db, run, &owner));
        Ok(self
            .runs()?
            .submit(new, Work::Sleep(sleep), SubmitOptions { along: Some(along), ..terms })
            .await?
            .id)
    }

    fn check_remembers(&self, owner: &Owner) -> Result<(), RunError> {
        self.0.services.memory.check_enabled()?;
        let why = || {
            RunError::new(
                ErrorCode::MemoryOff,
                "this key has `memory = false`, so it has nothing to sleep on",
            )
        };
        self.settings().keys.contains(&owner.key).then_some(()).ok_or_else(why)
    }

    /// Queues a write to the memory of a run's owner, which the commit of the run's end then holds.
    fn note(&self, run: &Run, write: impl Fn(&Tx, Space) -> store::Result<()> + Send + 'static) {
        let (settings, owner) = (self.settings(), run.owner().clone());
        if settings.enabled && settings.keys.contains(&owner.key) {
            self.0.services.store.queue(move |db| write(db, Space::find_or_make(db, &owner)?));
        }
    }
}

/// Lets tools and runs reach the cycle. The reference is weak, since the cycle holds the services.
struct Bell(Weak<Shared>);

impl Bell {
    fn cycle(&self) -> Option<Cycle> {
        self.0.upgrade().map(Cycle)
    }
}

impl SleepHook for Bell {
    fn is_enabled(&self) -> bool {
        self.cycle().is_some_and(|cycle| cycle.settings().enabled && cycle.runs().is_ok())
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

    fn note_setback(&self, run: &Run, setback: Setback) {
        let (id, setback) = (run.id().clone(), lessons::bounded(setback));
        self.cycle().inspect(|cycle| {
            cycle.note(run, move |db, space| trials::add_setback(db, space, &id, &setback))
        });
    }

    fn note_exam(&self, run: &Run, exam: Exam) {
        self.cycle()
            .filter(|_| exams::fits(&exam))
            .inspect(|cycle| cycle.note(run, move |db, space| exams::keep(db, space, &exam)));
    }
}
