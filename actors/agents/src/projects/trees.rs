//! The trees of the projects in use, kept in memory so that a task's end need not read them all.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::{Owner, Project, RunError, TaskStatus, lock};
use ghostswarm_store as store;
use ghostswarm_store::{Store, Tx, projects, projects::Head};
use hashlink::LinkedHashMap;
use tokio::sync::OwnedMutexGuard;

use crate::plan::{Changes, Tree};

/// Those that are open stay beyond this.
const KEPT: usize = 32;

#[derive(Default)]
struct Cached {
    /// `None` while the tree may differ from what is stored.
    revision: Option<u64>,
    /// An advance was under way when it was last opened.
    may_have_orphans: bool,
    tree: Tree,
}

type Slot = Arc<tokio::sync::Mutex<Cached>>;

#[derive(Default)]
pub(super) struct Trees(Mutex<LinkedHashMap<(Owner, String), Slot>>);

/// A project and its tree, which nobody else changes until this is dropped.
pub struct Open {
    /// Its counts are not filled in.
    pub project: Project,
    pub(super) revision: u64,
    cached: OwnedMutexGuard<Cached>,
    store: Store,
}

impl Trees {
    pub async fn open(&self, store: &Store, owner: &Owner, id: &str) -> Result<Open, RunError> {
        let mut cached = self.slot(owner, id).lock_owned().await;
        let (whose, wanted, known) = (owner.clone(), id.to_owned(), cached.revision);
        let read = move |db: &Tx| {
            let Some(head) = projects::head(db, &whose, Some(&wanted))? else { return Ok(None) };
            let tasks = (Some(head.revision) != known).then(|| projects::tasks(db, &wanted));
            Ok(Some((head, tasks.transpose()?)))
        };
        // Whoever changed it before has waited for the commit, or has left no revision.
        let found =
            if known.is_some() { store.peek(read).await? } else { store.read(read).await? };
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
        let mut open = Open { project, revision, cached, store: store.clone() };
        if open.cached.may_have_orphans && !is_advancing {
            open.change(release_orphans).await?;
        }
        open.cached.may_have_orphans = is_advancing;
        Ok(open)
    }

    /// Drops an owner's trees, or one of them.
    pub fn evict(&self, owner: &Owner, id: Option<&str>) {
        lock(&self.0).retain(|(whose, kept), _| whose != owner || id.is_some_and(|id| id != kept));
    }

    fn slot(&self, owner: &Owner, id: &str) -> Slot {
        let (mut slots, key) = (lock(&self.0), (owner.clone(), id.to_owned()));
        let slot = slots.remove(&key).unwrap_or_default();
        let mut spare = (slots.len() + 1).saturating_sub(KEPT);
        slots.retain_with_order(|_, old| {
            let goes = spare > 0 && Arc::strong_count(old) == 1;
            spare -= usize::from(goes);
            !goes
        });
        slots.insert(key, slot.clone());
        slot
    }
}

impl Open {
    pub fn tree(&self) -> &Tree {
        &self.cached.tree
    }

    /// Returns once what `edit` did is on disk.
    pub async fn change<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        self.distrust();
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

    /// For a write that the caller may not stay to see the end of.
    pub(super) fn distrust(&mut self) {
        self.cached.revision = None;
    }
}

pub(super) fn save(db: &Tx, id: &str, changes: &Changes) -> store::Result<()> {
    changes.removed.iter().try_for_each(|number| projects::remove_task(db, id, *number))?;
    changes.tasks.iter().try_for_each(|task| projects::save_task(db, id, task))?;
    changes.news.iter().try_for_each(|news| {
        projects::record(db, id, &news.kind, news.task.as_deref(), &news.message)
    })
}

/// Puts back the tasks that were running when an advance was cancelled or failed.
fn release_orphans(tree: &mut Tree) -> Result<(), RunError> {
    let running = tree.tasks().iter().filter(|task| task.status == TaskStatus::Running);
    let running: Vec<_> = running.map(|task| task.id.clone()).collect();
    running.iter().try_for_each(|id| tree.release(id))
}
