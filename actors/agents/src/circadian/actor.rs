//! The `Circadian` actor. It owns the timer that starts sleeps. After a panic or an error it looks
//! again later.

use std::{panic::AssertUnwindSafe, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, fut::wrap_future};
use futures_util::FutureExt;
use tokio::time::timeout;

use super::Cycle;

/// How often an idle server looks for news, which an import or the passing of days can bring.
const LOOK_EVERY: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Circadian(pub Cycle);

#[derive(Message)]
#[rtype("()")]
struct Look;

impl Actor for Circadian {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.notify(Look);
    }
}

impl Handler<Look> for Circadian {
    type Result = ();

    fn handle(&mut self, _: Look, ctx: &mut Context<Self>) {
        let cycle = self.0.clone();
        let look = async move {
            let mut settings = cycle.0.settings.subscribe();
            match AssertUnwindSafe(cycle.look()).catch_unwind().await {
                Ok(Ok(Some(_))) => return,
                Ok(Err(error)) => tracing::debug!("no sleep could begin: {error}"),
                _ => {}
            }
            let until_idle = Some(cycle.until_idle()).filter(|left| !left.is_zero());
            let pause =
                until_idle.unwrap_or(cycle.settings().idle_after).clamp(SHORTEST_PAUSE, LOOK_EVERY);
            let _ = timeout(pause, settings.changed()).await;
        };
        ctx.spawn(wrap_future(look).map(|(), _, ctx: &mut Context<Self>| ctx.notify(Look)));
    }
}
