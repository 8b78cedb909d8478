//! Top-ups: a job or a goal that has lost a call, and then runs out of budget, waits for more.
//!
//! A lost call is one that was cut off and has an unknown cost. It holds its whole reservation,
//! which may be all of a small budget. The run stays live while it waits: its next calls are queued
//! in `Budgets`, and its workers release their slots. After a restart, the replay reaches the same
//! calls and waits again.

use ghostswarm_protocol::{Budget, Event, RunError, RunId};
use ghostswarm_store::runs;
use tokio::sync::watch;

use super::{command::Reply, policy::OnExhausted, tree::Tree};

impl Tree {
    /// Applies the pauses and resumptions that `Budgets` queued while the actor handled its last
    /// message. Each is stored as the run's status, and a pause also emits a `paused` event.
    pub fn apply_pauses(&mut self) {
        for (id, why) in std::mem::take(&mut self.budgets.pauses) {
            let Some(run) = self.live.get(&id).map(|live| live.run.clone()) else { continue };
            let is_change = |paused: &&watch::Sender<bool>| *paused.borrow() != why.is_some();
            let Some(paused) = run.state.paused.as_ref().filter(is_change) else { continue };
            let is_paused = why.is_some();
            match why {
                Some(why) => self.pause(id, run.policy().on_exhausted, why),
                None => self.store.queue(move |db| runs::resume(db, &id, None)),
            }
            // The write is queued first, so that whoever wakes up reads the new status.
            paused.send_replace(is_paused);
        }
    }

    fn pause(&mut self, id: RunId, on_exhausted: OnExhausted, mut error: RunError) {
        if let OnExhausted::AwaitTopUp { route } = on_exhausted {
            error.message += &format!(". The run waits for a top-up: POST {route}/{id}/resume");
        }
        tracing::info!(run = %id, "the run waits for a top-up");
        let (run, why) = (id.clone(), error.clone());
        self.store.queue(move |db| runs::pause(db, &run, &why, true));
        self.emit(id, None, Event::Paused { error });
    }

    /// Raises a live run's budget. `cap` is the largest budget that the config allows one run.
    pub fn top_up(&mut self, id: RunId, requested: Budget, cap: Budget, reply: Reply<()>) {
        let run = self.live.get(&id).map(|live| live.run.clone());
        let Some(run) = run.filter(|run| run.state.paused.is_some()) else {
            let message =
                "the run has ended, or is a chat or part of another run, so it takes no top-up";
            return drop(reply.send(Err(RunError::conflict(message))));
        };
        let budget = match self.budget_after_top_up(&id, requested, cap, run.needs_price()) {
            Ok(budget) => budget,
            Err(error) => return drop(reply.send(Err(error))),
        };
        self.budgets.ledger.set_budget(&id, budget);
        self.store.commit(
            run.id(),
            move |db| runs::resume(db, &id, Some(budget)),
            |stored| drop(reply.send(stored.map_err(Into::into))),
        );
        if let Some(paused) = &run.state.paused {
            paused.send_replace(false);
        }
        self.budgets.serve_waiting(&run.owner().key);
    }

    /// Validates a top-up, and returns the budget that the run has after it.
    fn budget_after_top_up(
        &self,
        id: &RunId,
        requested: Budget,
        cap: Budget,
        is_priced: bool,
    ) -> Result<Budget, RunError> {
        let (old, tokens, usd) = self.budgets.ledger.commitment(id).unwrap_or_default();
        let too_low = |used: String| {
            format!("is the run's new total, so it must be above the {used} already spent or held")
        };
        let too_high =
            |max: String, key: &str| format!("may be at most {max} (`budget.{key}` in the config)");
        let (field, why) = if requested.seconds.is_some() && requested.seconds != old.seconds {
            ("seconds", "cannot be changed once a run has begun".into())
        } else if requested.usd.is_some() && !is_priced {
            ("usd", "cannot be added to a run that began with no limit in dollars".into())
        } else if requested.tokens.is_some_and(|total| total <= tokens) {
            ("tokens", too_low(format!("{tokens} tokens")))
        } else if requested.usd.is_some_and(|total| total <= usd) {
            ("usd", too_low(usd.to_string()))
        } else if let Some(max) =
            cap.tokens.filter(|max| requested.tokens > Some(*max) && *max <= tokens)
        {
            ("tokens", too_high(max.to_string(), "run_tokens"))
        } else if let Some(max) = cap.usd.filter(|max| requested.usd > Some(*max) && *max <= usd) {
            ("usd", too_high(max.to_string(), "run_usd"))
        } else {
            // As for a new run, the config's budget lowers what was asked for.
            let capped = requested.within(cap);
            let tokens = requested.tokens.and(capped.tokens).or(old.tokens);
            return Ok(Budget { tokens, usd: requested.usd.and(capped.usd).or(old.usd), ..old });
        };
        let param = format!("budget.{field}");
        Err(RunError::invalid(&param, format!("`{param}` {why}")))
    }
}
