//! Protects the tests of a goal that has a check. The workspace is copied when the goal starts, and
//! the check takes the original tests from that snapshot.

use std::collections::BTreeSet;

use ghostswarm_protocol::{Goal, GoalCheck, RunError, excerpt};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use crate::{services::Services, tools, tools::CheckRunner};

const LISTED_CHARS: usize = 500;

/// Returns the workspace that holds the snapshot. It is named like a swarm's source workspace, so
/// that it too is deleted with its run.
pub(super) fn snapshot(run: &Run, services: &Services) -> Workspace {
    services.workspaces.of_run(run.owner(), &run.id().child("source"))
}

pub(super) fn format_paths(paths: &BTreeSet<String>) -> String {
    excerpt(&Vec::from_iter(paths.iter().map(String::as_str)).join(", "), LISTED_CHARS)
}

/// The tests of a goal that has a check, as they were when the goal started.
pub(super) struct OriginalTests<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    pub goal: &'a Goal,
    pub check: &'a GoalCheck,
    pub workspace: &'a Workspace,
}

impl OriginalTests<'_> {
    /// Whether edits to the tests are undone when the goal ends. They are undone in a workspace
    /// that outlives the run, because a retry or the next goal would take an edited test for the
    /// original.
    pub fn are_restored(&self) -> bool {
        !self.check.allow_test_changes && self.workspace.holder() != Some(self.run.id())
    }

    /// Undoes the edits to the tests if `are_restored` holds. Returns the edited paths, and the
    /// paths of the copies kept of the undone edits. A file that still exists counts only if
    /// `was_changed_by_agent` holds for it, because a person or another run may have changed it.
    pub async fn reconcile(
        &self,
        known: &BTreeSet<String>,
        was_changed_by_agent: impl Fn(&String) -> bool,
    ) -> Result<(BTreeSet<String>, Vec<String>), RunError> {
        let original = snapshot(self.run, self.services);
        let mut edits = CheckRunner::from(self.check)
            .test_edits(&original, self.workspace, &self.goal.goals.join("\n"))
            .await?;
        edits.extend(known.iter().cloned());
        if let Some(output) = &self.goal.output {
            edits.remove(&Workspace::normal_path(output)?);
        }
        for file in self.workspace.list_only(edits.clone()).await? {
            if !was_changed_by_agent(&file.path) {
                edits.remove(&file.path);
            }
        }
        let mut copies = Vec::new();
        if self.are_restored() && !edits.is_empty() {
            copies = tools::undo_edits(&original, self.workspace, &edits).await?;
        }
        Ok((edits, copies))
    }
}
