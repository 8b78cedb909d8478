//! Decides which run answers a request: a plain call, an agent's turn or a swarm's.

use actix_web::HttpRequest;
use ghostswarm_agents::projects;
use ghostswarm_protocol::{Anonymous, ChatTurn, MemoryOptions, NamedAgent, Work};
use ghostswarm_runs::run::NewRun;

use super::{metadata_request, options::TurnRequest, plain, tools};
use crate::{
    http::{
        caller::Caller,
        error::ApiError,
        jobs,
        jobs::JobRequest,
        models::{AGENT_MODEL, ModelKind, SWARM_MODEL},
    },
    state::State,
};

/// Returns the work that answers a request, and the warnings about the request.
pub async fn plan(
    caller: &Caller,
    state: &State,
    request: &HttpRequest,
    kind: ModelKind<'_>,
    asked: TurnRequest,
    new: &mut NewRun,
) -> Result<(Work, Vec<String>), ApiError> {
    let TurnRequest { mut ghost, mut prompt, previous, mut hosted_tools, mut warnings, .. } = asked;
    let conversation = conversation(request)?;
    if ghost.webhook.is_some() {
        let message =
            "a chat has no `webhook`, since it ends with its connection; submit a job or a goal";
        return Err(ApiError::invalid("webhook", message));
    }
    let (settings, services) = (&caller.current.settings, &state.runtime.services);
    let anonymous = caller
        .is_anonymous(ghost.user.as_deref())
        .then(|| Anonymous { conversation: conversation.clone(), previous });
    let agent = match kind {
        ModelKind::Plain(model) => {
            let why = "a plain call has none of the server's tools";
            warnings.extend(hosted_tools.iter().map(|name| tools::left_out(name, why)));
            return Ok((Work::Chat(plain::turn(model, ghost, prompt, anonymous)?), warnings));
        }
        ModelKind::Agent => None,
        ModelKind::Swarm(strategy) => {
            ghost.strategy.get_or_insert(strategy);
            None
        }
        ModelKind::Cascade(name) => {
            ghost.cascade = Some(name);
            None
        }
        ModelKind::Named(agent) => Some(agent),
    };
    if ghost.cascade.is_some() {
        Box::pin(ghost.load_cascade(&new.owner, state)).await?;
        let (system, format) = (ghost.system.as_deref(), ghost.response_format.as_ref());
        warnings.extend(jobs::adapt_chat(&mut prompt, system, format)?);
        let why = "a cascade has only the tools that it was fitted with";
        warnings.extend(hosted_tools.drain(..).map(|name| tools::left_out(&name, why)));
        ghost.memory.get_or_insert(false);
    }
    warnings.extend(plain::remove_its_options(&mut prompt));
    hosted_tools.extend(tools::take_web_search(&mut prompt, &mut warnings));
    prompt.join_system_messages();
    ghost.extend(&mut prompt);

    let is_metadata_request = metadata_request::matches_prompt(&prompt.question());
    warnings.extend(Box::pin(tools::keep_available(&mut hosted_tools, services)).await);
    // An agent that must keep to a format has no tools unless they are named.
    if ghost.tools.is_some()
        || (agent.is_none() && prompt.sampling.structured() && !hosted_tools.is_empty())
    {
        ghost.tools.get_or_insert_default().extend(hosted_tools.iter().cloned());
    }
    if let Some(agent) = agent {
        apply_agent(agent, &mut ghost)?;
        let lacking = hosted_tools
            .iter()
            .filter(|name| !ghost.tools.iter().flatten().any(|own| own == *name));
        warnings.extend(lacking.map(|name| tools::left_out(name, "this agent does not have it")));
        prompt.instruct(if is_metadata_request { "" } else { agent.instructions.trim() });
    }
    if is_metadata_request {
        prompt.tools.clear();
        ghost.tools = Some(Vec::new());
    }
    let remembers = anonymous.is_none() && !is_metadata_request && ghost.memory != Some(false);
    let memory = caller.remembering(remembers, new.budget).map(|how| MemoryOptions {
        conversation,
        keep: true,
        ..how
    });
    let has_own_files = tools::has_own_files(request, &prompt, &ghost);
    if is_metadata_request || !ghost.is_for_swarm() || projects::is_command(&prompt) {
        let turn = ChatTurn {
            withheld_tools: if has_own_files { tools::withheld(&hosted_tools) } else { Vec::new() },
            prompt,
            node: ghost.node,
            preferred_node: None,
            is_metadata_request,
            tools: ghost.tools,
            files: ghost.files,
            memory,
            verify: settings.verify,
            anonymous: anonymous.filter(|_| !is_metadata_request),
        };
        return Ok((Work::Chat(turn), warnings));
    }
    new.budget.seconds.get_or_insert(settings.chat_time.as_secs_f64());
    let names_tools = ghost.tools.is_some();
    let mut job = ghost.job(prompt, memory, settings)?;
    job.anonymous = anonymous;
    if !names_tools {
        if !has_own_files {
            Box::pin(state.runtime.add_default_tools(new, &mut job)).await;
        }
        hosted_tools.retain(|name| !job.tools.contains(name));
        job.tools.extend(hosted_tools);
    }
    jobs::check_files(&job)?;
    Ok((Work::Swarm(job), warnings))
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
