//! `Memory`, the handle through which other crates use memory. A call that names an owner reaches
//! only that owner's memories.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Actor, Addr, Supervisor};
use chrono::{DateTime, Utc};
use ghostswarm_protocol::{
    Contradiction, ErrorCode, Fact, MemoryId, MemoryMessage, Note, Owner, RunError, Skill,
    SkillContent, SkillStatus, Statement, Tier, lock, ports::DocumentReader,
};
use ghostswarm_runs::{
    llm::Models,
    run::{Run, Runs},
};
use ghostswarm_store as store;
use ghostswarm_store::{
    Store, StoreError, Tx, memory as tables,
    memory::{OwnerIdRange, backlog, backlog::IndexTask, facts, threads},
};
use serde::Serialize;
use tokio::{sync::watch, time::timeout};
use utoipa::ToSchema;

use crate::{
    Embedding, MemorySettings,
    bus::{MemoryBus, Recall, Recalled, Tiers},
    context::{ChargeTo, MemoryContext},
    episodes,
    episodes::{Episodes, RecordEpisodes},
    graph::Graph,
    indexer::MemoryIndexer,
    profile,
    profile::{Profile, StateFact},
    skills,
    skills::{Accept, Learn, Skills},
    tier::{ask, run_blocking, tier_failed},
    validation::check_statement,
    vectors::{CountCached, Vectors},
    working,
    working::{SetNote, Working},
};

/// `until_embedded` does not wait for a retry that is further away than this.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(3);

