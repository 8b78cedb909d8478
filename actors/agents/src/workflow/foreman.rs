//! Carrying out a task tree: each ready task is a child run, and so under its parent's budget.

use std::collections::{BTreeSet, HashMap};

use chrono::Utc;
use ghostswarm_protocol::{
    ErrorCode, Event, Goal, Message, Needs, Output, Prompt, Role, RunError, RunId, Task,
    TaskStatus, Work, abridged, excerpt, quoted,
};
use ghostswarm_runs::run::{Ended, Run};
use ghostswarm_store::{runs, runs::Scope};

use super::goal::route;
use crate::{plan::Tree, services::Services};

const BEST: &str = include_str!("../../../prompts/best.md");
/// The most tasks that results may add in one run.
pub(super) const MOST_GROWTH: usize = 30;
/// What a task is shown of the results that it builds on, and a judge of its candidates.
const RESULTS_SHOWN: usize = 12;
const RESULT_BYTES: usize = 16_000;
const TITLE_CHARS: usize = 100;

/// Where a tree is kept.
pub(super) trait Board {
    /// The tree outlives a crash, and so is not rebuilt by the replay.
    const LASTS: bool;

    /// `edit` also gets what every task is told of the whole.
    async fn edit<T>(
        &mut self,
        edit: impl FnOnce(&mut Tree, &str) -> Result<T, RunError>,
    ) -> Result<T, RunError>;
}

pub(super) struct TaskGraphExecutor<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    /// The settings of each task's run.
    pub each: Goal,
    /// Starts the names of its children.
    pub prefix: String,
    /// The most tasks that it may begin, and that their results may add.
    pub starts: usize,
    pub growth: usize,
    /// The files that the tasks changed.
    pub changed: BTreeSet<String>,
}

/// What was taken off the tree in one edit.
#[derive(Default)]
struct Orders {
    tasks: Vec<(Task, Goal)>,
    /// A task that needs the best, and its candidates.
    choice: Option<(Task, Vec<Task>)>,
}

