//! What the project and task routes check first: who owns a project, and whether its tasks' checks
//! can run.

use ghostswarm_agents::tools::CheckRunner;
use ghostswarm_protocol::{GoalCheck, Owner};

use crate::{
    http::{caller::Caller, error::ApiError},
    state::State,
};

/// Returns a project's owner, or a 404 if the caller may not act for that owner.
pub async fn owner(caller: &Caller, state: &State, id: &str) -> Result<Owner, ApiError> {
    caller.authorize_or_404(state.runtime.services.projects.owner_of(id).await?, "project", id)
}

/// Refuses checks that the server could not run.
pub async fn validate_checks(state: &State, checks: Vec<&GoalCheck>) -> Result<(), ApiError> {
    for check in checks {
        CheckRunner::from(check).admit(&state.runtime.services).await?;
    }
    Ok(())
}
