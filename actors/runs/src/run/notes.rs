//! What a run's client is told beside the result: warnings, models and files.

use std::sync::Arc;

use ghostswarm_protocol::RunId;

/// A run keeps this many distinct warnings. Further ones stay in the events of their own run.
const MAX_WARNINGS: usize = 50;
const MAX_FILES: usize = 200;

/// A file that a run made for its client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MadeFile {
    /// The run or project whose workspace holds the file, or `None` for the owner's own.
    pub holder: Option<RunId>,
    pub path: String,
}

/// The notes of a run and its descendants. They are kept in memory, so that they also reach the
/// client of a run that is not stored.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub warnings: Vec<String>,
    /// The models that wrote text for the run, in the order of their first replies.
    pub models: Vec<Arc<str>>,
    /// The files so far, oldest first. A later step of the run may have deleted some of them.
    pub files: Vec<MadeFile>,
}

impl Notes {
    /// Adds a warning, and returns whether it is new.
    pub(super) fn warn(&mut self, message: &str) -> bool {
        let is_new = self.warnings.len() < MAX_WARNINGS
            && !self.warnings.iter().any(|known| known == message);
        self.warnings.extend(is_new.then(|| message.to_owned()));
        is_new
    }

    pub(super) fn made(&mut self, file: MadeFile) {
        self.files.retain(|known| *known != file);
        if self.files.len() == MAX_FILES {
            self.files.remove(0);
        }
        self.files.push(file);
    }

    pub(super) fn answered(&mut self, model: Arc<str>) {
        if !self.models.contains(&model) {
            self.models.push(model);
        }
    }
}
