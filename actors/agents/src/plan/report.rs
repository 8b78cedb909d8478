//! A tree in words, for a person or a model.

use ghostswarm_protocol::{Task, TaskCounts, TaskStatus, excerpt};

use super::Tree;

const TITLE_CHARS: usize = 120;

impl Tree {
    /// How far it is, and the first `most` of the tasks that are left, those that need a person first.
    pub fn summary(&self, most: usize) -> String {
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
            self.lines(left.collect(), most, TITLE_CHARS)
        )
    }

    /// The first `most` tasks, each with so many characters of its result.
    pub fn outline(&self, most: usize, result_chars: usize) -> String {
        self.lines(self.tasks.iter().collect(), most, result_chars).trim_start().into()
    }

    fn lines(&self, tasks: Vec<&Task>, most: usize, result_chars: usize) -> String {
        let flat = |text: &str, chars| excerpt(text.trim(), chars).replace(['\r', '\n'], " ");
        let mut text = String::new();
        for task in tasks.iter().take(most) {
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
        text.extend((tasks.len() > most).then(|| format!("\n- and {} more", tasks.len() - most)));
        text
    }
}
