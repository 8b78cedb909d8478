//! Renders a task tree as text, for a person or a model.

use ghostswarm_protocol::{Task, TaskCounts, TaskStatus, excerpt};

use super::Tree;

const TITLE_CHARS: usize = 120;

impl Tree {
    /// Returns the count of finished tasks, and a list of at most `limit` unfinished ones. Tasks
    /// that need a person's attention come first.
    pub fn summary(&self, limit: usize) -> String {
        let mut counts = TaskCounts::default();
        self.tasks.iter().for_each(|task| counts.add(task.status, 1));
        if counts.total == 0 {
            return "There are no tasks yet.".into();
        }
        let skipped = if counts.skipped > 0 {
            format!(", and {} skipped", counts.skipped)
        } else {
            String::new()
        };
        let order =
            [TaskStatus::Failed, TaskStatus::Waiting, TaskStatus::Running, TaskStatus::Pending];
        let left = order
            .into_iter()
            .flat_map(|status| self.tasks.iter().filter(move |task| task.status == status));
        format!(
            "Tasks done: {} of {}{skipped}.{}",
            counts.done,
            counts.total,
            self.lines(left.collect(), limit, TITLE_CHARS)
        )
    }

    /// Lists the first `limit` tasks, each with at most `result_chars` characters of its result.
    pub fn outline(&self, limit: usize, result_chars: usize) -> String {
        self.lines(self.tasks.iter().collect(), limit, result_chars).trim_start().into()
    }

    fn lines(&self, tasks: Vec<&Task>, limit: usize, result_chars: usize) -> String {
        let flat = |text: &str, chars| excerpt(text.trim(), chars).replace(['\r', '\n'], " ");
        let mut text = String::new();
        for task in tasks.iter().take(limit) {
            text += &format!(
                "\n- {} [{}] {}",
                task.id,
                task.status.as_str(),
                flat(&task.title, TITLE_CHARS)
            );
            text.extend(task.parent.iter().map(|parent| format!(" (part of {parent})")));
            let missing = self.prerequisites(&task.id).find(|other| !other.status.is_met());
            text.extend(missing.map(|other| format!(" (after {})", other.id)));
            text.extend(
                task.result.iter().map(|result| format!(": {}", flat(result, result_chars))),
            );
        }
        text.extend((tasks.len() > limit).then(|| format!("\n- and {} more", tasks.len() - limit)));
        text
    }
}
