//! How much work a worker process may take on.

use std::sync::Arc;

use tokio::sync::watch;

#[derive(Default)]
struct Count {
    all: usize,
    taken: usize,
}

/// A semaphore whose size can change at any time.
#[derive(Clone, Default)]
pub(super) struct Seats(Arc<watch::Sender<Count>>);

pub(super) struct Seat(Seats);

impl Seats {
    pub fn resize(&self, all: usize) {
        self.0.send_modify(|count| count.all = all);
    }

    pub fn all(&self) -> usize {
        self.0.borrow().all
    }

    pub async fn take(&self) -> Seat {
        let mut changes = self.0.subscribe();
        loop {
            let mut is_free = false;
            // Nobody waits for a seat to be taken, so nobody is woken.
            self.0.send_if_modified(|count| {
                is_free = count.taken < count.all;
                count.taken += usize::from(is_free);
                false
            });
            if is_free {
                return Seat(self.clone());
            }
            let _ = changes.changed().await;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| count.taken -= 1);
    }
}
