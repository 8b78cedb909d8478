//! The `Projects` handle, which creates, finds, changes and advances projects.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use ghostswarm_protocol::{
    Advance, NewTask, Owner, PROJECT_PREFIX, Project, ProjectChange, ProjectEvent, RunError, RunId,
    Work, abridged, excerpt, lock,
};
use ghostswarm_runs::{
    run::{NewRun, Run, Runs, SubmitOptions},
    sandbox::{Sandbox, Workspace, Workspaces},
};
use ghostswarm_store as store;
use ghostswarm_store::{Store, StoreError, Tx, projects, runs::Scope};

use super::cache::{self, OpenProject, TreeCache};
use crate::plan::Tree;

const MAX_PROJECTS: usize = 200;
const MAX_NAME_CHARS: usize = 100;
const MAX_TEXT_BYTES: usize = 100_000;
/// A prompt holds at most this many bytes of a project's goal, and as many of its notes.
const PROMPT_TEXT_BYTES: usize = 2000;
/// A prompt lists at most this many unfinished tasks.
const PROMPT_TASKS: usize = 10;

#[derive(Clone)]
pub struct Projects(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub store: Store,
    sandbox: Sandbox,
    workspaces: Workspaces,
    trees: TreeCache,
    pub runs: Runs,
    /// The owners who may have an active project. The chats of all other owners skip the database
    /// read.
    active_owners: Mutex<HashSet<Owner>>,
    /// Whether this process is a server. A CLI command's own runtime is not, and its runs end when
    /// the command exits.
    is_server: bool,
}

impl Projects {
    pub(crate) async fn start(
        store: Store,
        runs: Runs,
        sandbox: Sandbox,
        workspaces: Workspaces,
        is_server: bool,
    ) -> Result<Self, StoreError> {
        let active_owners = Mutex::new(
            store.write(projects::owners_with_an_active_one).await?.into_iter().collect(),
        );
        let trees = TreeCache::default();
        Ok(Self(Arc::new(Shared {
            store,
            sandbox,
            workspaces,
            trees,
            runs,
            active_owners,
            is_server,
        })))
    }

    /// Taints a run that is about to read a project, if a tainted run wrote any of the project's
    /// tasks or results. Finished tasks count only if `include_finished` is true.
    pub(crate) async fn propagate_taint(
        &self,
        run: &Run,
        id: &str,
        include_finished: bool,
    ) -> Result<(), RunError> {
        let open = self.open(run.owner(), id).await?;
        let tasks =
            open.tree().tasks().iter().filter(|task| include_finished || !task.status.is_met());
        let authors = tasks.flat_map(|task| task.run_id.iter().chain(&task.added_by));
        let mut roots: Vec<_> = authors.map(RunId::root).collect();
        drop(open);
        roots.retain(|root| *root != run.id().root());
        roots.sort_unstable();
        roots.dedup();
        run.inherit_taint(&self.0.store, roots).await
    }

    pub async fn create(
        &self,
        owner: &Owner,
        fields: ProjectChange,
        tasks: Vec<NewTask>,
    ) -> Result<Project, RunError> {
        if fields.name.is_none() {
            return Err(RunError::invalid("name", "`name` is required"));
        }
        let mut tree = Tree::default();
        tree.add(tasks)?;
        let (changes, owned_by) = (tree.take_changes(), owner.clone());
        let id = ghostswarm_protocol::fresh_id(PROJECT_PREFIX);
        self.write(owner, &id, fields, move |db, id, fields| {
            if projects::names(db, &owned_by)?.len() >= MAX_PROJECTS {
                return Ok(Err(RunError::invalid(
                    "name",
                    format!("an owner may have {MAX_PROJECTS} projects; delete one first"),
                )));
            }
            let name = fields.name.as_deref().unwrap_or_default();
            projects::insert(db, &owned_by, id, name)?;
            projects::record(db, id, "created", None, name)?;
            cache::save(db, id, &changes).map(Ok)
        })
        .await
    }

    pub async fn change(
        &self,
        owner: &Owner,
        id: &str,
        change: ProjectChange,
    ) -> Result<Project, RunError> {
        let OpenProject { project, .. } = &self.open(owner, id).await?;
        if change.archived == Some(true) {
            check_idle(project)?;
        }
        if change.active == Some(true) && change.archived.unwrap_or(project.archived) {
            return Err(archived(project));
        }
        let was_archived = project.archived;
        self.write(owner, id, change, move |db, id, change| {
            let texts = [("name", &change.name), ("goal", &change.goal), ("notes", &change.notes)];
            for (field, text) in
                texts.iter().filter_map(|(field, text)| Some((field, text.as_ref()?)))
            {
                projects::record(
                    db,
                    id,
                    &format!("{field}_changed"),
                    None,
                    &excerpt(text, MAX_NAME_CHARS),
                )?;
            }
            if let Some(archived) = change.archived.filter(|archived| *archived != was_archived) {
                projects::record(db, id, if archived { "archived" } else { "restored" }, None, "")?;
            }
            Ok(Ok(()))
        })
        .await
    }

