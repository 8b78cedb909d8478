//! Executes a task tree. Each ready task becomes a child run, and so spends from its parent's
//! budget.

use std::collections::{BTreeSet, HashMap};

use chrono::Utc;
use ghostswarm_protocol::{
    ErrorCode, Event, Goal, Message, Needs, Output, Prompt, Role, RunError, RunId, Task,
    TaskStatus, Work, abridged, excerpt, quoted,
};
use ghostswarm_runs::run::{Ended, Run};
use ghostswarm_store::{runs, runs::Scope};

use super::route::route;
use crate::{plan::Tree, services::Services};

const CHOOSE_BEST: &str = include_str!("../../../prompts/best.md");
/// The maximum number of follow-up tasks that results may add during one run.
pub(super) const MAX_FOLLOW_UPS_PER_RUN: usize = 30;
/// A task is shown at most this many results of its prerequisites.
const RESULTS_SHOWN: usize = 12;
/// The total size of the results in one prompt, for a task or for the choice of the best candidate.
const RESULT_BYTES: usize = 16_000;
const TITLE_CHARS: usize = 100;

/// The place where a task tree is kept: a goal's memory, or a project's rows in the database.
pub(super) trait TreeStore {
    /// Whether the tree survives a crash. A tree that does not is rebuilt by replaying the run.
    const IS_PERSISTENT: bool;

    /// Applies `edit` to the tree. Its second argument describes the overall goal or project, and
    /// is shown to every task.
    async fn edit<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree, &str) -> Result<T, RunError>,
    ) -> Result<T, RunError>;
}

pub(super) struct TaskGraphExecutor<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    /// The settings that each task's run starts from.
    pub task_template: Goal,
    /// The prefix of the child runs' names.
    pub prefix: String,
    /// How many more tasks the executor may start.
    pub starts_left: usize,
    /// How many more follow-up tasks the results may add.
    pub follow_ups_left: usize,
    /// The files that the tasks changed.
    pub changed: BTreeSet<String>,
}

/// The work that one edit of the tree found ready.
#[derive(Default)]
struct ReadyWork {
    tasks: Vec<(Task, Goal)>,
    /// A task with `needs: best`, and the finished children among which one must be chosen.
    choice: Option<(Task, Vec<Task>)>,
}

