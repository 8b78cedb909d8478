//! Answers the stored messages of each Slack thread in order. Different threads are answered
//! concurrently.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use ghostswarm_store::{StoreError, slack as queue};
use tokio::{sync::watch, time::sleep};

use super::{bot::Bot, envelope::Asked, turn};

/// The retry delay doubles from one second up to this, so all attempts take about an hour.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 64;

/// Maps each Slack thread that has a task to whether a message arrived since the task last read the
/// queue.
#[derive(Default)]
pub struct Threads(watch::Sender<HashMap<String, bool>>);

impl Threads {
    pub async fn until_idle(&self) {
        let _ = self.0.subscribe().wait_for(HashMap::is_empty).await;
    }

    /// Records that a message arrived. Returns true if the thread needs a new task.
    fn enter(&self, thread: &str) -> bool {
        self.0.send_if_modified(|busy| busy.insert(thread.into(), true).is_none())
    }

    /// Returns true if the thread's task may end. Returns false if a message arrived, and the task
    /// must read the queue again.
    fn leave(&self, thread: &str) -> bool {
        self.0.send_if_modified(|busy| {
            let has_news = busy.get_mut(thread).is_some_and(std::mem::take);
            !has_news && busy.remove(thread).is_some()
        })
    }
}

/// Starts answering the messages that were left queued before a restart or a reconnect.
pub async fn resume(bot: &Arc<Bot>) -> Result<(), StoreError> {
    for thread in bot.runtime.store.read(queue::waiting).await? {
        attend(bot, thread);
    }
    Ok(())
}

/// Makes sure that a task is answering the thread's queued messages.
pub fn attend(bot: &Arc<Bot>, thread: String) {
    if bot.threads.enter(&thread) {
        let bot = bot.clone();
        actix::spawn(async move {
            while !bot.threads.leave(&thread) {
                while let Err(error) = work(&bot, &thread).await {
                    bot.note(error);
                    sleep(LONGEST_PAUSE).await;
                }
            }
        });
    }
}

/// Answers a thread's messages until none is left. A message stays queued while Slack is
/// unreachable, and its run is never started twice.
async fn work(bot: &Arc<Bot>, thread: &str) -> Result<(), StoreError> {
    let (store, mut failures) = (&bot.runtime.store, 0);
    while bot.is_on() {
        let thread = thread.to_owned();
        let Some(message) = store.read(move |db| queue::next::<Asked>(db, &thread)).await? else {
            break;
        };
        match AssertUnwindSafe(turn::take(bot, &message)).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(fault)) => {
                bot.note(&fault);
                failures += 1;
                if fault.may_pass() && failures < ATTEMPTS {
                    sleep(LONGEST_PAUSE.min(Duration::from_secs(1 << (failures - 1)))).await;
                    continue;
                }
            }
            Err(_) => bot.note("a turn failed. This is a bug; the server's log has the details"),
        }
        failures = 0;
        store.write(move |db| queue::close(db, &message.id)).await?;
    }
    Ok(())
}
