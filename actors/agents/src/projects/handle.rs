//! Making, finding, changing and advancing projects.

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

use super::trees::{self, Open, Trees};
use crate::plan::Tree;

const MOST_PROJECTS: usize = 200;
const LONGEST_NAME: usize = 100;
const LONGEST_TEXT: usize = 100_000;
/// What a prompt holds of the goal and of the notes, in bytes, and of the tasks that are left.
const BRIEFED_BYTES: usize = 2000;
const BRIEFED_TASKS: usize = 10;

#[derive(Clone)]
pub struct Projects(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub store: Store,
    sandbox: Sandbox,
    workspaces: Workspaces,
    trees: Trees,
    pub runs: Runs,
    /// All who may have an active project, so that the chats of the others read nothing.
    engaged: Mutex<HashSet<Owner>>,
    /// False in a command's own runtime, whose runs end with it.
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
        let engaged = Mutex::new(
            store.write(projects::owners_with_an_active_one).await?.into_iter().collect(),
        );
        let trees = Trees::default();
        Ok(Self(Arc::new(Shared { store, sandbox, workspaces, trees, runs, engaged, is_server })))
    }

    /// Taints a run that is about to read a project, if a tainted run wrote the results or tasks in
    /// it. Without `finished`, only the tasks that are left count.
    pub(crate) async fn pass_taint(
        &self,
        run: &Run,
        id: &str,
        finished: bool,
    ) -> Result<(), RunError> {
        let open = self.open(run.owner(), id).await?;
        let tasks = open.tree().tasks().iter().filter(|task| finished || !task.status.is_met());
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
        let (changes, whose) = (tree.take_changes(), owner.clone());
        let id = ghostswarm_protocol::fresh_id(PROJECT_PREFIX);
        self.write(owner, &id, fields, move |db, id, fields| {
            if projects::names(db, &whose)?.len() >= MOST_PROJECTS {
                return Ok(Err(RunError::invalid(
                    "name",
                    format!("an owner may have {MOST_PROJECTS} projects; delete one first"),
                )));
            }
            let name = fields.name.as_deref().unwrap_or_default();
            projects::insert(db, &whose, id, name)?;
            projects::record(db, id, "created", None, name)?;
            trees::save(db, id, &changes).map(Ok)
        })
        .await
    }

    pub async fn change(
        &self,
        owner: &Owner,
        id: &str,
        change: ProjectChange,
    ) -> Result<Project, RunError> {
        let Open { project, .. } = &self.open(owner, id).await?;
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
                    &excerpt(text, LONGEST_NAME),
                )?;
            }
            if let Some(archived) = change.archived.filter(|archived| *archived != was_archived) {
                projects::record(db, id, if archived { "archived" } else { "restored" }, None, "")?;
            }
            Ok(Ok(()))
        })
        .await
    }

    /// Stops its advance, and deletes its tasks, history and files.
    pub async fn delete(&self, owner: &Owner, id: &str) -> Result<(), RunError> {
        let mut open = self.open(owner, id).await?;
        if let Some(run) = &open.project.run_id {
            self.0.runs.cancel(run).await;
        }
        open.distrust();
        let (folder, doomed) = (self.folder(owner, id), id.to_owned());
        self.0.sandbox.dismiss(&folder);
        folder.destroy().await?;
        self.0.store.write(move |db| projects::delete(db, &doomed)).await?;
        self.0.trees.evict(owner, Some(id));
        Ok(())
    }

    /// Drops what is held in memory of an owner whose rows are erased.
    pub(crate) fn forget(&self, owner: &Owner) {
        self.0.trees.evict(owner, None);
        lock(&self.0.engaged).remove(owner);
    }

    pub async fn open(&self, owner: &Owner, id: &str) -> Result<Open, RunError> {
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

    /// Starts a run that works on a project's tasks. Only one does at a time.
    pub async fn advance(
        &self,
        mut new: NewRun,
        advance: Advance,
        mut terms: SubmitOptions,
    ) -> Result<RunId, RunError> {
        if !self.0.is_server {
            return Err(RunError::conflict(
                "advancing a project needs a server; start `ghostswarm serve`",
            ));
        }
        let mut open = self.open(&new.owner, &advance.project).await?;
        if let Some(earlier) = self.0.runs.repeat(&new.owner, terms.idempotency.as_ref()).await? {
            return Ok(earlier.id);
        }
        if open.project.archived {
            return Err(archived(&open.project));
        }
        check_idle(&open.project)?;
        let (id, revision) = (advance.project.clone(), open.revision);
        new.title = Some(open.project.name.clone());
        terms.along = Some(Box::new(move |db, run| {
            projects::advance_revision(db, &id, revision, Some(run))?;
            projects::record(db, &id, "advanced", None, run.as_str())
        }));
        open.distrust();
        Ok(self.0.runs.submit(new, Work::Project(advance), terms).await?.id)
    }

    pub fn folder(&self, owner: &Owner, id: &str) -> Workspace {
        self.0.workspaces.of_run(owner, &id.into())
    }

    pub async fn owner_of(&self, id: &str) -> Result<Option<Owner>, RunError> {
        let id = id.to_owned();
        Ok(self.0.store.read(move |db| projects::owner_of(db, &id)).await?)
    }

    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Project, RunError> {
        let (owner, wanted) = (owner.clone(), id.to_owned());
        let found = self.0.store.read(move |db| projects::get(db, &owner, &wanted)).await?;
        found.ok_or_else(|| RunError::not_found("project", id))
    }

    /// An owner's projects, a line each.
    pub async fn catalogue(&self, owner: &Owner) -> Result<String, RunError> {
        let scope = Scope::of(owner);
        let all = self
            .0
            .store
            .read(move |db| projects::list(db, &scope, None, None, MOST_PROJECTS as u32))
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

    /// The id of the project with this name or id. Without one, that of the last that was touched.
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
        if !lock(&self.0.engaged).contains(owner) {
            return Ok(None);
        }
        let owner = owner.clone();
        Ok(self
            .0
            .store
            .peek(move |db| projects::head(db, &owner, None))
            .await?
            .map(|head| head.project.id))
    }

    /// Oldest first: those after `after`, or without it the latest.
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

    /// Commits `first`, unless it refuses, and then the change.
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
        lock(&self.0.engaged).extend((change.active == Some(true)).then(|| owner.clone()));
        let (whose, wanted) = (owner.clone(), id.to_owned());
        let write = move |db: &Tx| {
            let is_twin = |(id, name): &(String, String)| {
                *id != wanted && change.name.as_ref().is_some_and(|new| same_name(name, new))
            };
            if let Some((_, name)) =
                projects::names(db, &whose)?.iter().find(|known| is_twin(known))
            {
                return Ok(Err(RunError::conflict(format!(
                    "there is a project named {name:?} already"
                ))
                .about("name")));
            }
            match first(db, &wanted, &change)? {
                Ok(()) => projects::update(db, &whose, &wanted, &change).map(Ok),
                refused => Ok(refused),
            }
        };
        self.0.store.write(write).await??;
        self.get(owner, id).await
    }
}

