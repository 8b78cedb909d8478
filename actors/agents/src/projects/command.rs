//! The `/project` commands that a user types in a chat. They call no model.

use ghostswarm_protocol::{
    Advance, ErrorCode, Goal, NewTask, Owner, ProjectChange, ProjectEvent, Prompt, Role, RunError,
    TaskChange, TaskStatus, excerpt,
};
use ghostswarm_runs::run::{NewRun, Run, SubmitOptions};
use ghostswarm_store::{runs, runs::Scope, slack};

use super::Projects;

const COMMAND: &str = "/project";
const HELP: &str = include_str!("../../../prompts/project_help.md");
const EVENTS_SHOWN: u32 = 20;
const TASKS_SHOWN: usize = 100;
const RESULT_CHARS: usize = 200;

/// Whether the prompt ends with a user message that is a `/project` command.
pub fn is_command(prompt: &Prompt) -> bool {
    let last = prompt.messages.last().filter(|last| last.role == Role::User);
    last.is_some_and(|last| first_word(&last.content.text()).0.eq_ignore_ascii_case(COMMAND))
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

impl Projects {
    /// Runs a command and returns the reply. A mistake in the command is also returned as a reply,
    /// because chat clients hide errors. If the command advances the project, each task gets the
    /// settings in `each`, and the run gets a budget equal to that of `chat`.
    pub(crate) async fn run_command(
        &self,
        chat: &Run,
        text: &str,
        each: Goal,
    ) -> Result<String, RunError> {
        let (verb, rest) = first_word(first_word(text).1);
        match self.dispatch(chat, &verb.to_lowercase(), rest, each).await {
            Err(RunError {
                code: ErrorCode::InvalidRequest | ErrorCode::NotFound | ErrorCode::Conflict,
                message,
                ..
            }) => Ok(format!("That did not work: {message}.")),
            reply => reply,
        }
    }

    async fn dispatch(
        &self,
        chat: &Run,
        verb: &str,
        rest: &str,
        each: Goal,
    ) -> Result<String, RunError> {
        let owner = chat.owner();
        let activate = |active| ProjectChange { active: Some(active), ..ProjectChange::default() };
        let current = async || {
            self.active(owner).await?.ok_or_else(|| {
                RunError::conflict(
                    "no project is active; use `/project switch NAME` or `/project new NAME`",
                )
            })
        };
        let name = Some(rest.trim_matches('"')).filter(|name| !name.is_empty());
        match (verb, rest.to_lowercase().as_str()) {
            ("list", _) => self.list_as_text(owner).await,
            ("new", _) => {
                let (name, goal) = rest.split_once([':', '\n']).unwrap_or((rest, ""));
                let (name, goal) =
                    (Some(name.trim().trim_matches('"').into()), Some(goal.trim().into()));
                let project = self
                    .create(owner, ProjectChange { name, goal, ..activate(true) }, Vec::new())
                    .await?;
                Ok(format!(
                    "Made the project {}, which is now active. It has a folder of its own, which your other files are not in.",
                    project.name
                ))
            }
            ("switch", "") => Ok(format!("Name one:\n{}", self.list_as_text(owner).await?)),
            ("switch" | "resume", _) => {
                let (id, archived) =
                    (self.find(owner, name).await?, (verb == "resume").then_some(false));
                self.change(owner, &id, ProjectChange { archived, ..activate(true) }).await?;
                Ok(format!("Now active. {}", self.open(owner, &id).await?.status_text()))
            }
            ("exit", _) => {
                let project = self.change(owner, &current().await?, activate(false)).await?;
                Ok(format!("Left the project {}.", project.name))
            }
            ("status", _) => {
                let id =
                    if name.is_some() { self.find(owner, name).await? } else { current().await? };
                Ok(self.open(owner, &id).await?.status_text())
            }
            ("task" | "tasks", _) => self.task(owner, &current().await?, rest).await,
            ("events", _) => {
                let events = self.events(owner, &current().await?, None, EVENTS_SHOWN).await?;
                let line = |ProjectEvent { time, r#type, task, message, .. }| {
                    let (time, task): (_, String) =
                        (time.format("%F %R"), task.into_iter().map(|id| id + " ").collect());
                    format!(
                        "- {time} UTC, {}: {task}{}",
                        r#type.replace('_', " "),
                        message.replace('\n', " ")
                    )
                };
                Ok(events.into_iter().map(line).collect::<Vec<_>>().join("\n"))
            }
            ("advance", "" | "all") => {
                self.start_advance(
                    chat,
                    Advance { project: current().await?, all: !rest.is_empty(), each },
                )
                .await
            }
            ("stop", "") => match self.get(owner, &current().await?).await?.run_id {
                Some(run) => {
                    self.0.runs.cancel(&run).await;
                    Ok(format!("Stopped run {run}. The tasks that it had begun are pending again."))
                }
                None => Ok("Nothing is advancing it.".into()),
            },
            ("" | "help", _) => Ok(HELP.trim_end().into()),
            _ => Ok(format!(
                "There is no such command: {}\n\n{}",
                excerpt(format!("{verb} {rest}").trim_end(), 60),
                HELP.trim_end()
            )),
        }
    }

    async fn task(&self, owner: &Owner, project: &str, text: &str) -> Result<String, RunError> {
        let (verb, rest) = first_word(text);
        let (verb, (id, note)) = (&*verb.to_lowercase(), first_word(rest));
        let (outline, is_task) = {
            let open = self.open(owner, project).await?;
            (open.tree().outline(TASKS_SHOWN, RESULT_CHARS), open.tree().get(id).is_ok())
        };
        let status = match verb {
            "" | "list" if rest.is_empty() => {
                return Ok(if outline.is_empty() {
                    "There are no tasks yet.".into()
                } else {
                    outline
                });
            }
            "go" | "retry" => Some(TaskStatus::Pending),
            "done" => Some(TaskStatus::Done),
            "skip" => Some(TaskStatus::Skipped),
            _ => None,
        };
        // The text "go to the bank" is the title of a new task, whereas "go t7" is a mistake if
        // there is no such task.
        let is_numbered = id.strip_prefix(['t', 'T']).unwrap_or(id).parse::<u32>().is_ok();
        let names_a_task = is_task || is_numbered || note.is_empty();
        if matches!(verb, "remove" | "delete") && (is_task || is_numbered) {
            self.edit(owner, project, |tree| tree.remove(id)).await?;
            return Ok(format!("Removed task {id}."));
        }
        if let Some(status) = status.filter(|_| names_a_task) {
            let change = TaskChange {
                status: Some(status),
                result: Some(note.to_owned()).filter(|note| !note.is_empty()),
                ..TaskChange::default()
            };
            let status =
                self.edit(owner, project, |tree| Ok(tree.change(id, change)?.status)).await?;
            return Ok(format!("Task {id} is now {}.", status.as_str()));
        }
        let task =
            NewTask { title: if verb == "add" { rest } else { text }.into(), ..NewTask::default() };
        self.edit(owner, project, |tree| {
            Ok(tree
                .add(vec![task])?
                .iter()
                .map(|task| format!("Added task {}: {}", task.id, task.title))
                .collect())
        })
        .await
    }

    async fn start_advance(&self, chat: &Run, advance: Advance) -> Result<String, RunError> {
        let (owner, id) = (chat.owner(), chat.id().clone());
        let open = self.open(owner, &advance.project).await?;
        let Some(next) = open.tree().next().map(|task| excerpt(&task.title, RESULT_CHARS)) else {
            return Ok(format!("No task is ready. {}", open.status_text()));
        };
        drop(open);
        let read = self
            .0
            .store
            .read(move |db| Ok((runs::get(db, &Scope::default(), &id)?, slack::address(db, &id)?)));
        let (chat, webhook) = read.await?;
        let budget = chat.map(|chat| chat.budget).unwrap_or_default();
        let run = self
            .advance(
                NewRun { owner: owner.clone(), budget, title: None },
                advance,
                SubmitOptions { webhook, ..SubmitOptions::default() },
            )
            .await?;
        Ok(format!(
            "Started run {run}, which begins with: {next}\n`/project status` shows how far it is."
        ))
    }
}
