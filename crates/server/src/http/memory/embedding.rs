//! The `wait` option of the routes that add to memory.

use ghostswarm_protocol::Owner;

use crate::{http::error::ApiError, state::State};

/// If `wait` is true, waits until the owner's memories are embedded. Returns a warning if embedding
/// could not finish.
pub async fn wait_for_embedding(
    state: &State,
    owner: &Owner,
    wait: Option<bool>,
) -> Result<Option<String>, ApiError> {
    Ok(if wait == Some(true) { state.memory().until_embedded(owner).await? } else { None })
}
