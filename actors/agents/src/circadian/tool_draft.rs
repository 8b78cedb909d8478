//! Asking a model to turn a procedure into a script, and reading its reply.

use ghostswarm_protocol::{
    ErrorCode, Finish, Message, Prompt, Role, RunError, Script, excerpt, quoted, structured::Format,
};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::Run,
};
use ghostswarm_store::memory::repeated_code::RepeatedCode;
use serde_json::{Value, json};

use crate::services::Services;

const INSTRUCTIONS: &str = include_str!("../../../prompts/graduate.md");
const RETRY_INSTRUCTIONS: &str = include_str!("../../../prompts/graduate_again.md");
const ROUTE: Route<'_> = Route { pool: PoolName::Background, node: None };

pub enum Draft {
    Written(Script),
    /// The model judged that the procedure is not worth a tool.
    Declined,
    Unusable(String),
}

pub async fn write(
    run: &Run,
    services: &Services,
    procedure: &RepeatedCode,
) -> Result<Draft, RunError> {
    let path = format!("graduation/{}/{}", procedure.code_fingerprint, procedure.tries);
    let reply = match services.models.complete_silently(run, &path, ROUTE, &prompt(procedure)).await
    {
        Ok(reply) => reply,
        // A later sleep would be refused too, so this counts as a failed draft.
        Err(RunError {
            code: ErrorCode::ContextLengthExceeded | ErrorCode::InvalidRequest,
            ..
        }) => return Ok(Draft::Unusable("the model's server refused the request".into())),
        Err(error) => return Err(error),
    };
    let object = Format::by_schema(&json!({"type": "object"})).await?;
    let object = object.map_err(|why| RunError::internal(&why))?;
    let found = object.read(&reply.text, reply.finish == Finish::Length).await;
    Ok(found.and_then(|json| read(&json)).unwrap_or_else(|why| {
        Draft::Unusable(format!("the reply is not the JSON asked for: {}", excerpt(&why, 300)))
    }))
}

/// The prompt holds the procedure's code and our own description of the last failure. It never
/// holds the output of any code, which is untrusted.
fn prompt(RepeatedCode { samples, last_failure, .. }: &RepeatedCode) -> Prompt {
    let mut parts = samples.clone();
    parts.dedup();
    parts.extend(
        last_failure
            .as_ref()
            .map(|last_failure| quoted("fault", last_failure) + RETRY_INSTRUCTIONS),
    );
    Prompt::of(vec![
        Message::new(Role::System, INSTRUCTIONS.trim_end()),
        Message::new(Role::User, parts.concat().trim_end()),
    ])
}

fn read(json: &str) -> Result<Draft, String> {
    let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    if value["skip"] == true {
        return Ok(Draft::Declined);
    }
    serde_path_to_error::deserialize(value).map(Draft::Written).map_err(|error| error.to_string())
}
