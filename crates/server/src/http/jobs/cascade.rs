//! Finds the cascade that a request names, and adapts a chat to it.

use ghostswarm_protocol::{Cascade, CascadePlan, Owner, Prompt, Role, RunError};
use ghostswarm_store::cascades;
use serde_json::Value;

use crate::{http::error::ApiError, state::State};

pub async fn find(
    name: &str,
    owner: &Owner,
    state: &State,
) -> Result<(Cascade, CascadePlan), ApiError> {
    let (owner, wanted) = (owner.clone(), name.to_owned());
    let found = state.runtime.store.read(move |db| cascades::find(db, &owner, &wanted)).await?;
    Ok(found.ok_or_else(|| RunError::not_found("cascade", name).about("cascade"))?)
}

/// Makes a chat's prompt as like the fitted ones as it can be, and returns warnings on the rest.
/// `system` and `format` are the cascade's, which are added later.
pub fn adapt_chat(
    prompt: &mut Prompt,
    system: Option<&str>,
    format: Option<&Value>,
) -> Result<Vec<String>, ApiError> {
    if prompt.sampling.structured() && prompt.sampling.response_format.as_ref() != format {
        return Err(not_fitted_for("response_format"));
    }
    let mut warnings = Vec::new();
    if !prompt.tools.is_empty() {
        (prompt.tools, prompt.tool_choice, prompt.parallel_tool_calls) = (Vec::new(), None, None);
        warnings.push("`tools` is left out, because a cascade calls no tools of the client".into());
    }
    prompt.messages.retain(|it| it.role != Role::System || Some(&*it.content.text()) != system);
    if prompt.messages.len() > 1 {
        let why = "the cascade was fitted without these instructions and earlier messages, so its confidence may be off";
        warnings.push(why.into());
    }
    Ok(warnings)
}

pub fn not_fitted_for(param: &str) -> ApiError {
    let message = format!("a cascade runs as it was fitted; leave out `{param}`, or fit another");
    ApiError::invalid(param, message)
}
