//! OpenAI's chat completions and models routes. An agent or a swarm answers each chat.

mod metadata_request;
mod reply;
mod request;

use std::ops::ControlFlow;

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Data, Json, Path, Payload},
};
use futures_util::{Stream, StreamExt, stream};
use ghostswarm_agents::{projects, swarm};
use ghostswarm_protocol::{
    Anonymous, ChatTurn, Delta, MemoryOptions, NamedAgent, Prompt, RunId, StrategyName, Work,
    excerpt,
};
use ghostswarm_runs::run::{AttachOptions, Attached, Ended, NewRun};
use serde::Serialize;
use strum::VariantArray;
use tokio::time::timeout;
use utoipa::ToSchema;

pub use self::{reply::Ghost, request::check_sampling};
use self::{
    reply::{Chunk, Completion, ReplyEncoder},
    request::ChatRequest,
};
use super::{
    body, caller::Caller, error::ApiError, event_stream, headers::RUN_HEADER, jobs,
    jobs::JobRequest,
};
use crate::state::State;

const AGENT_MODEL: &str = "ghost";
const SWARM_MODEL: &str = "ghost-swarm";

/// Chat with an agent or a swarm
///
/// Uses OpenAI's request and response formats. `usage` is the sum over the whole run, whose id is
/// in the `X-Ghost-Run` header.
#[utoipa::path(
    post, path = "/v1/chat/completions", tag = "Chat", request_body = ChatRequest,
    responses((status = 200, content((Completion = "application/json"), (Chunk = "text/event-stream"))))
)]
pub async fn completions(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    // Box the future, so that its large state is freed before the wait for the model.
    let (run, mut encoder, streaming) = Box::pin(start(&caller, &state, &request, payload)).await?;
    if streaming {
        let (id, opening) = (run.id.clone(), encoder.opening());
        let rest = deltas(run).await?.map(move |next| encoder.frames(next));
        return Ok(event_stream::respond(&id, stream::iter([opening]).chain(rest)));
    }
    let Ended { id, usage, result } = run.ended().await;
    let output = result.map_err(|error| ApiError::from(error).of_run(id.clone()))?;
    Ok(HttpResponse::Ok()
        .insert_header((RUN_HEADER, id.as_str()))
        .json(encoder.completion(output, usage)))
}

/// Starts the chat's run. Returns the run, the encoder for its reply, and whether to stream.
async fn start(
    caller: &Caller,
    state: &State,
    request: &HttpRequest,
    payload: Payload,
) -> Result<(Attached, ReplyEncoder, bool), ApiError> {
    let mut params: ChatRequest = body::json(caller, request, payload).await?;
    let model = model_name(params.model.take());
    let (streaming, with_usage) = (params.stream.unwrap_or_default(), params.wants_usage());
    let (ghost, unstored) = (params.take_ghost(), params.store == Some(false));
    let (new, work) =
        plan(caller, state, request, &model, ghost, params.into_prompt()?, None).await?;
    let options = AttachOptions { streaming, unstored, trace: caller.trace };
    let run = state.runtime.attach(new, work, options).await?;
    let encoder = ReplyEncoder::new(run.id.clone(), model, with_usage);
    Ok((run, encoder, streaming))
}

pub fn model_name(requested: Option<String>) -> String {
    requested.filter(|model| !model.is_empty()).unwrap_or_else(|| AGENT_MODEL.into())
}

/// Builds the run that answers a prompt, for both the chat and the Responses API. `previous` is the
/// turn that the client says it continues.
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
        ModelKind::Plain => None,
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

/// Streams a run's deltas, followed by its result.
pub async fn deltas(
    mut run: Attached,
) -> Result<impl Stream<Item = ControlFlow<Ended, Delta>>, ApiError> {
    let id = run.id.clone();
    // The response headers name the run, so wait until it is stored. The model call is already in
    // progress.
    run.recorded().await;
    // Delay the headers briefly, so that a run that fails at once gets an error status.
    let first = match timeout(event_stream::KEEP_ALIVE, run.next()).await.ok() {
        Some(ControlFlow::Break(Ended { result: Err(error), .. })) => {
            return Err(ApiError::from(error).of_run(id));
        }
        first => first,
    };
    Ok(stream::unfold(Some((run, first)), async |pending| {
        let (mut run, first) = pending?;
        let next = match first {
            Some(first) => first,
            None => run.next().await,
        };
        let pending = next.is_continue().then_some((run, None));
        Some((next, pending))
    }))
}

/// What a model name selects: the default agent, a swarm strategy or a named agent.
enum ModelKind<'a> {
    Plain,
    Swarm(StrategyName),
    Named(&'a NamedAgent),
}

fn served_models(agents: &[NamedAgent]) -> impl Iterator<Item = (String, ModelKind<'_>)> {
    let strategies = StrategyName::VARIANTS.iter().copied().map(|strategy| {
        (format!("{SWARM_MODEL}:{}", strategy.as_str()), ModelKind::Swarm(strategy))
    });
    let named = agents
        .iter()
        .map(|agent| (format!("{AGENT_MODEL}:{}", agent.name), ModelKind::Named(agent)));
    [
        (AGENT_MODEL.into(), ModelKind::Plain),
        (SWARM_MODEL.into(), ModelKind::Swarm(StrategyName::Auto)),
    ]
    .into_iter()
    .chain(strategies)
    .chain(named)
}

fn model_kind<'a>(model: &str, agents: &'a [NamedAgent]) -> Result<ModelKind<'a>, ApiError> {
    served_models(agents)
        .find(|(name, _)| name == model)
        .map(|(_, model_kind)| model_kind)
        .ok_or_else(|| {
            let names: Vec<_> = served_models(agents).map(|(name, _)| name).collect();
            let message = format!(
                "there is no model `{}`; the models are: {}",
                excerpt(model, 100),
                names.join(", ")
            );
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message).with_param("model")
        })
}

#[derive(Serialize, ToSchema)]
pub struct Model {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

impl Model {
    fn named(id: String) -> Self {
        Self { id, object: "model", created: 0, owned_by: "ghostswarm" }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<Model>,
}

/// List the models
#[utoipa::path(get, path = "/v1/models", tag = "Chat", responses((status = 200, body = ModelList)))]
pub async fn models(caller: Caller) -> Json<ModelList> {
    Json(ModelList {
        object: "list",
        data: served_models(&caller.current.settings.agents)
            .map(|(name, _)| Model::named(name))
            .collect(),
    })
}

/// Get a model
#[utoipa::path(get, path = "/v1/models/{id}", tag = "Chat", params(("id" = String, Path)), responses((status = 200, body = Model)))]
pub async fn model(caller: Caller, id: Path<String>) -> Result<Json<Model>, ApiError> {
    model_kind(&id, &caller.current.settings.agents).map(|_| Json(Model::named(id.into_inner())))
}
