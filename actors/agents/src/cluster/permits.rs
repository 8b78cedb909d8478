//! The permits that limit how many assignments a worker process runs at once.

use std::sync::Arc;

use tokio::sync::watch;

#[derive(Default)]
struct Count {
    total: usize,
    taken: usize,
}

/// A semaphore whose size can change at any time.
#[derive(Clone, Default)]
pub(super) struct Permits(Arc<watch::Sender<Count>>);

pub(super) struct Permit(Permits);

impl Permits {
    pub fn resize(&self, total: usize) {
        self.0.send_modify(|count| count.total = total);
    }

    pub fn total(&self) -> usize {
        self.0.borrow().total
    }

    pub async fn take(&self) -> Permit {
        let mut changes = self.0.subscribe();
        loop {
            let mut is_free = false;
            // Taking a permit cannot unblock a waiter, so no waiter is notified.
            self.0.send_if_modified(|count| {
                is_free = count.taken < count.total;
                count.taken += usize::from(is_free);
                false
            });
            if is_free {
                return Permit(self.clone());
            }
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| count.taken -= 1);
    }
}
