//! Tasks whose answers can be checked: keeping them, and having the model sit one.

use ghostswarm_memory as memory;
use ghostswarm_protocol::{
    Check, Checked, ErrorCode, Exam, Finish, Message, Prompt, Reply, Role, RunError, excerpt,
    quoted,
};
use ghostswarm_runs::llm::{PoolName, Route};
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, trials},
};
use sha2::{Digest, Sha256};

use super::sleep::SleepContext;
use crate::{services::Services, swarm, tools::CheckRunner};

const RECALL: &str = include_str!("../../../prompts/recall.md");
const LARGEST_EXAM: usize = 50_000;
/// Of a task, for its digest and its terms.
const TELLING_CHARS: usize = 2000;

/// What an exam's sitting came to.
pub(super) struct Sitting {
    pub passed: bool,
    pub answer: String,
    /// What its check printed.
    pub said: String,
}

/// The same for a task and the start of it, so that a setback's task is known among the exams.
pub(super) fn digest(task: &str) -> String {
    let start: String = task.trim().chars().take(TELLING_CHARS).collect();
    hex::encode(&Sha256::digest(start)[..12])
}

pub(super) fn fits(exam: &Exam) -> bool {
    ghostswarm_protocol::to_json(exam).len() <= LARGEST_EXAM
}

pub(super) async fn admit(exams: &[Exam], services: &Services) -> Result<(), RunError> {
    if exams.len() > trials::MOST_EXAMS as usize {
        return Err(RunError::invalid(
            "tasks",
            format!("an owner may have {} tasks", trials::MOST_EXAMS),
        ));
    }
    for (index, exam) in exams.iter().enumerate() {
        let has_answer = exam.answer.as_ref().is_some_and(|answer| !answer.trim().is_empty());
        if exam.task.trim().is_empty() || has_answer == exam.check.is_some() || !fits(exam) {
            let why = format!(
                "`tasks[{index}]` must have a `task`, one of `answer` and `check`, and at most {LARGEST_EXAM} bytes"
            );
            return Err(RunError::invalid(&format!("tasks[{index}]"), why));
        }
        if let Some(check) = &exam.check {
            swarm::admit(check, services).await?;
        }
    }
    Ok(())
}

pub(super) fn keep(db: &Tx, space: Space, exam: &Exam) -> store::Result<()> {
    let exam = &memory::secrets::mask_fields(exam.clone());
    let mut terms = memory::terms(&excerpt(&exam.task, TELLING_CHARS));
    terms.sort();
    terms.dedup();
    trials::add_exam(db, space, &digest(&exam.task), &terms.join(" "), exam)
}

impl SleepContext<'_> {
    /// `None` if the node refuses this prompt, which trying again would not mend.
    pub async fn ask(self, path: &str, prompt: &Prompt) -> Result<Option<Reply>, RunError> {
        let route = Route { pool: PoolName::Background, node: None };
        match self.services.models.complete_aside(self.run, path, route, prompt).await {
            Err(error)
                if matches!(
                    error.code,
                    ErrorCode::ContextLengthExceeded | ErrorCode::InvalidRequest
                ) =>
            {
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }

    /// One call, with no tools. A `lesson` is shown as recall would show it.
    pub async fn sit(
        self,
        path: &str,
        exam: &Exam,
        lesson: Option<&str>,
    ) -> Result<Sitting, RunError> {
        let recalled =
            lesson.map(|lesson| format!("\n\n{}", quoted("memory", &format!("{RECALL}{lesson}"))));
        let mut prompt = Prompt::of(vec![Message::new(
            Role::User,
            format!("{}{}", exam.task, recalled.unwrap_or_default().trim_end()),
        )]);
        prompt.instruct(exam.system.as_deref().unwrap_or_default());
        prompt.instruct(swarm::briefing_for(exam.check.as_ref()).trim_end());
        let reply = self.ask(path, &prompt).await?.unwrap_or_default();
        let truncated = reply.finish != Finish::Stop;
        let answer = if exam.check.is_some() {
            swarm::candidate(&reply.text, truncated)
        } else {
            swarm::final_answer(&reply.text).filter(|_| !truncated)
        };
        let (passed, said) = match (&answer, &exam.check, &exam.answer) {
            (Some(answer), Some(check), _) => {
                self.check(check, answer).await.map(|checked| (checked.passed, checked.output))?
            }
            (Some(answer), _, Some(right)) => (swarm::same_answer(answer, right), String::new()),
            _ => (false, "It gave no answer.".into()),
        };
        Ok(Sitting { passed, answer: answer.unwrap_or_default(), said })
    }

    /// In an empty workspace, which is thrown away.
    pub async fn check(self, check: &Check, answer: &str) -> Result<Checked, RunError> {
        let answer = (check.answer_file.as_str(), answer);
        CheckRunner::from(check).run_on_answer(self.run, &self.services, None, answer).await
    }
}
