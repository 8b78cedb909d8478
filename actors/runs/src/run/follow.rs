//! Reading a run's events: first the stored ones, and then new ones as they happen.
//!
//! Events always come from the database, so a reader sees only what is committed, and a slow
//! reader holds no more than one page of them in memory.

use std::collections::VecDeque;

use futures_util::{Stream, stream};
use ghostswarm_protocol::{Delta, RecordedEvent, RunId};
use ghostswarm_store::{Store, StoreError, journal, runs::Scope};
use tokio::sync::{broadcast, watch};

use super::client::Runs;

const PAGE_SIZE: u32 = 256;
/// A reader that falls further behind than this misses deltas. The last event has the whole text.
const DELTA_BUFFER: usize = 256;

/// One item of a run's event stream.
#[derive(Debug)]
pub enum Followed {
    Event(RecordedEvent),
    Delta(Delta),
}

struct Follower {
    store: Store,
    scope: Scope,
    id: RunId,
    after: u64,
    page: VecDeque<RecordedEvent>,
    /// Whether the database may hold events that have not been read yet.
    behind: bool,
    live: Option<(watch::Receiver<()>, broadcast::Receiver<Delta>)>,
}

impl Runs {
    /// Streams the run's events after number `after`. The stream ends with the run's last event, or
    /// without that event if the server shuts down first.
    pub async fn follow(
        &self,
        scope: Scope,
        id: RunId,
        after: u64,
    ) -> impl Stream<Item = Result<Followed, StoreError>> + use<> {
        let live = self.watch(&id).await.map(|(run, changed)| {
            let followers =
                run.state.followers.get_or_init(|| broadcast::Sender::new(DELTA_BUFFER));
            (changed, followers.subscribe())
        });
        let follower = Follower {
            store: self.store.clone(),
            scope,
            id,
            after,
            page: VecDeque::new(),
            behind: true,
            live,
        };
        stream::try_unfold(follower, async |mut follower| {
            Ok(follower.next().await?.map(|next| (next, follower)))
        })
    }
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Followed>, StoreError> {
        loop {
            if let Some(event) = self.page.pop_front() {
                self.after = event.seq;
                return Ok(Some(Followed::Event(event)));
            }
            if self.behind {
                self.read_page().await?;
                continue;
            }
            let Some((changed, deltas)) = &mut self.live else { return Ok(None) };
            let next_delta = async {
                loop {
                    match deltas.recv().await {
                        Err(broadcast::error::RecvError::Lagged(_)) => {}
                        next => return next,
                    }
                }
            };
            let still_live = tokio::select! {
                biased;
                Ok(delta) = next_delta => return Ok(Some(Followed::Delta(delta))),
                changed = changed.changed() => changed.is_ok(),
            };
            self.live.take_if(|_| !still_live);
            self.behind = true;
        }
    }

    async fn read_page(&mut self) -> Result<(), StoreError> {
        let (scope, id, after) = (self.scope.clone(), self.id.clone(), self.after);
        let (page, complete) =
            self.store.read(move |db| journal::events(db, &scope, &id, after, PAGE_SIZE)).await?;
        self.behind = !complete && page.len() == PAGE_SIZE as usize;
        self.live.take_if(|_| complete);
        self.page = page.into();
        Ok(())
    }
}
