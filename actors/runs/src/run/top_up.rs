//! A job or a goal that has lost a call, and then runs out of budget, waits for a top-up.
//!
//! A lost call holds its whole reservation, which under a small budget is all that there is. The
//! run stays live while it waits: its next calls are queued in `Budgets`, and its workers give up
//! their places. After a restart, the replay reaches the same calls and waits again.

use ghostswarm_protocol::{Budget, Event, Kind, RunError, RunId};
use ghostswarm_store::runs;
use tokio::sync::{oneshot, watch};

use super::{Runs, actor::Command, tree::Tree};

impl Runs {
    /// Raises the limits that `budget` names for a job or a goal, and lets it go on if it waits.
    /// Returns once that is on disk.
    pub async fn top_up(&self, id: RunId, budget: Budget) -> Result<(), RunError> {
        self.ask(|reply| Command::TopUp { id, budget, reply }).await?
    }

    /// Returns once a run waits for a top-up, or is no longer live.
    pub async fn until_settled(&self, id: &RunId) {
        let Ok((run, _)) = self.ask(|reply| Command::Watch { id: id.clone(), reply }).await else {
            return;
        };
        let Some(paused) = &run.0.paused else { return run.0.gone.cancelled().await };
        let mut paused = paused.subscribe();
        run.0.gone.run_until_cancelled(paused.wait_for(|paused| *paused)).await;
    }
}

impl Tree {
    /// Shows which runs have begun or ceased to wait since the last command.
    pub fn apply_pauses(&mut self) {
        for (id, why) in std::mem::take(&mut self.budgets.pauses) {
            let Some(run) = self.live.get(&id).map(|live| live.run.clone()) else { continue };
            let is_news = |paused: &&watch::Sender<bool>| *paused.borrow() != why.is_some();
            let Some(paused) = run.0.paused.as_ref().filter(is_news) else { continue };
            let is_paused = why.is_some();
            match why {
                Some(why) => self.pause(id, run.kind(), why),
                None => self.store.queue(move |db| runs::resume(db, &id, None)),
            }
            // The write is queued first, so that whoever wakes up reads the new status.
            paused.send_replace(is_paused);
        }
    }

    fn pause(&mut self, id: RunId, kind: Kind, mut error: RunError) {
        let route = if kind == Kind::Goal { "/api/goals" } else { "/api/swarm/jobs" };
        error.message += &format!(". The run waits for a top-up: POST {route}/{id}/resume");
        tracing::info!(run = %id, "the run waits for a top-up");
        let (run, why) = (id.clone(), error.clone());
        self.store.queue(move |db| runs::pause(db, &run, &why, true));
        self.emit(id, None, Event::Paused { error });
    }

    /// `cap` is the most that the config allows one run.
    pub fn top_up(
        &mut self,
        id: RunId,
        asked: Budget,
        cap: Budget,
        reply: oneshot::Sender<Result<(), RunError>>,
    ) {
        let run = self.live.get(&id).map(|live| live.run.clone());
        let Some(run) = run.filter(|run| run.0.paused.is_some()) else {
            let message =
                "the run has ended, or is a chat or part of another run, so it takes no top-up";
            return drop(reply.send(Err(RunError::conflict(message))));
        };
        let budget = match self.new_total(&id, asked, cap, run.needs_price()) {
            Ok(budget) => budget,
            Err(error) => return drop(reply.send(Err(error))),
        };
        self.budgets.ledger.set_budget(&id, budget);
        self.store.commit(
            run.id(),
            move |db| runs::resume(db, &id, Some(budget)),
            |stored| drop(reply.send(stored.map_err(Into::into))),
        );
        if let Some(paused) = &run.0.paused {
            paused.send_replace(false);
        }
        self.budgets.serve_waiting(&run.owner().key);
    }

    fn new_total(
        &self,
        id: &RunId,
        asked: Budget,
        cap: Budget,
        is_priced: bool,
    ) -> Result<Budget, RunError> {
        let (old, tokens, usd) = self.budgets.ledger.commitment(id).unwrap_or_default();
        let too_low = |used: String| {
            format!("is the run's new total, so it must be above the {used} already spent or held")
        };
        let too_high = |most: String, key: &str| {
            format!("may be at most {most} (`budget.{key}` in the config)")
        };
        let (field, why) = if asked.seconds.is_some() && asked.seconds != old.seconds {
            ("seconds", "cannot be changed once a run has begun".into())
        } else if asked.usd.is_some() && !is_priced {
            ("usd", "cannot be added to a run that began with no limit in dollars".into())
        } else if asked.tokens.is_some_and(|total| total <= tokens) {
            ("tokens", too_low(format!("{tokens} tokens")))
        } else if asked.usd.is_some_and(|total| total <= usd) {
            ("usd", too_low(usd.to_string()))
        } else if let Some(most) =
            cap.tokens.filter(|most| asked.tokens > Some(*most) && *most <= tokens)
        {
            ("tokens", too_high(most.to_string(), "run_tokens"))
        } else if let Some(most) = cap.usd.filter(|most| asked.usd > Some(*most) && *most <= usd) {
            ("usd", too_high(most.to_string(), "run_usd"))
        } else {
            // As for a new run, the config's budget lowers what was asked for.
            let capped = asked.within(cap);
            let tokens = asked.tokens.and(capped.tokens).or(old.tokens);
            return Ok(Budget { tokens, usd: asked.usd.and(capped.usd).or(old.usd), ..old });
        };
        let param = format!("budget.{field}");
        Err(RunError::invalid(&param, format!("`{param}` {why}")))
    }
}