impl TaskGraphExecutor<'_> {
    /// Works until nothing is ready. What is no task's fault, such as a spent budget or a node that
    /// is down, puts that task back, lets the others end, and is then the error.
    pub async fn work<B: Board>(&mut self, board: &mut B) -> Result<(), RunError> {
        let (mut children, mut running) = (self.run.children(), HashMap::<_, String>::new());
        self.each.knows_files_until = Some(Utc::now());
        let mut orders = Orders::default();
        if B::LASTS {
            orders = board.edit(|tree, whole| Ok(self.pick_up(tree, whole))).await?;
        }
        let (mut ended, mut halt) = (None, None);
        loop {
            for (task, goal) in orders.tasks {
                let name = self.name(&task);
                running.insert(children.spawn(&name, Work::Goal(goal)), task.id.clone());
                self.tell(&task, "started", "begins").await;
            }
            let chosen = match orders.choice {
                Some((task, candidates)) => match self.choose(&task, &candidates).await {
                    Ok(best) => Some((task.id, best)),
                    Err(error) => {
                        halt.get_or_insert(error);
                        None
                    }
                },
                None => None,
            };
            let next = board.edit(|tree, whole| {
                chosen.iter().try_for_each(|(task, best)| tree.choose(task, best))?;
                let booked = ended
                    .take()
                    .map(|(task, end): (String, _)| self.book(tree, &task, end, &mut halt));
                let needless = running.iter().filter(|(_, task)| tree.is_needless(task));
                needless.for_each(|(run, _)| children.cancel(run));
                let free = if halt.is_some() {
                    0
                } else {
                    (self.each.parallel as usize).saturating_sub(running.len())
                };
                Ok((booked.transpose()?, self.take(tree, whole, free)?))
            });
            let booked;
            (booked, orders) = next.await?;
            if let Some(task) = booked {
                let how = match task.status {
                    TaskStatus::Done => "is done",
                    TaskStatus::Failed => "failed",
                    _ => "is not done yet",
                };
                self.tell(&task, "ended", how).await;
            }
            if orders.tasks.is_empty() && orders.choice.is_none() {
                if running.is_empty() {
                    return halt.map_or(Ok(()), Err);
                }
                let mut end = children.next().await?;
                self.keep_unverified_result(&mut end).await?;
                ended = running.remove(&end.id).map(|task| (task, end));
            }
        }
    }

    /// Adds an unverified task's result to the error, which is all that its tree keeps of it.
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

    /// What an earlier execution of this run had begun.
    fn pick_up(&mut self, tree: &Tree, whole: &str) -> Orders {
        let own = format!("{}.{}", self.run.id(), self.prefix);
        let is_own =
            |run: &Option<RunId>| run.as_ref().is_some_and(|run| run.as_str().starts_with(&own));
        let mut orders = Orders::default();
        for task in tree.tasks() {
            self.growth = self.growth.saturating_sub(is_own(&task.added_by).into());
            self.starts = self.starts.saturating_sub(is_own(&task.run_id).into());
            if task.status == TaskStatus::Running && is_own(&task.run_id) {
                orders.tasks.push((task.clone(), self.brief(tree, whole, task)));
            }
        }
        orders
    }

    fn take(&mut self, tree: &mut Tree, whole: &str, free: usize) -> Result<Orders, RunError> {
        let mut orders = Orders::default();
        while let Some(mut task) = tree.next().filter(|_| orders.tasks.len() < free).cloned() {
            let candidates: Vec<_> = tree.candidates(&task.id).into_iter().cloned().collect();
            if !candidates.is_empty() {
                orders.choice = Some((task, candidates));
                break;
            }
            let Some(starts) = self.starts.checked_sub(1) else { break };
            (self.starts, task.attempts) = (starts, task.attempts + 1);
            tree.start(&task.id, self.run.id().child(&self.name(&task)))?;
            let goal = self.brief(tree, whole, &task);
            orders.tasks.push((task, goal));
        }
        Ok(orders)
    }

    fn book(
        &mut self,
        tree: &mut Tree,
        task: &str,
        Ended { id, result, .. }: Ended,
        halt: &mut Option<RunError>,
    ) -> Result<Task, RunError> {
        use ErrorCode::{
            Cancelled, ContextLengthExceeded, Internal, InvalidRequest, MaxSteps, Stuck, Unverified,
        };
        match result {
            Ok(Output::Goal(done)) => {
                self.growth -= tree.follow_up(task, &id, &done.next, self.growth)?;
                self.changed.extend(done.artifacts.into_iter().map(|file| file.path));
                tree.finish(task, Ok(&done.result.unwrap_or_default()))?;
            }
            Ok(_) => return Err(RunError::internal("a task gave another kind of result")),
            Err(RunError {
                code:
                    Cancelled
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
                halt.get_or_insert(error);
                tree.release(task)?;
            }
        }
        tree.get(task).cloned()
    }

    fn brief(&self, tree: &Tree, whole: &str, task: &Task) -> Goal {
        let own = format!("{}\n{}", task.title, task.description);
        let goal = match task.fallback.as_ref().filter(|_| task.fell_back) {
            Some(fallback) => {
                format!("{fallback}\nThis takes the place of a task that failed: {own}")
            }
            None => own,
        };
        let mut background =
            format!("This is one task of larger work. Do this task only.\n{whole}\n");
        let parent = task.parent.as_ref().and_then(|parent| tree.get(parent).ok());
        background.extend(parent.map(|parent| format!("It is part of: {}\n", parent.title)));
        let builds_on: Vec<_> = tree
            .prerequisites(&task.id)
            .filter(|other| other.result.is_some())
            .take(RESULTS_SHOWN)
            .collect();
        for other in &builds_on {
            let result = abridged(
                other.result.as_deref().unwrap_or_default(),
                RESULT_BYTES / builds_on.len(),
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
        // A task that only waited for a free place is as much a parallel one as those before it.
        let follows_others = task.attempts > 1
            || task.added_by.is_some()
            || tree.prerequisites(&task.id).next().is_some()
            || parent.is_some_and(|parent| parent.needs == Needs::Any);
        Goal {
            knows_files_until: self.each.knows_files_until.filter(|_| !follows_others),
            goals: vec![goal.trim_end().into()],
            background,
            check: task.check.clone(),
            ..self.each.clone()
        }
    }

    /// The id of the best candidate, or of the first if the reply names none.
    async fn choose(&self, task: &Task, candidates: &[Task]) -> Result<String, RunError> {
        let mut asked = format!("Task: {}\n{}\n", task.title, task.description);
        for (number, candidate) in (1..).zip(candidates) {
            let result = abridged(
                candidate.result.as_deref().unwrap_or_default(),
                RESULT_BYTES / candidates.len(),
            );
            asked += &quoted(&format!("attempt number=\"{number}\""), &result);
        }
        let prompt = Prompt::of(vec![
            Message::new(Role::System, BEST.trim_end()),
            Message::new(Role::User, asked),
        ]);
        let attempts: u32 = candidates.iter().map(|candidate| candidate.attempts).sum();
        let path = format!("best/{}{}-{attempts}", self.prefix, task.number);
        let reply = self
            .run
            .in_time(self.services.models.complete_aside(
                self.run,
                &path,
                route(&self.each),
                &prompt,
            ))
            .await?;
        Ok(candidates[best_of(&reply.text, candidates.len()).unwrap_or(0)].id.clone())
    }

    fn name(&self, task: &Task) -> String {
        format!("{}{}-{}", self.prefix, task.number, task.attempts)
    }

    async fn tell(&self, task: &Task, step: &str, what: &str) {
        let message = format!("Task {} {what}: {}", task.id, excerpt(&task.title, TITLE_CHARS));
        self.run
            .emit_once(format!("{}/{step}", self.name(task)), Event::Progress { message })
            .await;
    }
}

/// The index that follows the last "Best:", or failing that the last one that is named at all.
fn best_of(reply: &str, candidates: usize) -> Option<usize> {
    let index =
        |digits: &str| digits.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < candidates);
    let (reply, parts) = (reply.to_lowercase(), |character: char| !character.is_ascii_digit());
    let labelled =
        reply.rsplit_once("best:").and_then(|(_, rest)| rest.split(parts).find_map(index));
    labelled.or_else(|| reply.rsplit(parts).find_map(index))
}
