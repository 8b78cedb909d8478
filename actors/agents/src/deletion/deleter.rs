//! The `Deleter`, which plans each deletion and applies the plan to the store, memory and files.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use ghostswarm_protocol::{
    ErrorCode, MemoryId, Message, Owner, Role, RunError, RunId, ports::CommandFiles,
};
use ghostswarm_runs::run::Runs;
use ghostswarm_store::{Store, erase, message_tree, messages, run_text};

use super::{
    plan::{Plan, Rules, Target},
    quotes, turns,
};
use crate::{
    agent::{OUTPUTS_FOLDER, remove_attachments},
    services::{MemoryDeleter, Services},
    swarm,
};

#[derive(Clone)]
pub struct Deleter {
    store: Store,
    runs: Runs,
    services: Services,
    files: Arc<dyn CommandFiles>,
}

impl Deleter {
    pub(crate) fn new(
        store: Store,
        runs: Runs,
        services: Services,
        files: Arc<dyn CommandFiles>,
    ) -> Self {
        Self { store, runs, services, files }
    }

    /// Forgets a memory or a document. Returns false if the owner has none with this id.
    pub async fn forget_memory(&self, owner: &Owner, id: MemoryId) -> Result<bool, RunError> {
        let owner = owner.clone();
        self.detached(async move |deleter| {
            if !deleter.services.memory.has(&owner, id).await? {
                return Ok(false);
            }
            deleter.delete(&owner, Target::Memory(id)).await.map(|()| true)
        })
        .await
    }

    /// Cancels a root run if it has not ended, and deletes it with the memories that came from it.
    pub async fn delete_run(&self, owner: Owner, run: RunId) -> Result<(), RunError> {
        self.detached(async move |deleter| {
            deleter.runs.cancel_to_delete(&run).await;
            deleter.delete(&owner, Target::Runs([run].into())).await
        })
        .await
    }

    /// Deletes the conversation that `run` is a turn of. Returns false if `run` is not part of a
    /// conversation.
    pub async fn delete_conversation(&self, owner: Owner, run: RunId) -> Result<bool, RunError> {
        self.detached(async move |deleter| {
            let owner_copy = owner.clone();
            let runs =
                deleter.store.read(move |db| turns::of_conversation(db, &owner_copy, &run)).await?;
            let Some(runs) = runs else { return Ok(false) };
            deleter.delete(&owner, Target::Runs(runs)).await.map(|()| true)
        })
        .await
    }

    /// Cancels an owner's runs, and erases all of the owner's data.
    pub async fn forget_owner(&self, owner: Owner) -> Result<(), RunError> {
        self.detached(async move |deleter| {
            let Self { store, runs, services, .. } = &deleter;
            let _blocked = runs.block_owner(&owner).await?;
            deleter.erase_command_files_of(owner.clone()).await?;
            services.sandbox.release_containers(&services.workspaces.of_owner(&owner));
            services.workspaces.destroy_all(&owner).await?;
            services.memory.forget_owner(&owner).await?;
            store.erase_owner(&owner).await?;
            services.projects.forget(&owner);
            Ok(store.clear_old_copies().await?)
        })
        .await
    }

