//! Tracks which Slack threads have a task that is answering them.

use std::collections::HashMap;

use tokio::sync::watch;

/// Maps each Slack thread that has a task to whether a message arrived since the task last read the
/// queue.
#[derive(Default)]
pub struct ActiveThreads(watch::Sender<HashMap<String, bool>>);

impl ActiveThreads {
    pub async fn until_idle(&self) {
        let _ = self.0.subscribe().wait_for(HashMap::is_empty).await;
    }

    /// Records that a message arrived. Returns true if the thread needs a new task.
    pub fn enter(&self, thread: &str) -> bool {
        self.0.send_if_modified(|busy| busy.insert(thread.into(), true).is_none())
    }

    /// Returns true if the thread's task may end. Returns false if a message arrived, and the task
    /// must read the queue again.
    pub fn leave(&self, thread: &str) -> bool {
        self.0.send_if_modified(|busy| {
            let has_new_message = busy.get_mut(thread).is_some_and(std::mem::take);
            !has_new_message && busy.remove(thread).is_some()
        })
    }
}
