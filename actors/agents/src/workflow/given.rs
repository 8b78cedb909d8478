//! A checked goal's snapshot of its workspace, from which its check takes the tests as they were given.

use std::collections::BTreeSet;

use ghostswarm_protocol::{Goal, GoalCheck, RunError, excerpt};
use ghostswarm_runs::{run::Run, sandbox::Workspace};

use crate::{services::Services, tools, tools::CheckRunner};

const LISTED_CHARS: usize = 500;

/// It has the name of a swarm's source, so that it too is deleted with its run.
pub(super) fn snapshot(run: &Run, services: &Services) -> Workspace {
    services.workspaces.of_run(run.owner(), &run.id().child("source"))
}

pub(super) fn listed(paths: &BTreeSet<String>) -> String {
    excerpt(&Vec::from_iter(paths.iter().map(String::as_str)).join(", "), LISTED_CHARS)
}

/// The tests of a goal that has a check.
pub(super) struct GivenTests<'a> {
    pub run: &'a Run,
    pub services: &'a Services,
    pub goal: &'a Goal,
    pub check: &'a GoalCheck,
    pub workspace: &'a Workspace,
}

impl GivenTests<'_> {
    /// Whether edits to the tests are undone when the goal ends. That is so where others use the
    /// workspace later, since a retry or the next goal would take an edited test as given.
    pub fn are_restored(&self) -> bool {
        !self.check.allow_test_changes && self.workspace.holder() != Some(self.run.id())
    }

    /// Gives the edits to the tests, and the copies kept of those that it has undone. Of the files
    /// that still exist, it looks only at those for which `is_agents` holds, since a person or
    /// another run may have changed the others.
    pub async fn settle(
        &self,
        known: &BTreeSet<String>,
        is_agents: impl Fn(&String) -> bool,
    ) -> Result<(BTreeSet<String>, Vec<String>), RunError> {
        let given = snapshot(self.run, self.services);
        let mut edits = CheckRunner::from(self.check)
            .test_edits(&given, self.workspace, &self.goal.goals.join("\n"))
            .await?;
        edits.extend(known.iter().cloned());
        if let Some(output) = &self.goal.output {
            edits.remove(&Workspace::normal_path(output)?);
        }
        for file in self.workspace.list_only(edits.clone()).await? {
            if !is_agents(&file.path) {
                edits.remove(&file.path);
            }
        }
        let mut copies = Vec::new();
        if self.are_restored() && !edits.is_empty() {
            copies = tools::undo_edits(&given, self.workspace, &edits).await?;
        }
        Ok((edits, copies))
    }
}