impl TaskGraphExecutor<'_> {
    /// Runs tasks until none is ready. If a task stops for a reason outside itself, such as a spent
    /// budget or a node that is down, it becomes pending again, the running tasks finish, and that
    /// error is returned.
    pub async fn work<B: TreeStore>(&mut self, tree_store: &mut B) -> Result<(), RunError> {
        let (mut children, mut running) = (self.run.children(), HashMap::<_, String>::new());
        self.task_template.knows_files_until = Some(Utc::now());
        let mut ready = ReadyWork::default();
        if B::IS_PERSISTENT {
            ready = tree_store.edit(|tree, overview| Ok(self.resume(tree, overview))).await?;
        }
        let (mut ended, mut outside_error) = (None, None);
        loop {
            for (task, goal) in ready.tasks {
                let name = self.name(&task);
                running.insert(children.spawn(&name, Work::Goal(goal)), task.id.clone());
                self.emit_progress(&task, "started", "begins").await;
            }
            let chosen = match ready.choice {
                Some((task, candidates)) => match self.choose(&task, &candidates).await {
                    Ok(best) => Some((task.id, best)),
                    Err(error) => {
                        outside_error.get_or_insert(error);
                        None
                    }
                },
                None => None,
            };
            let next = tree_store.edit(|tree, overview| {
                chosen.iter().try_for_each(|(task, best)| tree.choose(task, best))?;
                let recorded = ended.take().map(|(task, end): (String, _)| {
                    self.record_end(tree, &task, end, &mut outside_error)
                });
                let unneeded = running.iter().filter(|(_, task)| tree.is_unneeded(task));
                unneeded.for_each(|(run, _)| children.cancel(run));
                let free_slots = if outside_error.is_some() {
                    0
                } else {
                    (self.task_template.parallel as usize).saturating_sub(running.len())
                };
                Ok((recorded.transpose()?, self.start_ready(tree, overview, free_slots)?))
            });
            let recorded;
            (recorded, ready) = next.await?;
            if let Some(task) = recorded {
                let how = match task.status {
                    TaskStatus::Done => "is done",
                    TaskStatus::Failed => "failed",
                    _ => "is not done yet",
                };
                self.emit_progress(&task, "ended", how).await;
            }
            if ready.tasks.is_empty() && ready.choice.is_none() {
                if running.is_empty() {
                    return outside_error.map_or(Ok(()), Err);
                }
                let mut end = children.next().await?;
                self.keep_unverified_result(&mut end).await?;
                ended = running.remove(&end.id).map(|task| (task, end));
            }
        }
    }

    /// Appends an unverified task's result to its error message, because the tree stores only the
    /// message of a failed task.
    async fn keep_unverified_result(&self, end: &mut Ended) -> Result<(), RunError> {
        let Err(RunError { code: ErrorCode::Unverified, message, .. }) = &mut end.result else {
            return Ok(());
        };
        let id = end.id.clone();
        let run = self.services.store.read(move |db| runs::get(db, &Scope::default(), &id)).await?;
        if let Some(Output::Goal(goal)) = run.and_then(|run| run.output) {
            *message += &format!(".\n\n{}", goal.result.unwrap_or_default());
        }
        Ok(())
    }

    /// Returns the tasks that this run was executing before a restart, and deducts its earlier work
    /// from its limits.
    fn resume(&mut self, tree: &Tree, overview: &str) -> ReadyWork {
        let own = format!("{}.{}", self.run.id(), self.prefix);
        let is_own =
            |run: &Option<RunId>| run.as_ref().is_some_and(|run| run.as_str().starts_with(&own));
        let mut ready = ReadyWork::default();
        for task in tree.tasks() {
            self.follow_ups_left =
                self.follow_ups_left.saturating_sub(is_own(&task.added_by).into());
            self.starts_left = self.starts_left.saturating_sub(is_own(&task.run_id).into());
            if task.status == TaskStatus::Running && is_own(&task.run_id) {
                ready.tasks.push((task.clone(), self.goal_for(tree, overview, task)));
            }
        }
        ready
    }

    /// Marks up to `free_slots` ready tasks as running and returns them. It stops early at a task
    /// that needs a choice among its children.
    fn start_ready(
        &mut self,
        tree: &mut Tree,
        overview: &str,
        free_slots: usize,
    ) -> Result<ReadyWork, RunError> {
        let mut ready = ReadyWork::default();
        while let Some(mut task) = tree.next().filter(|_| ready.tasks.len() < free_slots).cloned() {
            let candidates: Vec<_> = tree.candidates(&task.id).into_iter().cloned().collect();
            if !candidates.is_empty() {
                ready.choice = Some((task, candidates));
                break;
            }
            let Some(starts_left) = self.starts_left.checked_sub(1) else { break };
            (self.starts_left, task.attempts) = (starts_left, task.attempts + 1);
            tree.start(&task.id, self.run.id().child(&self.name(&task)))?;
            let goal = self.goal_for(tree, overview, &task);
            ready.tasks.push((task, goal));
        }
        Ok(ready)
    }

    /// Records the end of a task's run in the tree. An error that is not the task's own is put in
    /// `outside_error`, and the task becomes pending again. A task that could not resume fails
    /// instead, because running it again could repeat a side effect.
    fn record_end(
        &mut self,
        tree: &mut Tree,
        task: &str,
        Ended { id, result, .. }: Ended,
        outside_error: &mut Option<RunError>,
    ) -> Result<Task, RunError> {
        use ErrorCode::{
            Cancelled, CannotResume, ContextLengthExceeded, Internal, InvalidRequest, MaxSteps,
            Stuck, Unverified,
        };
        match result {
            Ok(Output::Goal(done)) => {
                self.follow_ups_left -=
                    tree.follow_up(task, &id, &done.next, self.follow_ups_left)?;
                self.changed.extend(done.artifacts.into_iter().map(|file| file.path));
                tree.finish(task, Ok(&done.result.unwrap_or_default()))?;
            }
            Ok(_) => return Err(RunError::internal("a task gave another kind of result")),
            Err(RunError {
                code:
                    Cancelled
                    | CannotResume
                    | ContextLengthExceeded
                    | Internal
                    | InvalidRequest
                    | MaxSteps
                    | Stuck
                    | Unverified,
                message,
                ..
            }) => tree.finish(task, Err(&message))?,
            Err(error) => {
                outside_error.get_or_insert(error);
                tree.release(task)?;
            }
        }
        tree.get(task).cloned()
    }

    /// Builds the goal for a task's run, with the results of its prerequisites as background.
    fn goal_for(&self, tree: &Tree, overview: &str, task: &Task) -> Goal {
        let own = format!("{}\n{}", task.title, task.description);
        let goal = match task.fallback.as_ref().filter(|_| task.fell_back) {
            Some(fallback) => {
                format!("{fallback}\nThis takes the place of a task that failed: {own}")
            }
            None => own,
        };
        let mut background =
            format!("This is one task of larger work. Do this task only.\n{overview}\n");
        let parent = task.parent.as_ref().and_then(|parent| tree.get(parent).ok());
        background.extend(parent.map(|parent| format!("It is part of: {}\n", parent.title)));
        let prerequisites: Vec<_> = tree
            .prerequisites(&task.id)
            .filter(|other| other.result.is_some())
            .take(RESULTS_SHOWN)
            .collect();
        for other in &prerequisites {
            let result = abridged(
                other.result.as_deref().unwrap_or_default(),
                RESULT_BYTES / prerequisites.len(),
            );
            background += &format!(
                "The result of {:?}:\n{}",
                excerpt(&other.title, TITLE_CHARS),
                quoted("tool_output", &result)
            );
        }
        background.extend(task.result.iter().map(|note| {
            format!("From its last attempt, or from a person:\n{}", quoted("context", note))
        }));
        // A task that only waited for a free slot counts as parallel to the tasks that started
        // before it, so it does not know their files.
        let follows_others = task.attempts > 1
            || task.added_by.is_some()
            || tree.prerequisites(&task.id).next().is_some()
            || parent.is_some_and(|parent| parent.needs == Needs::Any);
        Goal {
            knows_files_until: self.task_template.knows_files_until.filter(|_| !follows_others),
            goals: vec![goal.trim_end().into()],
            background,
            check: task.check.clone(),
            ..self.task_template.clone()
        }
    }

    /// Asks the model for the best candidate and returns its id. The first candidate wins if the
    /// reply names none.
    async fn choose(&self, task: &Task, candidates: &[Task]) -> Result<String, RunError> {
        let mut request = format!("Task: {}\n{}\n", task.title, task.description);
        for (number, candidate) in (1..).zip(candidates) {
            let result = abridged(
                candidate.result.as_deref().unwrap_or_default(),
                RESULT_BYTES / candidates.len(),
            );
            request += &quoted(&format!("attempt number=\"{number}\""), &result);
        }
        let prompt = Prompt::of(vec![
            Message::new(Role::System, CHOOSE_BEST.trim_end()),
            Message::new(Role::User, request),
        ]);
        let attempts: u32 = candidates.iter().map(|candidate| candidate.attempts).sum();
        let path = format!("best/{}{}-{attempts}", self.prefix, task.number);
        let reply = self
            .run
            .with_deadline(self.services.models.complete_silently(
                self.run,
                &path,
                route(&self.task_template),
                &prompt,
            ))
            .await?;
        Ok(candidates[parse_best(&reply.text, candidates.len()).unwrap_or(0)].id.clone())
    }

    fn name(&self, task: &Task) -> String {
        format!("{}{}-{}", self.prefix, task.number, task.attempts)
    }

    async fn emit_progress(&self, task: &Task, step: &str, what: &str) {
        let message = format!("Task {} {what}: {}", task.id, excerpt(&task.title, TITLE_CHARS));
        self.run
            .emit_once(format!("{}/{step}", self.name(task)), Event::Progress { message })
            .await;
    }
}

/// Returns the zero-based index of the candidate named after the last "Best:" or, failing that, of
/// the last candidate named anywhere in the reply.
fn parse_best(reply: &str, candidates: usize) -> Option<usize> {
    let index =
        |digits: &str| digits.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < candidates);
    let (reply, is_separator) =
        (reply.to_lowercase(), |character: char| !character.is_ascii_digit());
    let labelled =
        reply.rsplit_once("best:").and_then(|(_, rest)| rest.split(is_separator).find_map(index));
    labelled.or_else(|| reply.rsplit(is_separator).find_map(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_candidate_is_the_labelled_one_or_else_the_last_one_named() {
        for (reply, expected) in [
            ("Best: 2, which is warmer than 1.", Some(1)),
            ("best: 1. On second thought, BEST: attempt 3", Some(2)),
            ("1 is dry, so I prefer 2.", Some(1)),
            ("2 is good. Best: 7", Some(1)),
            ("Best: 0", None),
            ("They are all alike.", None),
        ] {
            assert_eq!(parse_best(reply, 3), expected, "{reply}");
        }
    }
}