    /// Finishes `work` even if the caller disconnects.
    async fn detached<T: 'static>(
        &self,
        work: impl AsyncFnOnce(Self) -> Result<T, RunError> + 'static,
    ) -> Result<T, RunError> {
        let deleter = self.clone();
        let work = async move {
            // On a full disk, this empty deletion also commits the writes that wait for space, so
            // that the plan sees them.
            deleter.store.delete(|_| Ok(())).await?;
            let texts = deleter.services.file_texts.clone();
            let deleted = work(deleter).await;
            texts.clear();
            deleted
        };
        self.services.memory.detached(work).await
    }

    async fn delete(&self, owner: &Owner, target: Target) -> Result<(), RunError> {
        let unfinished = self.store.unfinished_runs(owner).await?;
        let named = if let Target::Memory(id) = target { Some(id) } else { None };
        let plan = self.plan(owner, target).await?;
        // A job is exposed if it was shown a deleted memory. A chat may have it in its history.
        let exposed: BTreeSet<_> = plan.exposed_runs.iter().map(RunId::root).collect();
        let may_quote = |(run, is_job): &(RunId, bool)| {
            exposed.contains(run) || (!is_job && !plan.memories.is_empty())
        };
        let active: Vec<_> = unfinished.into_iter().filter(may_quote).map(|(run, _)| run).collect();
        if !active.is_empty() {
            actix::spawn(self.clone().redact_after_runs_end(
                owner.clone(),
                active,
                plan.rules.clone(),
            ));
        }
        self.erase_untracked_copies(owner, &plan).await?;
        self.apply(owner, plan, named).await
    }

    /// Waits for the runs that were active during a deletion to end, and then redacts whatever
    /// they quoted of the deleted text.
    async fn redact_after_runs_end(self, owner: Owner, runs: Vec<RunId>, rules: Rules) {
        let redact = async |run: RunId| {
            self.runs.until_unloaded(&run).await;
            let target = Target::QuotesInRun(run, Box::new(rules.clone()));
            let plan = self.plan(&owner, target).await?;
            let erased_rows = self.erase_untracked_copies(&owner, &plan).await?;
            // Most runs quote nothing, and applying a plan ends by waiting for all older readers.
            if plan.is_empty() && !erased_rows {
                return Ok(());
            }
            self.apply(&owner, plan, None).await
        };
        for error in
            join_all(runs.into_iter().map(redact)).await.into_iter().filter_map(Result::err)
        {
            tracing::error!("a run may still quote what was deleted while it ran: {error}");
        }
    }

    async fn plan(&self, owner: &Owner, target: Target) -> Result<Plan, RunError> {
        let owner = owner.clone();
        Ok(self.store.read(move |db| Plan::of(db, &owner, target)).await?)
    }

    /// Erases the copies that a plan cannot list, which are in files, caches and notes. Returns
    /// whether that changed the database, whose log then still holds the old text.
    async fn erase_untracked_copies(&self, owner: &Owner, plan: &Plan) -> Result<bool, RunError> {
        let Self { store, services, .. } = self;
        self.erase_files(owner, plan).await?;
        let owner_copy = owner.clone();
        let unlinked = store.delete(move |db| erase::unlinked_caches(db, &owner_copy)).await?;
        let cache_rows = Arc::new(AtomicUsize::new(unlinked));
        let counter = cache_rows.clone();
        store
            .delete_each(plan.exposed_runs.iter().cloned().collect(), move |db, run| {
                counter.fetch_add(erase::caches_of_run(db, run)?, Ordering::Relaxed);
                Ok(())
            })
            .await?;
        // Nothing records which run wrote a note, so only an exact quote counts there.
        let (exact, changed) = (plan.rules.in_answers.exact(), Cell::new(false));
        let redact =
            |note: &str| exact.redact(note, &HashSet::new()).inspect(|_| changed.set(true));
        services.memory.redact_notes(owner, redact).await?;
        Ok(changed.get() || cache_rows.load(Ordering::Relaxed) > 0)
    }

    /// Makes the changes that `plan` lists, and then clears the old text from the database's log
    /// and its copies. The memory that the request `named` is removed last.
    async fn apply(
        &self,
        owner: &Owner,
        plan: Plan,
        named: Option<MemoryId>,
    ) -> Result<(), RunError> {
        let Self { store, services, .. } = self;
        store
            .delete_each(plan.redacted_cells, |db, (cell, text)| run_text::replace(db, cell, text))
            .await?;
        services.memory.rewrite(owner, plan.redacted_memories).await?;
        if named.is_some() {
            let owner = owner.clone();
            let keep = move |db: &_, (forgotten, replacement): &(Message, Message)| {
                messages::keep_replacement(db, &owner, forgotten, replacement)
            };
            store.delete_each(plan.replacements, keep).await?;
        }

        let message_times = Arc::new(plan.message_times);
        let memories = plan.memories.difference(&plan.derived).filter(|id| Some(**id) != named);
        services.memory.remove(owner, memories.copied().collect(), message_times.clone()).await?;
        let messages = plan.redacted_messages.into_iter().chain(plan.erased_messages).collect();
        store
            .delete_each(messages, |db, (hash, message)| message_tree::replace(db, *hash, message))
            .await?;
        for run in plan.deleted_runs {
            remove_attachments(services, vec![(owner.clone(), run.clone())]).await?;
            self.destroy_workspaces(owner, &run).await?;
            store.erase_run(owner, &run).await?;
        }
        if let Some(id) = named {
            services.memory.remove_document(owner, id).await?;
            services.memory.remove(owner, vec![id], message_times).await?;
        }
        Ok(store.clear_old_copies().await?)
    }

    async fn destroy_workspaces(&self, owner: &Owner, root: &RunId) -> Result<(), RunError> {
        let root = root.clone();
        let runs = self.store.read_committed(move |db| erase::tree(db, &root)).await?;
        let holders = runs.iter().flat_map(swarm::workspace_ids).map(|run| (owner.clone(), run));
        Ok(self.services.workspaces.destroy_of_runs(&holders.collect::<Vec<_>>()).await?)
    }

    /// Erases the deleted text from the terminal's history, and from the tool
    /// outputs that long turns saved to files.
    async fn erase_files(&self, owner: &Owner, plan: &Plan) -> Result<(), RunError> {
        let workspace = self.services.workspaces.of_owner(owner);
        for file in
            workspace.list().await?.iter().filter(|file| file.path.starts_with(OUTPUTS_FOLDER))
        {
            let Ok(content) = workspace.read(&file.path).await else { continue };
            if plan.rules.in_records.are_in(&String::from_utf8_lossy(&content)) {
                workspace.delete(&file.path).await?;
            }
        }
        let files = self.files.clone();
        let (questions, quotes) = (plan.erased_questions.clone(), plan.rules.in_questions.clone());
        let erased = self.store.read_committed(move |_| {
            Ok(files.erase_typed_lines(&|line| questions.contains(line) || quotes.are_in(line)))
        });
        erased.await?.map_err(file_error)
    }

    /// Erases an owner's terminal history. Call this before deleting the
    /// owner's messages, which are needed to tell what belongs to the owner.
    async fn erase_command_files_of(&self, owner: Owner) -> Result<(), RunError> {
        let files = self.files.clone();
        let erased = self.store.read(move |db| {
            // The history names no owner, and lines that got no answer are in no conversation. So
            // the whole history is erased if the owner typed any line that others are unlikely to
            // have typed.
            let has_typed = Cell::new(false);
            let find = |line: &str| {
                let copies = message_tree::copies(db, &owner, &Message::new(Role::User, line));
                let is_theirs = !copies.is_ok_and(|copies| copies.is_empty());
                has_typed.set(has_typed.get() || (is_theirs && quotes::is_distinctive(line)));
                is_theirs
            };
            Ok(files
                .erase_typed_lines(&find)
                .and_then(|()| files.erase_typed_lines(&|_| has_typed.get())))
        });
        erased.await?.map_err(file_error)
    }
}

impl MemoryDeleter for Deleter {
    fn forget<'a>(
        &'a self,
        owner: &'a Owner,
        id: MemoryId,
    ) -> LocalBoxFuture<'a, Result<bool, RunError>> {
        self.forget_memory(owner, id).boxed_local()
    }
}

fn file_error(error: std::io::Error) -> RunError {
    let message = format!("a file in the data folder could not be erased: {error}");
    RunError::new(ErrorCode::StorageFailed, message)
}
