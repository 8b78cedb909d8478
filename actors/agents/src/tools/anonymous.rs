//! The tools that an anonymous chat lacks, because they reach what its key's owner has stored.

use ghostswarm_memory as memory;
use ghostswarm_protocol::lock;
use ghostswarm_runs::run::Run;

use super::{
    Toolbox, Typed,
    projects::{ManageProjects, ManageTasks},
    schedules::ManageSchedules,
};

impl Toolbox {
    /// Marks a chat and all runs below it as anonymous, or ends that. A chat is never resumed, so
    /// the mark need not be stored.
    pub(crate) fn set_anonymous(&self, chat: &Run, is_anonymous: bool) {
        let mut chats = lock(&self.anonymous);
        if is_anonymous {
            chats.insert(chat.id().clone());
        } else {
            chats.remove(chat.id());
        }
    }

    /// Whether `run` belongs to an anonymous chat, and the tool of that name needs a user.
    pub(crate) fn withholds(&self, run: &Run, name: &str) -> bool {
        let root = run.id().lineage().last().unwrap_or_default();
        let is_anonymous = lock(&self.anonymous).contains(root);
        is_anonymous
            && match self.find(name) {
                Some(tool) => needs_user(tool.spec().name()),
                // Any other name is a pattern, or else one of the owner's skills.
                None => !name.ends_with('*'),
            }
    }
}

fn needs_user(name: &str) -> bool {
    memory::is_tool(name)
        || [ManageProjects::NAME, ManageTasks::NAME, ManageSchedules::NAME].contains(&name)
}
