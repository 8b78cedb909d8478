//! Trial tasks, whose answers can be checked: validating them, storing them, and having the model
//! attempt one.

use ghostswarm_memory as memory;
use ghostswarm_protocol::{Finish, Message, Prompt, Role, RunError, TrialTask, excerpt, quoted};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, trials},
};
use sha2::{Digest, Sha256};

use super::context::SleepContext;
use crate::{services::Services, swarm};

const RECALL: &str = include_str!("../../../prompts/recall.md");
const MAX_TASK_BYTES: usize = 50_000;
/// Only this many characters at the start of a task go into its digest and its search terms.
const DIGEST_CHARS: usize = 2000;

/// The result of one attempt at a trial task.
pub(super) struct TaskAttempt {
    pub passed: bool,
    pub answer: String,
    /// What the task's check printed.
    pub check_output: String,
}

/// Hashes the start of a task. A failure case stores only an excerpt of its task, which must still
/// match the trial task that has the whole text.
pub(super) fn digest(task: &str) -> String {
    let start: String = task.trim().chars().take(DIGEST_CHARS).collect();
    hex::encode(&Sha256::digest(start)[..12])
}

pub(super) fn fits(trial_task: &TrialTask) -> bool {
    ghostswarm_protocol::to_json(trial_task).len() <= MAX_TASK_BYTES
}

pub(super) async fn validate(tasks: &[TrialTask], services: &Services) -> Result<(), RunError> {
    if tasks.len() > trials::MAX_TRIAL_TASKS as usize {
        return Err(RunError::invalid(
            "tasks",
            format!("an owner may have {} tasks", trials::MAX_TRIAL_TASKS),
        ));
    }
    for (index, trial_task) in tasks.iter().enumerate() {
        let has_answer = trial_task.answer.as_ref().is_some_and(|answer| !answer.trim().is_empty());
        if trial_task.task.trim().is_empty()
            || has_answer == trial_task.check.is_some()
            || !fits(trial_task)
        {
            let why = format!(
                "`tasks[{index}]` must have a `task`, one of `answer` and `check`, and at most {MAX_TASK_BYTES} bytes"
            );
            return Err(RunError::invalid(&format!("tasks[{index}]"), why));
        }
        if let Some(check) = &trial_task.check {
            swarm::admit_check(check, services).await?;
        }
    }
    Ok(())
}

/// Stores a trial task, with its secrets masked.
pub(super) fn save(db: &Tx, id_range: OwnerIdRange, trial_task: &TrialTask) -> store::Result<()> {
    let trial_task = &memory::secrets::mask_fields(trial_task.clone());
    let mut terms = memory::terms(&excerpt(&trial_task.task, DIGEST_CHARS));
    terms.sort();
    terms.dedup();
    trials::add_trial_task(db, id_range, &digest(&trial_task.task), &terms.join(" "), trial_task)
}

impl SleepContext<'_> {
    /// Has the model attempt a task in one call, with no tools. A `lesson` is shown in the form in
    /// which recall would show it.
    pub async fn attempt(
        self,
        path: &str,
        trial_task: &TrialTask,
        lesson: Option<&str>,
    ) -> Result<TaskAttempt, RunError> {
        let recalled =
            lesson.map(|lesson| format!("\n\n{}", quoted("memory", &format!("{RECALL}{lesson}"))));
        let mut prompt = Prompt::of(vec![Message::new(
            Role::User,
            format!("{}{}", trial_task.task, recalled.unwrap_or_default().trim_end()),
        )]);
        prompt.instruct(trial_task.system.as_deref().unwrap_or_default());
        prompt.instruct(swarm::answer_instructions(trial_task.check.as_ref()).trim_end());
        let reply = self.complete(path, &prompt).await?.unwrap_or_default();
        let truncated = reply.finish != Finish::Stop;
        let answer = if trial_task.check.is_some() {
            swarm::candidate(&reply.text, truncated)
        } else {
            swarm::final_answer(&reply.text).filter(|_| !truncated)
        };
        let (passed, check_output) = match (&answer, &trial_task.check, &trial_task.answer) {
            (Some(answer), Some(check), _) => {
                self.check(check, answer).await.map(|checked| (checked.passed, checked.output))?
            }
            (Some(answer), _, Some(right)) => {
                (swarm::same_answer(&trial_task.task, answer, right), String::new())
            }
            _ => (false, "It gave no answer.".into()),
        };
        Ok(TaskAttempt { passed, answer: answer.unwrap_or_default(), check_output })
    }
}
