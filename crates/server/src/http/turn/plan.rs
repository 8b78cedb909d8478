//! Decides which run answers a request: an agent's or a swarm's.

use actix_web::HttpRequest;
use ghostswarm_agents::{projects, swarm};
use ghostswarm_protocol::{Anonymous, ChatTurn, MemoryOptions, NamedAgent, Prompt, RunId, Work};
use ghostswarm_runs::run::NewRun;

use super::metadata_request;
use crate::{
    http::{
        caller::Caller,
        error::ApiError,
        jobs,
        jobs::JobRequest,
        models::{AGENT_MODEL, ModelKind, SWARM_MODEL, model_kind},
    },
    state::State,
};

/// Builds the run that answers a prompt. `previous` is the turn that the client says it continues.
pub async fn plan(
    caller: &Caller,
    state: &State,
    request: &HttpRequest,
    model: &str,
    mut ghost: JobRequest,
    mut prompt: Prompt,
    previous: Option<RunId>,
) -> Result<(NewRun, Work), ApiError> {
    let conversation = conversation(request)?;
    if ghost.webhook.is_some() {
        let message =
            "a chat has no `webhook`, since it ends with its connection; submit a job or a goal";
        return Err(ApiError::invalid("webhook", message));
    }
    let settings = &caller.current.settings;
    let agent = match model_kind(model, &settings.agents)? {
        ModelKind::Agent => None,
        ModelKind::Swarm(strategy) => {
            ghost.strategy.get_or_insert(strategy);
            None
        }
        ModelKind::Named(agent) => Some(agent),
    };
    let mut new = NewRun {
        owner: caller.owner(ghost.user.as_deref())?,
        budget: ghost.budget()?,
        title: None,
    };
    prompt.join_system_messages();
    ghost.extend(&mut prompt);

    let is_metadata_request = metadata_request::matches_prompt(&prompt.question());
    if let Some(agent) = agent {
        apply_agent(agent, &mut ghost)?;
        prompt.instruct(if is_metadata_request { "" } else { agent.instructions.trim() });
    }
    if is_metadata_request {
        prompt.tools.clear();
        ghost.tools = Some(Vec::new());
    }
    let is_anonymous = caller.is_anonymous(ghost.user.as_deref());
    let anonymous = (is_anonymous && !is_metadata_request)
        .then(|| Anonymous { conversation: conversation.clone(), previous });
    let memory = caller
        .remembering(
            !is_anonymous && !is_metadata_request && ghost.memory != Some(false),
            new.budget,
        )
        .map(|how| MemoryOptions { conversation, keep: true, ..how });
    if is_metadata_request || !ghost.is_for_swarm() || projects::is_command(&prompt) {
        return Ok((
            new,
            Work::Chat(ChatTurn {
                prompt,
                node: ghost.node,
                is_metadata_request,
                tools: ghost.tools,
                files: ghost.files,
                memory,
                verify: caller.current.settings.verify,
                anonymous,
            }),
        ));
    }
    if !prompt.tools.is_empty() {
        return Err(ApiError::invalid(
            "tools",
            format!(
                "a swarm cannot call a client's `tools`; leave them out, or use the model `{AGENT_MODEL}`"
            ),
        ));
    }
    new.budget.seconds.get_or_insert(settings.chat_time.as_secs_f64());
    let names_tools = ghost.tools.is_some();
    let mut job = ghost.job(prompt, memory, settings)?;
    job.anonymous = anonymous;
    if !names_tools {
        Box::pin(swarm::add_default_tools(&mut job, &state.runtime.services)).await;
    }
    jobs::check_files(&job)?;
    Ok((new, Work::Swarm(job)))
}

/// Applies a named agent's node and tools to a request. The request can narrow the agent's tools,
/// but cannot add to them.
fn apply_agent(agent: &NamedAgent, ghost: &mut JobRequest) -> Result<(), ApiError> {
    if ghost.agents.is_some() {
        let message = format!("`agents` needs the model `{AGENT_MODEL}` or `{SWARM_MODEL}`");
        return Err(ApiError::invalid("agents", message));
    }
    ghost.node = agent.node.clone().or(ghost.node.take());
    ghost.tools = Some(match (agent.tools.clone(), ghost.tools.take()) {
        (Some(own), Some(requested)) => {
            own.into_iter().filter(|tool| requested.contains(tool)).collect()
        }
        (own, requested) => own.or(requested).unwrap_or_default(),
    });
    Ok(())
}

fn conversation(request: &HttpRequest) -> Result<Option<String>, ApiError> {
    const HEADER: &str = "X-Ghost-Conversation";
    const MAX_BYTES: usize = 500;
    let Some(value) = request
        .headers()
        .get(HEADER)
        .map(|value| value.as_bytes().trim_ascii())
        .filter(|value| !value.is_empty())
    else {
        return Ok(None);
    };
    let name = str::from_utf8(value).ok().filter(|name| name.len() <= MAX_BYTES);
    name.map(|name| Some(name.into())).ok_or_else(|| {
        ApiError::invalid(HEADER, format!("{HEADER} must be UTF-8 of at most {MAX_BYTES} bytes"))
    })
}
