//! What a run's client is told beside the result: the warnings, and the models that answered.

use std::sync::Arc;

/// A run keeps this many distinct warnings. Further ones stay in the events of their own run.
const MAX_WARNINGS: usize = 50;

/// The notes of a run and its descendants. They are kept in memory, so that they also reach the
/// client of a run that is not stored.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub warnings: Vec<String>,
    /// The models that wrote text for the run, in the order of their first replies.
    pub models: Vec<Arc<str>>,
}

impl Notes {
    /// Adds a warning, and returns whether it is new.
    pub(super) fn warn(&mut self, message: &str) -> bool {
        let is_new = self.warnings.len() < MAX_WARNINGS
            && !self.warnings.iter().any(|known| known == message);
        self.warnings.extend(is_new.then(|| message.to_owned()));
        is_new
    }

    pub(super) fn answered(&mut self, model: Arc<str>) {
        if !self.models.contains(&model) {
            self.models.push(model);
        }
    }
}
