//! The way in to memory. Every call names an owner, and reaches nobody else's.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Actor, Addr, Supervisor};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Contradiction, ErrorCode, Fact, Knowhow, MemoryId, Note, Owner, RunError, Said, Skill,
    SkillStatus, Statement, Tier, lock, ports::DocumentReader,
};
use ghostswarm_runs::{
    llm::Models,
    run::{Run, Runs},
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, StoreError, Tx, memory as tables,
    memory::{Space, backlog, backlog::IndexTask, facts, threads},
};
use serde::Serialize;
use tokio::{sync::watch, time::timeout};
use utoipa::ToSchema;

use crate::{
    Embedding, MemorySettings,
    bus::{MemoryBus, Recall, Recalled, Tiers},
    episodes,
    episodes::{Episodes, Record},
    graph::Graph,
    journal::MemoryIndexer,
    means::{MemoryContext, Payer},
    profile,
    profile::{Profile, State},
    skills,
    skills::{Accept, Learn, Skills},
    tier::{aside, ask, died},
    vectors::{Count, Vectors},
    working,
    working::{Jot, Working},
};

/// Who waits for embedding does not wait for a retry that is further off.
const RETRY_AWAITED: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Memory {
    pub(super) means: Arc<MemoryContext>,
    pub(super) tiers: Tiers,
    pub(super) bus: Addr<MemoryBus>,
    pub(super) reader: Arc<dyn DocumentReader>,
    /// Closed where no journal runs.
    stalled: watch::Receiver<bool>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MemoryStatus {
    pub enabled: bool,
    /// `builtin`, `pool` or `none`.
    pub embedder: &'static str,
    /// Why the embedder last failed. Until it works again, recall goes by keywords.
    pub embedder_error: Option<String>,
    pub awaiting_embedding: u64,
    pub awaiting_extraction: u64,
    pub vectors_cached: usize,
    /// Those of them that are in an HNSW graph. The others are scanned.
    pub vectors_in_graph: usize,
}

impl Memory {
    /// Only a server works off the journal. It does so once it is given [`Self::attach`].
    pub async fn start(
        store: Store,
        models: Models,
        reader: Arc<dyn DocumentReader>,
        settings: MemorySettings,
        is_server: bool,
    ) -> Result<(Self, Option<MemoryIndexer>), StoreError> {
        let means = Arc::new(MemoryContext {
            store: store.clone(),
            models,
            settings: Mutex::new(settings.into()),
            runs: Default::default(),
            embedder_error: Mutex::default(),
            nudged: watch::Sender::new(()),
            configured: watch::Sender::new(()),
            turns: Default::default(),
        });
        let (for_vectors, for_graph) = (Vectors::new(means.clone()), Graph::new(store.clone()));
        let tiers = Tiers {
            working: Working(store.clone()).start(),
            episodes: Episodes(store.clone()).start(),
            vectors: Supervisor::start(|_| for_vectors),
            graph: Supervisor::start(|_| for_graph),
            profile: Profile(store.clone()).start(),
            skills: Skills(store.clone()).start(),
        };
        let (publisher, stalled) = watch::channel(false);
        let journal = is_server.then(|| MemoryIndexer { means: means.clone(), stalled: publisher });
        let memory = Self {
            bus: MemoryBus { means: means.clone(), tiers: tiers.clone() }.start(),
            means,
            tiers,
            reader,
            stalled,
        };
        if is_server {
            let (hidden, memory) = (
                store.write(|db| backlog::retry(db).and_then(|()| threads::hidden(db))).await?,
                memory.clone(),
            );
            store.queue(|db| working::sweep(db, Utc::now()));
            actix::spawn(async move {
                memory
                    .tidy(hidden)
                    .await
                    .inspect_err(|error| tracing::warn!("cannot tidy memory: {error}"))
            });
        }
        Ok((memory, journal))
    }

    /// Gives memory the runs in which its model calls are paid for.
    pub fn attach(&self, runs: Runs, journal: Option<MemoryIndexer>) {
        let _ = self.means.runs.set(runs);
        journal.map(Actor::start);
    }

    pub fn configure(&self, settings: MemorySettings) {
        *lock(&self.means.settings) = settings.into();
        *lock(&self.means.embedder_error) = None;
        let means = self.means.clone();
        self.means.store.queue_then(backlog::retry, move |_| means.configured.send_replace(()));
    }

    pub fn settings(&self) -> Arc<MemorySettings> {
        self.means.settings()
    }

    pub async fn status(&self) -> Result<MemoryStatus, RunError> {
        let counts = |db: &Tx| {
            Ok((backlog::count(db, IndexTask::Embed)?, backlog::count(db, IndexTask::Extract)?))
        };
        let ((awaiting_embedding, awaiting_extraction), settings) =
            (self.means.store.peek(counts).await?, self.settings());
        let embedder = match settings.embedding {
            Embedding::InProcess(_) => "builtin",
            Embedding::Pool => "pool",
            Embedding::Off => "none",
        };
        let embedder_error = lock(&self.means.embedder_error).clone();
        let (vectors_cached, vectors_in_graph) = ask(&self.tiers.vectors, Count).await?;
        Ok(MemoryStatus {
            enabled: settings.enabled,
            embedder,
            embedder_error,
            awaiting_embedding,
            awaiting_extraction,
            vectors_cached,
            vectors_in_graph,
        })
    }

    /// If a node embeds the query, `run` pays, or else a run of the owner's own.
    pub async fn search(
        &self,
        owner: &Owner,
        run: Option<&Run>,
        text: String,
        limit: usize,
        without: Vec<Tier>,
    ) -> Result<Recalled, RunError> {
        self.check_enabled()?;
        let payer = run.cloned().map_or_else(|| Payer::Owner(owner.clone()), Payer::Run);
        ask(
            &self.bus,
            Recall {
                owner: owner.clone(),
                payer,
                text,
                limit,
                without,
                conversation: None,
                present: HashSet::new(),
            },
        )
        .await
    }

    /// Stores a conversation's messages. Gives each one's id, and whether it was new.
    pub async fn record(
        &self,
        owner: &Owner,
        conversation: Option<String>,
        messages: Vec<Said>,
        extract: bool,
    ) -> Result<Vec<(MemoryId, bool)>, RunError> {
        let episodes = aside(|| episodes::imported(conversation, messages, Utc::now())).await??;
        let record = Record {
            space: self.space_to_write(owner).await?,
            episodes,
            extract_at: extract.then(Utc::now),
        };
        let memory = self.clone();
        self.detached(async move {
            ask(&memory.tiers.episodes, record).await.inspect(|_| memory.means.nudge())
        })
        .await
    }

    /// Returns once all that the owner has stored so far is embedded, or with why some is not.
    pub async fn until_embedded(&self, owner: &Owner) -> Result<Option<String>, RunError> {
        let Some(space) = self.space(owner).await? else { return Ok(None) };
        let (last, mut stalled) =
            (self.means.store.peek(move |db| space.newest(db)).await?, self.stalled.clone());
        loop {
            let (gave_up, settings) = (*stalled.borrow_and_update(), self.settings());
            let waiting = self
                .means
                .store
                .peek(move |db| backlog::unembedded(db, space, last, Utc::now() + RETRY_AWAITED))
                .await?;
            let Some(soon) = waiting
                .filter(|_| settings.enabled && !matches!(settings.embedding, Embedding::Off))
            else {
                return Ok(None);
            };
            if gave_up
                || !soon
                || timeout(RETRY_AWAITED, stalled.changed())
                    .await
                    .is_ok_and(|changed| changed.is_err())
            {
                let why = lock(&self.means.embedder_error)
                    .clone()
                    .unwrap_or("a failed run of kind `memory` has the cause".into());
                return Ok(Some(format!(
                    "all is stored and can be found by keywords, but some awaits embedding: {why}"
                )));
            }
        }
    }

    /// Gives the fact that the statement made or changed. `None` if it ends one that did not hold.
    pub async fn state(
        &self,
        owner: &Owner,
        statement: Statement,
    ) -> Result<Option<Fact>, RunError> {
        profile::check(&statement)?;
        ask(&self.tiers.profile, State(self.space_to_write(owner).await?, statement))
            .await
            .inspect(|_| self.means.nudge())
    }

    /// Oldest first.
    pub async fn facts(
        &self,
        owner: &Owner,
        history: bool,
        after: Option<MemoryId>,
        most: u32,
    ) -> Result<Vec<Fact>, RunError> {
        let standing_at = (!history).then(Utc::now);
        let records = self
            .reading(owner, move |db, space| {
                facts::list(db, space, standing_at, after.unwrap_or(space.first()), most)
            })
            .await?;
        Ok(records.into_iter().map(|record| record.fact).collect())
    }

    /// The least importance, from 1 to 10, at which an extracted fact is now kept.
    pub async fn threshold(&self, owner: &Owner) -> Result<f64, RunError> {
        let threshold =
            self.reading(owner, |db, space| profile::threshold(db, space).map(Some)).await?;
        Ok(threshold.unwrap_or(profile::threshold_after(0, 0)))
    }

    pub async fn contradictions(
        &self,
        owner: &Owner,
        after: Option<MemoryId>,
        most: u32,
    ) -> Result<Vec<Contradiction>, RunError> {
        self.reading(owner, move |db, space| {
            facts::contradictions(db, space, after.unwrap_or(space.first()), most)
        })
        .await
    }

    pub async fn learn(&self, owner: &Owner, knowhow: Knowhow) -> Result<Skill, RunError> {
        skills::check(&knowhow)?;
        let space = self.space_to_write(owner).await?;
        let skill = Skill::new(space.first(), knowhow, self.status_of_new_skills(), Utc::now());
        ask(&self.tiers.skills, Learn(space, skill)).await.inspect(|_| self.means.nudge())
    }

    pub async fn accept(&self, owner: &Owner, id: MemoryId) -> Result<Option<Skill>, RunError> {
        let Some(space) = self.space(owner).await? else { return Ok(None) };
        ask(&self.tiers.skills, Accept(space, id)).await
    }

    pub async fn skills(
        &self,
        owner: &Owner,
        after: Option<MemoryId>,
        most: u32,
    ) -> Result<Vec<Skill>, RunError> {
        self.reading(owner, move |db, space| {
            tables::skills::list(db, space, after.unwrap_or(space.first()), most)
        })
        .await
    }

    pub async fn active_skill(
        &self,
        owner: &Owner,
        name: String,
    ) -> Result<Option<Skill>, RunError> {
        self.reading(owner, move |db, space| {
            tables::skills::named(db, space, &name, SkillStatus::Active)
        })
        .await
    }

    pub async fn note_use(
        &self,
        owner: &Owner,
        skill: MemoryId,
        success: bool,
    ) -> Result<(), RunError> {
        let space = self.space_to_write(owner).await?;
        Ok(self
            .means
            .store
            .write(move |db| tables::skills::note_use(db, space, skill, success))
            .await?)
    }

    pub async fn notes(&self, owner: &Owner) -> Result<Vec<Note>, RunError> {
        self.reading(owner, |db, space| tables::working::notes(db, space, Utc::now())).await
    }

    pub async fn jot(
        &self,
        owner: &Owner,
        key: String,
        value: String,
        expires: DateTime<Utc>,
    ) -> Result<(), RunError> {
        let note = Note { key, value, expires };
        working::check(&note)?;
        ask(&self.tiers.working, Jot(self.space_to_write(owner).await?, note)).await
    }

    pub async fn remove_note(&self, owner: &Owner, key: String) -> Result<bool, RunError> {
        let space = self.space_to_write(owner).await?;
        Ok(self.means.store.write(move |db| tables::working::remove_note(db, space, &key)).await?)
    }

    pub fn check_enabled(&self) -> Result<(), RunError> {
        self.settings().enabled.then_some(()).ok_or_else(|| {
            RunError::new(ErrorCode::MemoryOff, "memory is switched off (`memory.enabled`)")
        })
    }

    pub(super) async fn space(&self, owner: &Owner) -> Result<Option<Space>, RunError> {
        self.reading(owner, |_, space| Ok(Some(space))).await
    }

    pub(super) async fn space_to_write(&self, owner: &Owner) -> Result<Space, RunError> {
        self.check_enabled()?;
        if let Some(space) = self.space(owner).await? {
            return Ok(space);
        }
        let owner = owner.clone();
        Ok(self.means.store.write(move |db| Space::find_or_make(db, &owner)).await?)
    }

    /// An owner who has no memory yet gets the default.
    pub(super) async fn reading<T: Default + Send + 'static>(
        &self,
        owner: &Owner,
        read: impl FnOnce(&Tx, Space) -> store::Result<T> + Send + 'static,
    ) -> Result<T, RunError> {
        let owner = owner.clone();
        Ok(self
            .means
            .store
            .peek(move |db| {
                Space::find(db, &owner)?.map_or_else(|| Ok(T::default()), |space| read(db, space))
            })
            .await?)
    }

    /// Finishes `work` even if its caller has gone.
    pub async fn detached<T: 'static>(
        &self,
        work: impl Future<Output = Result<T, RunError>> + 'static,
    ) -> Result<T, RunError> {
        actix::spawn(work).await.map_err(|_| died())?
    }
}
