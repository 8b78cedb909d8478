//! Caches the task trees of the projects in use, so that the end of one task does not reload all
//! tasks from the database.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::{Owner, Project, RunError, TaskStatus, lock};
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, projects, projects::Head};
use hashlink::LinkedHashMap;
use tokio::sync::OwnedMutexGuard;

use crate::plan::{Changes, Tree};

/// The number of trees that stay cached. A tree that is in use is never evicted, so the cache may
/// exceed this.
const CACHED_TREES: usize = 32;

#[derive(Default)]
struct Cached {
    /// The stored revision that the tree matches, or `None` while the tree may differ from the
    /// database.
    revision: Option<u64>,
    /// Whether tasks may still be marked as running for a run that has ended. It is true after a
    /// load, and if a run was advancing the project when it was last opened.
    may_have_orphans: bool,
    tree: Tree,
}

type Slot = Arc<tokio::sync::Mutex<Cached>>;

#[derive(Default)]
pub(super) struct TreeCache(Mutex<LinkedHashMap<(Owner, String), Slot>>);

/// A locked project and its tree. Nobody else can change them until this value is dropped.
pub struct OpenProject {
    /// The project, without its task counts.
    pub project: Project,
    pub(super) revision: u64,
    cached: OwnedMutexGuard<Cached>,
    store: Store,
}

impl TreeCache {
    pub async fn open(
        &self,
        store: &Store,
        owner: &Owner,
        id: &str,
    ) -> Result<OpenProject, RunError> {
        let mut cached = self.slot(owner, id).lock_owned().await;
        let (owned_by, project_id, known) = (owner.clone(), id.to_owned(), cached.revision);
        let read = move |db: &Tx| {
            let Some(head) = projects::head(db, &owned_by, Some(&project_id))? else {
                return Ok(None);
            };
            let tasks = (Some(head.revision) != known).then(|| projects::tasks(db, &project_id));
            Ok(Some((head, tasks.transpose()?)))
        };
        // With a cached revision, the read need not wait for pending writes: the previous holder
        // either waited for its commit or cleared the revision.
        let found = if known.is_some() {
            store.read_committed(read).await?
        } else {
            store.read(read).await?
        };
        let (Head { project, revision, retired_number }, tasks) =
            found.ok_or_else(|| RunError::not_found("project", id))?;
        if let Some(tasks) = tasks {
            *cached = Cached {
                revision: Some(revision),
                may_have_orphans: true,
                tree: Tree::restore(tasks, retired_number)?,
            };
        }
        let is_advancing = project.run_id.is_some();
        let mut open = OpenProject { project, revision, cached, store: store.clone() };
        if open.cached.may_have_orphans && !is_advancing {
            open.change(release_orphans).await?;
        }
        open.cached.may_have_orphans = is_advancing;
        Ok(open)
    }

    /// Evicts the tree of project `id`, or all of the owner's trees if `id` is `None`.
    pub fn evict(&self, owner: &Owner, id: Option<&str>) {
        lock(&self.0)
            .retain(|(owned_by, kept), _| owned_by != owner || id.is_some_and(|id| id != kept));
    }

    fn slot(&self, owner: &Owner, id: &str) -> Slot {
        let (mut slots, key) = (lock(&self.0), (owner.clone(), id.to_owned()));
        let slot = slots.remove(&key).unwrap_or_default();
        let mut excess = (slots.len() + 1).saturating_sub(CACHED_TREES);
        slots.retain_with_order(|_, old| {
            let is_evicted = excess > 0 && Arc::strong_count(old) == 1;
            excess -= usize::from(is_evicted);
            !is_evicted
        });
        slots.insert(key, slot.clone());
        slot
    }
}

impl OpenProject {
    pub fn tree(&self) -> &Tree {
        &self.cached.tree
    }

    /// Applies `edit` to the tree, and returns once its changes are on disk.
    pub async fn change<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        self.invalidate();
        let edited = edit(&mut self.cached.tree);
        let changes = self.cached.tree.take_changes();
        if !(changes.tasks.is_empty() && changes.removed.is_empty()) {
            let (id, revision) = (self.project.id.clone(), self.revision);
            let write = move |db: &Tx| {
                projects::advance_revision(db, &id, revision, None)?;
                save(db, &id, &changes)
            };
            self.store.write(write).await?;
            self.revision += 1;
        }
        self.cached.revision = Some(self.revision);
        edited
    }

    /// Makes the next `open` reload the tree. Call this before a write, because the caller may be
    /// cancelled before the write commits.
    pub(super) fn invalidate(&mut self) {
        self.cached.revision = None;
    }
}

pub(super) fn save(db: &Tx, id: &str, changes: &Changes) -> store::Result<()> {
    changes.removed.iter().try_for_each(|number| projects::remove_task(db, id, *number))?;
    changes.tasks.iter().try_for_each(|task| projects::save_task(db, id, task))?;
    changes.events.iter().try_for_each(|events| {
        projects::record(db, id, &events.kind, events.task.as_deref(), &events.message)
    })
}

/// Makes the tasks pending again that were running when a project's run was cancelled or failed.
fn release_orphans(tree: &mut Tree) -> Result<(), RunError> {
    let running = tree.tasks().iter().filter(|task| task.status == TaskStatus::Running);
    let running: Vec<_> = running.map(|task| task.id.clone()).collect();
    running.iter().try_for_each(|id| tree.release(id))
}
