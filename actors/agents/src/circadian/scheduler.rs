//! The `SleepScheduler` actor, which starts every sleep, whether automatic or requested.
//!
//! It owns the timer that checks for idle time. Each message is handled in a task of its own, so
//! an error or a panic fails only that message, and the timer checks again later. If the actor
//! stops, running sleeps continue and no new one starts.

use std::{rc::Rc, sync::Arc, time::Duration};

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, ResponseFuture,
    fut::wrap_future,
};
use ghostswarm_protocol::{Budget, Owner, RunError, RunId, Sleep, Tokens, Work};
use ghostswarm_runs::run::{NewRun, SubmitOptions};
use ghostswarm_store::{self as store, Tx, sleeps};
use tokio::{sync::Mutex, time::timeout};

use super::{state::CycleState, topics};

/// An idle server checks for work at least this often, since an import or the passing of days can
/// create work without any request.
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// No automatic sleep starts when fewer of the day's tokens are left.
const MIN_TOKENS: Tokens = 1000;
/// How many unfinished sleeps one owner may have.
const MAX_UNFINISHED_SLEEPS: usize = 3;

/// If the server is idle, starts a sleep for the eligible owner who has waited longest. The reply
/// comes when that sleep has ended, and is `None` if no sleep was due.
#[derive(Message)]
#[rtype("Result<Option<RunId>, RunError>")]
pub(super) struct SleepIfIdle;

/// Starts a sleep that a caller asked for, and interrupts any automatic one. The reply is the id of
/// the sleep's run.
#[derive(Message)]
#[rtype("Result<RunId, RunError>")]
pub(super) struct RequestSleep {
    pub owner: Owner,
    pub sleep: Sleep,
    pub budget: Budget,
    pub options: SubmitOptions,
}

/// Sends `SleepIfIdle` and schedules the next tick. The first tick therefore starts the timer.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Tick;

pub(super) struct SleepScheduler {
    state: Arc<CycleState>,
    /// Held from an idle check to the end of its sleep, so that two checks cannot both start one.
    idle_check: Rc<Mutex<()>>,
}

impl SleepScheduler {
    pub fn new(state: Arc<CycleState>) -> Self {
        Self { state, idle_check: Rc::default() }
    }
}

impl Actor for SleepScheduler {
    type Context = Context<Self>;
}

impl Handler<SleepIfIdle> for SleepScheduler {
    type Result = ResponseFuture<Result<Option<RunId>, RunError>>;

    fn handle(&mut self, _: SleepIfIdle, _: &mut Context<Self>) -> Self::Result {
        let (state, idle_check) = (self.state.clone(), self.idle_check.clone());
        Box::pin(async move {
            let _guard = idle_check.lock().await;
            sleep_if_idle(&state).await
        })
    }
}

impl Handler<RequestSleep> for SleepScheduler {
    type Result = ResponseFuture<Result<RunId, RunError>>;

    fn handle(&mut self, request: RequestSleep, _: &mut Context<Self>) -> Self::Result {
        let state = self.state.clone();
        Box::pin(async move { start_requested(&state, request).await })
    }
}

impl Handler<Tick> for SleepScheduler {
    type Result = ();

    fn handle(&mut self, _: Tick, ctx: &mut Context<Self>) {
        let (state, scheduler) = (self.state.clone(), ctx.address());
        let tick = async move {
            let mut settings = state.settings.subscribe();
            match scheduler.send(SleepIfIdle).await {
                // Another owner may be waiting, so check again at once.
                Ok(Ok(Some(_))) => return,
                Ok(Err(error)) => tracing::debug!("no sleep could begin: {error}"),
                _ => {}
            }
            let until_idle = Some(state.until_idle()).filter(|left| !left.is_zero());
            let pause = until_idle
                .unwrap_or(state.settings().idle_after)
                .clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL);
            let _ = timeout(pause, settings.changed()).await;
        };
        ctx.spawn(wrap_future(tick).map(|(), _, ctx: &mut Context<Self>| ctx.notify(Tick)));
    }
}

async fn sleep_if_idle(state: &CycleState) -> Result<Option<RunId>, RunError> {
    let store = &state.services.store;
    let (settings, today) = (state.settings(), state.now().date_naive());
    if !state.is_idle()
        || !store.read(sleeps::active_roots).await?.is_empty()
        || store.read_committed(move |db| sleeps::spent(db, today, true)).await? + MIN_TOKENS
            > settings.daily_tokens
    {
        return Ok(None);
    }
    let owners = state.eligible_owners().await?;
    let longest_awake = move |db: &Tx| {
        let dated = owners.into_iter().map(|owner| Ok((sleeps::newest(db, &owner)?, owner)));
        Ok(dated.collect::<store::Result<Vec<_>>>()?.into_iter().min_by(|a, b| a.0.cmp(&b.0)))
    };
    let Some((_, owner)) = store.read_committed(longest_awake).await? else { return Ok(None) };
    let run = submit(
        state,
        owner,
        Sleep { dream: true, self_play: settings.self_play, ..Sleep::default() },
        Budget::default(),
        SubmitOptions::default(),
    )
    .await?;
    state.runs()?.until_unloaded(&run).await;
    Ok(Some(run))
}

async fn start_requested(state: &CycleState, request: RequestSleep) -> Result<RunId, RunError> {
    let RequestSleep { owner, sleep, budget, options } = request;
    if let Some(earlier) =
        state.runs()?.find_submitted(&owner, options.idempotency.as_ref()).await?
    {
        return Ok(earlier.id);
    }
    state.check_memory_enabled(&owner)?;
    if !state.settings().enabled {
        return Err(RunError::conflict("sleep is switched off (`circadian.enabled`)"));
    }
    sleep.topic.iter().try_for_each(|topic| topics::check_topic(topic))?;
    if sleep.self_play && (sleep.topic.is_some() || !sleep.dream) {
        state.services.until_ready().await;
        if let Some(why) = state.services.sandbox.unavailable() {
            return Err(RunError::invalid(
                "self_play",
                format!("self-play needs the sandbox: {why}"),
            ));
        }
    }
    let active_roots = state.services.store.read(sleeps::active_roots).await?;
    if active_roots
        .iter()
        .filter(|(_, is_sleep, run_owner)| *is_sleep && *run_owner == owner)
        .count()
        >= MAX_UNFINISHED_SLEEPS
    {
        return Err(RunError::conflict(format!(
            "{MAX_UNFINISHED_SLEEPS} sleeps of this owner have not ended yet"
        )));
    }
    if state.is_idle() {
        state.note_activity();
    }
    submit(state, owner, Sleep { asked: true, ..sleep }, budget, options).await
}

async fn submit(
    state: &CycleState,
    owner: Owner,
    sleep: Sleep,
    budget: Budget,
    options: SubmitOptions,
) -> Result<RunId, RunError> {
    let new = NewRun { owner: owner.clone(), budget, title: None };
    let on_submit = Box::new(move |db: &Tx, run: &RunId| sleeps::insert(db, run, &owner));
    Ok(state
        .runs()?
        .submit(new, Work::Sleep(sleep), SubmitOptions { on_submit: Some(on_submit), ..options })
        .await?
        .id)
}