impl Open {
    /// Its name, goal and notes, short enough for any prompt.
    pub fn heading(&self) -> String {
        let Project { name, goal, notes, .. } = &self.project;
        let texts = [("Goal", goal), ("Notes", notes)]
            .into_iter()
            .filter(|(_, text)| !text.trim().is_empty());
        let lines = texts
            .map(|(label, text)| format!("\n{label}: {}", abridged(text.trim(), BRIEFED_BYTES)));
        format!("Project: {name}{}", lines.collect::<String>())
    }

    /// That, and how far its tasks are.
    pub fn briefing(&self) -> String {
        let Project { run_id, waiting, .. } = &self.project;
        let does =
            if *waiting { "waits for an approval; see /api/approvals" } else { "is advancing it" };
        let advancing = run_id.iter().map(|run| format!("\nRun {run} {does}."));
        format!(
            "{}{}\n{}",
            self.heading(),
            advancing.collect::<String>(),
            self.tree().summary(BRIEFED_TASKS)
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
    let is_fit = |name: &String| {
        (1..=LONGEST_NAME).contains(&name.chars().count()) && !name.contains(char::is_control)
    };
    if !name.as_ref().is_none_or(is_fit) {
        return Err(RunError::invalid(
            "name",
            format!("a project's `name` must have 1 to {LONGEST_NAME} characters, on one line"),
        ));
    }
    match [("goal", goal), ("notes", notes)]
        .into_iter()
        .find(|(_, text)| text.as_ref().is_some_and(|text| text.len() > LONGEST_TEXT))
    {
        Some((field, _)) => Err(RunError::invalid(
            field,
            format!("`{field}` may have at most {LONGEST_TEXT} bytes"),
        )),
        None => Ok(()),
    }
}