    /// Cancels the run that is advancing the project, and deletes the project's tasks, history and
    /// files.
    pub async fn delete(&self, owner: &Owner, id: &str) -> Result<(), RunError> {
        let mut open = self.open(owner, id).await?;
        if let Some(run) = &open.project.run_id {
            self.0.runs.cancel(run).await;
        }
        open.invalidate();
        let (folder, project_id) = (self.folder(owner, id), id.to_owned());
        self.0.sandbox.release_containers(&folder);
        folder.destroy().await?;
        self.0.store.write(move |db| projects::delete(db, &project_id)).await?;
        self.0.trees.evict(owner, Some(id));
        Ok(())
    }

    /// Drops the cached state of an owner whose data has been erased.
    pub(crate) fn forget(&self, owner: &Owner) {
        self.0.trees.evict(owner, None);
        lock(&self.0.active_owners).remove(owner);
    }

    /// Locks a project and returns it with its task tree.
    pub async fn open(&self, owner: &Owner, id: &str) -> Result<OpenProject, RunError> {
        self.0.trees.open(&self.0.store, owner, id).await
    }

    /// Edits the tasks of a project that is not archived.
    pub async fn edit<T>(
        &self,
        owner: &Owner,
        id: &str,
        edit: impl FnOnce(&mut Tree) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let mut open = self.open(owner, id).await?;
        if open.project.archived {
            return Err(archived(&open.project));
        }
        open.change(edit).await
    }

    /// Starts a run that works on a project's tasks. A project has at most one such run at a time.
    pub async fn advance(
        &self,
        mut new: NewRun,
        advance: Advance,
        mut options: SubmitOptions,
    ) -> Result<RunId, RunError> {
        if !self.0.is_server {
            return Err(RunError::conflict(
                "advancing a project needs a server; start `ghostswarm serve`",
            ));
        }
        let mut open = self.open(&new.owner, &advance.project).await?;
        if let Some(earlier) =
            self.0.runs.find_submitted(&new.owner, options.idempotency.as_ref()).await?
        {
            return Ok(earlier.id);
        }
        if open.project.archived {
            return Err(archived(&open.project));
        }
        check_idle(&open.project)?;
        let (id, revision) = (advance.project.clone(), open.revision);
        new.title = Some(open.project.name.clone());
        options.on_submit = Some(Box::new(move |db, run| {
            projects::advance_revision(db, &id, revision, Some(run))?;
            projects::record(db, &id, "advanced", None, run.as_str())
        }));
        open.invalidate();
        Ok(self.0.runs.submit(new, Work::Project(advance), options).await?.id)
    }

    pub fn folder(&self, owner: &Owner, id: &str) -> Workspace {
        self.0.workspaces.of_run(owner, &id.into())
    }

    pub async fn owner_of(&self, id: &str) -> Result<Option<Owner>, RunError> {
        let id = id.to_owned();
        Ok(self.0.store.read(move |db| projects::owner_of(db, &id)).await?)
    }

    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Project, RunError> {
        let (owner, project_id) = (owner.clone(), id.to_owned());
        let found = self.0.store.read(move |db| projects::get(db, &owner, &project_id)).await?;
        found.ok_or_else(|| RunError::not_found("project", id))
    }

    /// Lists an owner's projects as text, one on each line.
    pub async fn list_as_text(&self, owner: &Owner) -> Result<String, RunError> {
        let scope = Scope::of(owner);
        let all = self
            .0
            .store
            .read(move |db| projects::list(db, &scope, None, None, MAX_PROJECTS as u32))
            .await?;
        let line = |Project { name, counts, active, archived, .. }: &Project| {
            let mark = if *active {
                " (active)"
            } else if *archived {
                " (archived)"
            } else {
                ""
            };
            format!("- {name}{mark}: {} of {} tasks done", counts.done, counts.total)
        };
        let lines: Vec<_> = all.iter().map(line).collect();
        Ok(if lines.is_empty() { "There are no projects yet.".into() } else { lines.join("\n") })
    }

    /// Returns the id of the project with this name or id. Without a name, it returns the most
    /// recently used project.
    pub async fn find(&self, owner: &Owner, name: Option<&str>) -> Result<String, RunError> {
        let owner = owner.clone();
        let all = self.0.store.read(move |db| projects::names(db, &owner)).await?;
        let found = all
            .into_iter()
            .find(|(id, known)| name.is_none_or(|name| id == name || same_name(known, name)));
        found
            .map(|(id, _)| id)
            .ok_or_else(|| RunError::not_found("project", name.unwrap_or("none has been made")))
    }

