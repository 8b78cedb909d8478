//! Answers the stored messages of each Slack thread in order. Different threads are answered
//! concurrently.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use ghostswarm_store::{StoreError, slack as queue};
use tokio::time::sleep;

use super::{bot::Bot, envelope::IncomingMessage, turn};

/// The retry delay doubles from one second up to this, so all attempts take about an hour.
const MAX_DELAY: Duration = Duration::from_secs(60);
const MAX_RETRIES: usize = 63;

/// Starts answering the messages that were left queued before a restart or a reconnect.
pub async fn resume(bot: &Arc<Bot>) -> Result<(), StoreError> {
    for thread in bot.runtime.store.read(queue::waiting).await? {
        ensure_task(bot, thread);
    }
    Ok(())
}

/// Makes sure that a task is answering the thread's queued messages.
pub fn ensure_task(bot: &Arc<Bot>, thread: String) {
    if bot.threads.enter(&thread) {
        let bot = bot.clone();
        actix::spawn(async move {
            while !bot.threads.leave(&thread) {
                while let Err(error) = answer_queued(&bot, &thread).await {
                    bot.record_error(error);
                    sleep(MAX_DELAY).await;
                }
            }
        });
    }
}

/// Answers a thread's messages until none is left. A message stays queued while Slack is
/// unreachable, and its run is never started twice.
async fn answer_queued(bot: &Arc<Bot>, thread: &str) -> Result<(), StoreError> {
    let backoff = ExponentialBuilder::new().with_max_delay(MAX_DELAY).with_max_times(MAX_RETRIES);
    let (store, mut delays) = (&bot.runtime.store, backoff.build());
    while bot.is_enabled() {
        let thread = thread.to_owned();
        let Some(message) =
            store.read(move |db| queue::next::<IncomingMessage>(db, &thread)).await?
        else {
            break;
        };
        match AssertUnwindSafe(turn::answer(bot, &message)).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                bot.record_error(&error);
                if error.is_retryable()
                    && let Some(delay) = delays.next()
                {
                    sleep(delay).await;
                    continue;
                }
            }
            Err(_) => {
                bot.record_error("a turn failed. This is a bug; the server's log has the details")
            }
        }
        delays = backoff.build();
        store.write(move |db| queue::close(db, &message.id)).await?;
    }
    Ok(())
}