/// A cloneable handle to the memory actors.
#[derive(Clone)]
pub struct Memory {
    pub(super) context: Arc<MemoryContext>,
    pub(super) tiers: Tiers,
    pub(super) bus: Addr<MemoryBus>,
    pub(super) reader: Arc<dyn DocumentReader>,
    /// True while the embedder keeps failing. The channel is closed in a process that runs no
    /// indexer.
    stalled: watch::Receiver<bool>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MemoryStatus {
    pub enabled: bool,
    /// The embedder in use: `builtin`, `pool` or `none`.
    pub embedder: &'static str,
    /// Why the embedder last failed. Until it works again, recall uses keywords.
    pub embedder_error: Option<String>,
    pub awaiting_embedding: u64,
    pub awaiting_extraction: u64,
    pub vectors_cached: usize,
    /// How many of the cached vectors are in an HNSW graph. The others are scanned.
    pub vectors_in_graph: usize,
}

impl Memory {
    /// Starts the memory actors. Only a server gets a `MemoryIndexer`, which starts to process the
    /// backlog when [`MemoryIndexer::spawn`] is called.
    pub async fn start(
        store: Store,
        models: Models,
        runs: Runs,
        reader: Arc<dyn DocumentReader>,
        settings: MemorySettings,
        is_server: bool,
    ) -> Result<(Self, Option<MemoryIndexer>), StoreError> {
        let context = Arc::new(MemoryContext {
            store: store.clone(),
            models,
            settings: Mutex::new(settings.into()),
            runs,
            embedder_error: Mutex::default(),
            work_added: watch::Sender::new(()),
            settings_changed: watch::Sender::new(()),
            task_locks: Default::default(),
        });
        let (for_vectors, for_graph) = (Vectors::new(context.clone()), Graph::new(store.clone()));
        let tiers = Tiers {
            working: Working(store.clone()).start(),
            episodes: Episodes(store.clone()).start(),
            vectors: Supervisor::start(|_| for_vectors),
            graph: Supervisor::start(|_| for_graph),
            profile: Profile(store.clone()).start(),
            skills: Skills(store.clone()).start(),
        };
        let (publisher, stalled) = watch::channel(false);
        let indexer =
            is_server.then(|| MemoryIndexer { context: context.clone(), stalled: publisher });
        let memory = Self {
            bus: MemoryBus { context: context.clone(), tiers: tiers.clone() }.start(),
            context,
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
                    .finish_deletions(hidden)
                    .await
                    .inspect_err(|error| tracing::warn!("cannot tidy memory: {error}"))
            });
        }
        Ok((memory, indexer))
    }

    pub fn configure(&self, settings: MemorySettings) {
        *lock(&self.context.settings) = settings.into();
        *lock(&self.context.embedder_error) = None;
        let context = self.context.clone();
        self.context
            .store
            .queue_then(backlog::retry, move |_| context.settings_changed.send_replace(()));
    }

    pub fn settings(&self) -> Arc<MemorySettings> {
        self.context.settings()
    }

    pub async fn status(&self) -> Result<MemoryStatus, RunError> {
        let counts = |db: &Tx| {
            Ok((backlog::count(db, IndexTask::Embed)?, backlog::count(db, IndexTask::Extract)?))
        };
        let ((awaiting_embedding, awaiting_extraction), settings) =
            (self.context.store.read_committed(counts).await?, self.settings());
        let embedder = match settings.embedding {
            Embedding::InProcess(_) => "builtin",
            Embedding::Pool => "pool",
            Embedding::Off => "none",
        };
        let embedder_error = lock(&self.context.embedder_error).clone();
        let vectors = ask(&self.tiers.vectors, CountCached).await?;
        Ok(MemoryStatus {
            enabled: settings.enabled,
            embedder,
            embedder_error,
            awaiting_embedding,
            awaiting_extraction,
            vectors_cached: vectors.cached,
            vectors_in_graph: vectors.in_graph,
        })
    }

    /// Searches an owner's memory. If a node embeds the query, the call is charged to `run`, or
    /// without one to a new run of the owner.
    pub async fn search(
        &self,
        owner: &Owner,
        run: Option<&Run>,
        text: String,
        limit: usize,
        without: Vec<Tier>,
    ) -> Result<Recalled, RunError> {
        self.check_enabled()?;
        let charge_to = run.cloned().map_or_else(|| ChargeTo::Owner(owner.clone()), ChargeTo::Run);
        ask(
            &self.bus,
            Recall {
                owner: owner.clone(),
                charge_to,
                text,
                limit,
                without,
                conversation: None,
                already_in_prompt: HashSet::new(),
            },
        )
        .await
    }

    /// Stores a conversation's messages. Returns each one's id, and whether it was new.
    pub async fn record(
        &self,
        owner: &Owner,
        conversation: Option<String>,
        messages: Vec<MemoryMessage>,
        extract: bool,
    ) -> Result<Vec<(MemoryId, bool)>, RunError> {
        let episodes =
            run_blocking(|| episodes::imported(conversation, messages, Utc::now())).await??;
        let record = RecordEpisodes {
            id_range: self.id_range_to_write(owner).await?,
            episodes,
            extract_at: extract.then(Utc::now),
        };
        let memory = self.clone();
        self.detached(async move {
            ask(&memory.tiers.episodes, record).await.inspect(|_| memory.context.wake_indexer())
        })
        .await
    }

    /// Waits until everything that the owner has stored so far is embedded. Returns a warning
    /// instead if the embedder is failing.
    pub async fn until_embedded(&self, owner: &Owner) -> Result<Option<String>, RunError> {
        let Some(id_range) = self.id_range(owner).await? else {
            return Ok(None);
        };
        let (last, mut stalled) = (
            self.context.store.read_committed(move |db| id_range.newest(db)).await?,
            self.stalled.clone(),
        );
        loop {
            let (gave_up, settings) = (*stalled.borrow_and_update(), self.settings());
            let waiting = self
                .context
                .store
                .read_committed(move |db| {
                    backlog::unembedded(db, id_range, last, Utc::now() + MAX_RETRY_WAIT)
                })
                .await?;
            let Some(soon) = waiting
                .filter(|_| settings.enabled && !matches!(settings.embedding, Embedding::Off))
            else {
                return Ok(None);
            };
            if gave_up
                || !soon
                || timeout(MAX_RETRY_WAIT, stalled.changed())
                    .await
                    .is_ok_and(|changed| changed.is_err())
            {
                let why = lock(&self.context.embedder_error)
                    .clone()
                    .unwrap_or("a failed run of kind `memory` has the cause".into());
                return Ok(Some(format!(
                    "all is stored and can be found by keywords, but some awaits embedding: {why}"
                )));
            }
        }
    }

    /// Stores a statement, and returns the fact that it created or changed. Returns `None` if it
    /// ends a fact that did not hold.
    pub async fn state(
        &self,
        owner: &Owner,
        statement: Statement,
    ) -> Result<Option<Fact>, RunError> {
        check_statement(&statement)?;
        ask(&self.tiers.profile, StateFact(self.id_range_to_write(owner).await?, statement))
            .await
            .inspect(|_| self.context.wake_indexer())
    }

    /// Lists an owner's facts, oldest first. With `history`, facts that do not hold now are
    /// included.
    pub async fn facts(
        &self,
        owner: &Owner,
        history: bool,
        after: Option<MemoryId>,
        limit: u32,
    ) -> Result<Vec<Fact>, RunError> {
        let holding_at = (!history).then(Utc::now);
        let records = self
            .read_for_owner(owner, move |db, id_range| {
                facts::list(
                    db,
                    id_range,
                    holding_at,
                    after.unwrap_or(id_range.lower_bound()),
                    limit,
                )
            })
            .await?;
        Ok(records.into_iter().map(|record| record.fact).collect())
    }

    /// Returns the importance, from 1 to 10, that an extracted fact now needs in order to be kept.
    pub async fn threshold(&self, owner: &Owner) -> Result<f64, RunError> {
        let threshold = self
            .read_for_owner(owner, |db, id_range| profile::threshold(db, id_range).map(Some))
            .await?;
        Ok(threshold.unwrap_or(profile::threshold_after(0, 0)))
    }

    pub async fn contradictions(
        &self,
        owner: &Owner,
        after: Option<MemoryId>,
        limit: u32,
    ) -> Result<Vec<Contradiction>, RunError> {
        self.read_for_owner(owner, move |db, id_range| {
            facts::contradictions(db, id_range, after.unwrap_or(id_range.lower_bound()), limit)
        })
        .await
    }

    pub async fn learn(
        &self,
        owner: &Owner,
        skill_content: SkillContent,
    ) -> Result<Skill, RunError> {
        skills::check(&skill_content)?;
        let id_range = self.id_range_to_write(owner).await?;
        let skill = Skill::new(
            id_range.lower_bound(),
            skill_content,
            self.status_of_new_skills(),
            Utc::now(),
        );
        ask(&self.tiers.skills, Learn(id_range, skill))
            .await
            .inspect(|_| self.context.wake_indexer())
    }

    pub async fn accept(&self, owner: &Owner, id: MemoryId) -> Result<Option<Skill>, RunError> {
        let Some(id_range) = self.id_range(owner).await? else {
            return Ok(None);
        };
        ask(&self.tiers.skills, Accept(id_range, id)).await
    }

    pub async fn skills(
        &self,
        owner: &Owner,
        after: Option<MemoryId>,
        limit: u32,
    ) -> Result<Vec<Skill>, RunError> {
        self.read_for_owner(owner, move |db, id_range| {
            tables::skills::list(db, id_range, after.unwrap_or(id_range.lower_bound()), limit)
        })
        .await
    }

    pub async fn active_skill(
        &self,
        owner: &Owner,
        name: String,
    ) -> Result<Option<Skill>, RunError> {
        self.read_for_owner(owner, move |db, id_range| {
            tables::skills::named(db, id_range, &name, SkillStatus::Active)
        })
        .await
    }

    pub async fn note_use(
        &self,
        owner: &Owner,
        skill: MemoryId,
        success: bool,
    ) -> Result<(), RunError> {
        let id_range = self.id_range_to_write(owner).await?;
        Ok(self
            .context
            .store
            .write(move |db| tables::skills::note_use(db, id_range, skill, success))
            .await?)
    }

    pub async fn notes(&self, owner: &Owner) -> Result<Vec<Note>, RunError> {
        self.read_for_owner(owner, |db, id_range| tables::working::notes(db, id_range, Utc::now()))
            .await
    }

    pub async fn set_note(
        &self,
        owner: &Owner,
        key: String,
        value: String,
        expires: DateTime<Utc>,
    ) -> Result<(), RunError> {
        let note = Note { key, value, expires };
        working::check(&note)?;
        ask(&self.tiers.working, SetNote(self.id_range_to_write(owner).await?, note)).await
    }

    pub async fn remove_note(&self, owner: &Owner, key: String) -> Result<bool, RunError> {
        let id_range = self.id_range_to_write(owner).await?;
        Ok(self
            .context
            .store
            .write(move |db| tables::working::remove_note(db, id_range, &key))
            .await?)
    }

    pub fn check_enabled(&self) -> Result<(), RunError> {
        self.settings().enabled.then_some(()).ok_or_else(|| {
            RunError::new(ErrorCode::MemoryOff, "memory is switched off (`memory.enabled`)")
        })
    }

    pub(super) async fn id_range(&self, owner: &Owner) -> Result<Option<OwnerIdRange>, RunError> {
        self.read_for_owner(owner, |_, id_range| Ok(Some(id_range))).await
    }

    pub(super) async fn id_range_to_write(&self, owner: &Owner) -> Result<OwnerIdRange, RunError> {
        self.check_enabled()?;
        if let Some(id_range) = self.id_range(owner).await? {
            return Ok(id_range);
        }
        let owner = owner.clone();
        Ok(self.context.store.write(move |db| OwnerIdRange::find_or_make(db, &owner)).await?)
    }

    /// Runs a read on the owner's id range. Returns `T::default()` if the owner has no memory yet.
    pub(super) async fn read_for_owner<T: Default + Send + 'static>(
        &self,
        owner: &Owner,
        read: impl FnOnce(&Tx, OwnerIdRange) -> store::Result<T> + Send + 'static,
    ) -> Result<T, RunError> {
        let owner = owner.clone();
        Ok(self
            .context
            .store
            .read_committed(move |db| {
                OwnerIdRange::find(db, &owner)?
                    .map_or_else(|| Ok(T::default()), |id_range| read(db, id_range))
            })
            .await?)
    }

    /// Runs `work` to its end, even if the caller is dropped.
    pub async fn detached<T: 'static>(
        &self,
        work: impl Future<Output = Result<T, RunError>> + 'static,
    ) -> Result<T, RunError> {
        actix::spawn(work).await.map_err(|_| tier_failed())?
    }
}