    pub async fn active(&self, owner: &Owner) -> Result<Option<String>, RunError> {
        if !lock(&self.0.active_owners).contains(owner) {
            return Ok(None);
        }
        let owner = owner.clone();
        Ok(self
            .0
            .store
            .read_committed(move |db| projects::head(db, &owner, None))
            .await?
            .map(|head| head.project.id))
    }

    /// Returns a project's events, oldest first: those after `after`, or the latest ones if `after`
    /// is `None`.
    pub async fn events(
        &self,
        owner: &Owner,
        id: &str,
        after: Option<u32>,
        limit: u32,
    ) -> Result<Vec<ProjectEvent>, RunError> {
        let id = self.open(owner, id).await?.project.id;
        Ok(self.0.store.read(move |db| projects::events(db, &id, after, limit)).await?)
    }

    /// Runs `first` and then applies the change, in one transaction. If `first` refuses, the change
    /// is not applied.
    async fn write(
        &self,
        owner: &Owner,
        id: &str,
        mut change: ProjectChange,
        first: impl Fn(&Tx, &str, &ProjectChange) -> store::Result<Result<(), RunError>>
        + Send
        + 'static,
    ) -> Result<Project, RunError> {
        change.name = change.name.map(|name| name.trim().into());
        validate(&change)?;
        lock(&self.0.active_owners).extend((change.active == Some(true)).then(|| owner.clone()));
        let (owned_by, project_id) = (owner.clone(), id.to_owned());
        let write = move |db: &Tx| {
            let is_duplicate = |(id, name): &(String, String)| {
                *id != project_id && change.name.as_ref().is_some_and(|new| same_name(name, new))
            };
            if let Some((_, name)) =
                projects::names(db, &owned_by)?.iter().find(|known| is_duplicate(known))
            {
                return Ok(Err(RunError::conflict(format!(
                    "there is a project named {name:?} already"
                ))
                .about("name")));
            }
            match first(db, &project_id, &change)? {
                Ok(()) => projects::update(db, &owned_by, &project_id, &change).map(Ok),
                refused => Ok(refused),
            }
        };
        self.0.store.write(write).await??;
        self.get(owner, id).await
    }
}

impl OpenProject {
    /// Returns the project's name, goal and notes, shortened to fit any prompt.
    pub fn heading(&self) -> String {
        let Project { name, goal, notes, .. } = &self.project;
        let texts = [("Goal", goal), ("Notes", notes)]
            .into_iter()
            .filter(|(_, text)| !text.trim().is_empty());
        let lines = texts.map(|(label, text)| {
            format!("\n{label}: {}", abridged(text.trim(), PROMPT_TEXT_BYTES))
        });
        format!("Project: {name}{}", lines.collect::<String>())
    }

    /// Returns the heading, followed by the progress of the project's tasks.
    pub fn status_text(&self) -> String {
        let Project { run_id, waiting, .. } = &self.project;
        let activity =
            if *waiting { "waits for an approval; see /api/approvals" } else { "is advancing it" };
        let advancing = run_id.iter().map(|run| format!("\nRun {run} {activity}."));
        format!(
            "{}{}\n{}",
            self.heading(),
            advancing.collect::<String>(),
            self.tree().summary(PROMPT_TASKS)
        )
    }
}

fn same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

fn archived(project: &Project) -> RunError {
    RunError::conflict(format!(
        "the project {:?} is archived; restore it with `archived: false`, or `/project resume`",
        project.name
    ))
}

fn check_idle(project: &Project) -> Result<(), RunError> {
    project.run_id.as_ref().map_or(Ok(()), |run| {
        Err(RunError::conflict(format!(
            "run {run} is advancing the project; wait for it, or cancel it"
        )))
    })
}

fn validate(ProjectChange { name, goal, notes, .. }: &ProjectChange) -> Result<(), RunError> {
    let is_valid = |name: &String| {
        (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control)
    };
    if !name.as_ref().is_none_or(is_valid) {
        return Err(RunError::invalid(
            "name",
            format!("a project's `name` must have 1 to {MAX_NAME_CHARS} characters, on one line"),
        ));
    }
    match [("goal", goal), ("notes", notes)]
        .into_iter()
        .find(|(_, text)| text.as_ref().is_some_and(|text| text.len() > MAX_TEXT_BYTES))
    {
        Some((field, _)) => Err(RunError::invalid(
            field,
            format!("`{field}` may have at most {MAX_TEXT_BYTES} bytes"),
        )),
        None => Ok(()),
    }
}
