//! The `WebhookDispatcher` actor. It owns the attempts in flight at webhooks; the queue is in the database.
//! A message leaves that only after it has arrived, so a crash may send it twice, under one id.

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
use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{FutureExt, stream};
use ghostswarm_protocol::{
    lock,
    ports::{Signed, WebhookSender},
};
use ghostswarm_store::{Store, StoreError, deliveries, deliveries::WebhookMessage};
use tokio::time::sleep;

const AT_ONCE: usize = 32;
/// So that a receiver which hangs leaves room for the others.
const AT_ONCE_TO_A_URL: usize = 4;
/// The pause doubles from a second to this, and all the attempts take about a day.
const LONGEST_PAUSE: TimeDelta = TimeDelta::hours(1);
const ATTEMPTS: u32 = 36;
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct WebhookDispatchers(Arc<Mutex<Arc<dyn WebhookSender>>>);

impl WebhookDispatchers {
    /// Only a server delivers. What a command's own runtime queues waits for one.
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
            .do_send(Look);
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
    /// The URL of each message, by its id.
    in_flight: HashMap<String, String>,
    timer: Option<SpawnHandle>,
}

#[derive(Message)]
#[rtype("()")]
struct Look;

impl Actor for WebhookDispatcher {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(stream::unfold(deliveries::watch(), async |mut queued| {
            queued.changed().await.ok().map(|()| (Look, queued))
        }));
    }
}

impl StreamHandler<Look> for WebhookDispatcher {
    fn handle(&mut self, look: Look, ctx: &mut Context<Self>) {
        Handler::handle(self, look, ctx);
    }
}

impl Handler<Look> for WebhookDispatcher {
    type Result = ();

    fn handle(&mut self, _: Look, ctx: &mut Context<Self>) {
        let (store, full): (_, Vec<_>) = (
            self.store.clone(),
            self.in_flight.values().filter(|url| !self.has_room_for(url)).cloned().collect(),
        );
        let read =
            async move { store.read(move |db| deliveries::upcoming(db, &full, 2 * AT_ONCE)).await };
        ctx.wait(wrap_future(read).map(|upcoming, courier: &mut Self, ctx| {
            let pause = upcoming
                .map_or(Some(PAUSE_AFTER_ERROR), |upcoming| courier.dispatch(upcoming, ctx));
            courier.timer.take().map(|timer| ctx.cancel_future(timer));
            courier.timer = pause.map(|pause| ctx.notify_later(Look, pause.min(LONGEST_SLEEP)));
        }));
    }
}

impl WebhookDispatcher {
    fn has_room_for(&self, url: &str) -> bool {
        self.in_flight.values().filter(|other| *other == url).count() < AT_ONCE_TO_A_URL
    }

    /// Gives how long it is until the next look. The end of an attempt brings one too.
    fn dispatch(
        &mut self,
        upcoming: Vec<(String, String, DateTime<Utc>)>,
        ctx: &mut Context<Self>,
    ) -> Option<Duration> {
        for (id, url, due) in upcoming {
            if let Ok(pause) = (due - Utc::now()).to_std() {
                return Some(pause);
            }
            if self.in_flight.len() >= AT_ONCE {
                break;
            }
            if self.in_flight.contains_key(&id) {
                continue;
            }
            if !self.has_room_for(&url) {
                // The next look leaves this URL out.
                return Some(Duration::ZERO);
            }
            self.in_flight.insert(id.clone(), url);
            let attempt = attempt(self.store.clone(), lock(&self.sender.0).clone(), id.clone());
            let attempt = async {
                if !matches!(AssertUnwindSafe(attempt).catch_unwind().await, Ok(Ok(()))) {
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            };
            ctx.spawn(wrap_future(attempt).map(
                move |(), courier: &mut Self, ctx: &mut Context<Self>| {
                    courier.in_flight.remove(&id);
                    ctx.notify(Look);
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
    let letter = store.peek(move |db| deliveries::letter(db, &id, Utc::now())).await?;
    let Some(WebhookMessage { id, key, url, body, attempts }) = letter else { return Ok(()) };
    let secret = store.write(move |db| deliveries::secret(db, &key, false)).await?;
    let failure =
        sender.send(Signed { url: &url, id: &id, body: &body, secret: &secret }).await.err();
    let again_at = failure.as_ref().filter(|failure| !failure.for_good && attempts + 1 < ATTEMPTS);
    let again_at =
        again_at.map(|_| Utc::now() + LONGEST_PAUSE.min(TimeDelta::seconds(1 << attempts)));
    if let Some(failure) = failure.as_ref().filter(|_| again_at.is_none()) {
        tracing::warn!(delivery = id, "a webhook is given up: {}", failure.why);
    }
    store
        .write(move |db| {
            deliveries::attempted(
                db,
                &id,
                failure.as_ref().map(|failure| failure.why.as_str()),
                again_at,
            )
        })
        .await
}
