//! The `WebhookDispatcher` actor. It owns the webhook deliveries that are in flight. The queue is
//! in the database, and a message leaves it only once it is delivered or given up. If the actor
//! dies, its messages therefore stay queued for the next start of the server, which may send one a
//! second time under the same id.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, StreamHandler,
    fut::wrap_future,
};
use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, Utc};
use futures_util::{FutureExt, stream};
use ghostswarm_protocol::{
    lock,
    ports::{WebhookRequest, WebhookSender},
};
use ghostswarm_store::{Store, StoreError, deliveries, deliveries::WebhookMessage};
use tokio::time::sleep;

const MAX_IN_FLIGHT: usize = 32;
/// The limit for one URL keeps a receiver that hangs from taking every slot.
const MAX_IN_FLIGHT_PER_URL: usize = 4;
/// The delay doubles from a second to an hour, and the 36 attempts take about a day in all.
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(3600))
    .with_max_times(35);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(60);
const DELAY_AFTER_ERROR: Duration = Duration::from_secs(5);

/// The handle through which a reloaded config replaces the dispatcher's sender.
#[derive(Clone)]
pub(crate) struct WebhookDispatchers(Arc<Mutex<Arc<dyn WebhookSender>>>);

impl WebhookDispatchers {
    /// Starts the dispatcher if this process is a server. Messages that a CLI command's own runtime
    /// queues wait until a server runs.
    pub fn start(store: Store, sender: Arc<dyn WebhookSender>, is_server: bool) -> Self {
        let handle = Self(Arc::new(Mutex::new(sender)));
        if is_server {
            WebhookDispatcher {
                store,
                sender: handle.clone(),
                in_flight: HashMap::new(),
                timer: None,
            }
            .start()
            .do_send(Poll);
        }
        handle
    }

    pub fn configure(&self, sender: Arc<dyn WebhookSender>) {
        *lock(&self.0) = sender;
    }
}

struct WebhookDispatcher {
    store: Store,
    sender: WebhookDispatchers,
    /// The URL of each message in flight, by message id.
    in_flight: HashMap<String, String>,
    timer: Option<SpawnHandle>,
}

/// Tells the dispatcher to read the queue and send the messages that are due.
#[derive(Message)]
#[rtype("()")]
struct Poll;

impl Actor for WebhookDispatcher {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(stream::unfold(deliveries::watch(), async |mut queued| {
            queued.changed().await.ok().map(|()| (Poll, queued))
        }));
    }
}

impl StreamHandler<Poll> for WebhookDispatcher {
    fn handle(&mut self, poll: Poll, ctx: &mut Context<Self>) {
        Handler::handle(self, poll, ctx);
    }
}

impl Handler<Poll> for WebhookDispatcher {
    type Result = ();

    fn handle(&mut self, _: Poll, ctx: &mut Context<Self>) {
        let (store, busy_urls): (_, Vec<_>) = (
            self.store.clone(),
            self.in_flight.values().filter(|url| !self.has_slot_for(url)).cloned().collect(),
        );
        let read = async move {
            store.read(move |db| deliveries::upcoming(db, &busy_urls, 2 * MAX_IN_FLIGHT)).await
        };
        ctx.wait(wrap_future(read).map(|upcoming, dispatcher: &mut Self, ctx| {
            let delay = upcoming
                .map_or(Some(DELAY_AFTER_ERROR), |upcoming| dispatcher.dispatch(upcoming, ctx));
            dispatcher.timer.take().map(|timer| ctx.cancel_future(timer));
            dispatcher.timer =
                delay.map(|delay| ctx.notify_later(Poll, delay.min(MAX_POLL_INTERVAL)));
        }));
    }
}

impl WebhookDispatcher {
    fn has_slot_for(&self, url: &str) -> bool {
        self.in_flight.values().filter(|other| *other == url).count() < MAX_IN_FLIGHT_PER_URL
    }

    /// Starts an attempt for each message that is due, and returns the delay until the next poll.
    /// The end of an attempt also triggers a poll.
    fn dispatch(
        &mut self,
        upcoming: Vec<(String, String, DateTime<Utc>)>,
        ctx: &mut Context<Self>,
    ) -> Option<Duration> {
        for (id, url, due) in upcoming {
            if let Ok(delay) = (due - Utc::now()).to_std() {
                return Some(delay);
            }
            if self.in_flight.len() >= MAX_IN_FLIGHT {
                break;
            }
            if self.in_flight.contains_key(&id) {
                continue;
            }
            if !self.has_slot_for(&url) {
                // Poll again at once. That query excludes this URL, and so reaches the messages
                // behind it.
                return Some(Duration::ZERO);
            }
            self.in_flight.insert(id.clone(), url);
            let attempt = attempt(self.store.clone(), lock(&self.sender.0).clone(), id.clone());
            let attempt = async {
                if !matches!(AssertUnwindSafe(attempt).catch_unwind().await, Ok(Ok(()))) {
                    sleep(DELAY_AFTER_ERROR).await;
                }
            };
            ctx.spawn(wrap_future(attempt).map(
                move |(), dispatcher: &mut Self, ctx: &mut Context<Self>| {
                    dispatcher.in_flight.remove(&id);
                    ctx.notify(Poll);
                },
            ));
        }
        None
    }
}

async fn attempt(
    store: Store,
    sender: Arc<dyn WebhookSender>,
    id: String,
) -> Result<(), StoreError> {
    let message =
        store.read_committed(move |db| deliveries::due_message(db, &id, Utc::now())).await?;
    let Some(WebhookMessage { id, key, url, body, attempts }) = message else { return Ok(()) };
    let secret = store.write(move |db| deliveries::secret(db, &key, false)).await?;
    let failure = sender
        .send(WebhookRequest { url: &url, id: &id, body: &body, secret: &secret })
        .await
        .err();
    let may_retry = failure.as_ref().is_some_and(|failure| !failure.permanent);
    let retry_at = retry_delay(attempts).filter(|_| may_retry).map(|delay| Utc::now() + delay);
    if let Some(failure) = failure.as_ref().filter(|_| retry_at.is_none()) {
        tracing::warn!(delivery = id, "a webhook is given up: {}", failure.why);
    }
    store
        .write(move |db| {
            deliveries::attempted(
                db,
                &id,
                failure.as_ref().map(|failure| failure.why.as_str()),
                retry_at,
            )
        })
        .await
}

/// Returns the delay after a failed attempt, or `None` if that attempt was the last.
fn retry_delay(earlier_attempts: u32) -> Option<Duration> {
    RETRY_BACKOFF.build().nth(earlier_attempts as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_delays_double_up_to_an_hour_and_end_after_36_attempts() {
        for earlier_attempts in 0..35 {
            let expected = Duration::from_secs(3600.min(1 << earlier_attempts));
            assert_eq!(retry_delay(earlier_attempts), Some(expected));
        }
        assert_eq!(retry_delay(35), None);
    }
}
