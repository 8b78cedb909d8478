//! A chat's part in projects: `/project` commands, and the active project as its context.

use ghostswarm_protocol::{
    ChatOutput, ChatTurn, Content, Delta, Goal, MemoryOptions, Part, Prompt, Role, RunError, quoted,
};
use ghostswarm_runs::run::Run;

use super::taint::allow_given_urls;
use crate::{projects, projects::Projects};

const PREFACE: &str = include_str!("../../../prompts/project.md");
const NEEDS_USER: &str =
    "Projects belong to a user, and this chat names none. Send `user`, or use a personal key.";

/// Whether a person typed this turn. A schedule's run and a client's request for a title do not
/// count.
fn is_typed(run: &Run, turn: &ChatTurn) -> bool {
    run.id().is_root() && !run.is_resumable() && !turn.is_metadata_request
}

/// Executes a `/project` command and returns its reply. Returns `None` for any other turn.
pub(super) async fn command(
    run: &Run,
    turn: &ChatTurn,
    projects: &Projects,
) -> Result<Option<ChatOutput>, RunError> {
    if !is_typed(run, turn) || !projects::is_command(&turn.prompt) {
        return Ok(None);
    }
    let memory = turn.memory.as_ref().map(|_| MemoryOptions::default());
    let each =
        Goal { tools: turn.tools.clone(), node: turn.node.clone(), memory, ..Goal::default() };
    let text = match turn.anonymous {
        Some(_) => NEEDS_USER.to_owned(),
        None => Box::pin(projects.run_command(run, &turn.prompt.question(), each)).await?,
    };
    run.send_delta(Delta::Text(text.clone())).await;
    Ok(Some(ChatOutput { text, ..ChatOutput::default() }))
}

/// Returns the id of the owner's active project, if it applies to this turn.
pub(super) async fn active(
    run: &Run,
    turn: &ChatTurn,
    projects: &Projects,
) -> Result<Option<String>, RunError> {
    if is_typed(run, turn) && turn.files.is_none() && turn.anonymous.is_none() {
        projects.active(run.owner()).await
    } else {
        Ok(None)
    }
}

/// Appends a project's state to the newest user message. All earlier messages stay unchanged, so
/// that the provider's prompt cache still applies.
pub(crate) async fn add_to_prompt(
    run: &Run,
    id: &str,
    projects: &Projects,
    prompt: &mut Prompt,
) -> Result<(), RunError> {
    projects.propagate_taint(run, id, false).await?;
    if run.is_tainted() {
        allow_given_urls(run, &prompt.messages);
    }
    let status_text = projects.open(run.owner(), id).await?.status_text();
    let text = quoted("context", &format!("{PREFACE}{status_text}")).trim_end().to_owned();
    match prompt
        .messages
        .iter_mut()
        .rfind(|message| message.role == Role::User)
        .map(|newest| &mut newest.content)
    {
        Some(Content::Parts(parts)) => parts.push(Part::Text { text }),
        Some(content) => *content = Content::Text(format!("{}\n\n{text}", content.text())),
        None => {}
    }
    Ok(())
}
