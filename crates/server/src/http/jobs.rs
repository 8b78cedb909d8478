//! The routes under `/api/swarm/jobs`. A job is a swarm run that outlives its request and survives
//! a restart.

mod cascade;
mod team;

use std::sync::Arc;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Path, Payload, Query},
};
use ghostswarm_protocol::{
    Budget, Cascade, CascadePlan, Check, Files, Job, Kind, MemoryOptions, Message, Owner, Pace,
    Prompt, Role, RunId, RunView, Stop, StrategyFields, StrategyName, Work,
};
use ghostswarm_runs::run::NewRun;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

pub use self::{cascade::adapt_chat, team::Member};
use super::{body, caller::Caller, error::ApiError, pagination::List, runs, runs::RunQuery, start};
use crate::{settings::ServerSettings, state::State};

/// A swarm job. In a chat request's `ghost`, the messages are the task.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    /// The task, which a job requires.
    #[schema(example = "What is the capital of France?")]
    pub task: Option<String>,
    /// Instructions for every worker.
    pub system: Option<String>,
    /// The strategy. It defaults to `verify` with a `check`, to `merge` with `parts` or `agents`,
    /// and otherwise to `vote`.
    pub strategy: Option<StrategyName>,
    /// The name of a fitted cascade, which then decides whom to ask.
    pub cascade: Option<String>,
    /// The plan of that cascade, once it is loaded.
    #[serde(skip)]
    pub plan: Option<Arc<CascadePlan>>,
    /// The maximum number of answers to sample. It defaults to `swarm.samples`, or to one for each
    /// agent in a team's vote.
    #[schema(minimum = 1, maximum = 1000, example = 5)]
    #[serde(default, deserialize_with = "body::count")]
    pub samples: Option<u32>,
    pub stop: Option<Stop>,
    pub pace: Option<Pace>,
    /// The subtasks for `merge`, one for each worker. If omitted, the task is split automatically.
    pub parts: Option<Vec<String>>,
    /// A team in which each agent gets the whole task. Give names from the config, or inline
    /// definitions.
    pub agents: Option<Vec<Member>>,
    /// Instructions on how `merge` combines the results into one reply.
    pub merge_instructions: Option<String>,
    /// As in a chat request: `json_schema` or `json_object`. Replies are validated against it.
    pub response_format: Option<Value>,
    /// The fields of a structured answer that must agree; all by default.
    pub vote_on: Option<Vec<String>>,
    /// The command that checks candidates for `verify` and `tree`.
    pub check: Option<Check>,
    /// Lowers the config's `[budget]` for this run.
    pub budget: Option<Budget>,
    /// The name of the node that must serve the run.
    pub node: Option<String>,
    /// The names of the server's tools that the run may use. By default an agent has all, a
    /// swarm in a chat can read files and run code, and a job has none.
    pub tools: Option<Vec<String>>,
    /// File contents by path. They form a workspace for this run, which is used instead of the
    /// owner's.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub files: Option<Files>,
    /// Whether the run recalls the owner's memories, and whether a chat is remembered. The default
    /// is true for a chat and false for a job.
    pub memory: Option<bool>,
    pub user: Option<String>,
    /// A URL that receives the job when it ends.
    pub webhook: Option<String>,
    /// Respond when the job has ended, instead of as soon as it is stored.
    pub wait: Option<bool>,
}

impl JobRequest {
    /// Adds the task, the instructions and the format to a prompt.
    pub fn extend(&self, prompt: &mut Prompt) {
        prompt.messages.extend(self.task.as_ref().map(|task| Message::new(Role::User, task)));
        prompt.instruct(self.system.as_deref().unwrap_or_default());
        if self.response_format.is_some() {
            prompt.sampling.response_format.clone_from(&self.response_format);
        }
    }

    /// Returns whether the request sets a field that only a swarm supports.
    pub fn is_for_swarm(&self) -> bool {
        self.strategy.is_some()
            || self.cascade.is_some()
            || self.samples.is_some()
            || self.stop.is_some()
            || self.pace.is_some()
            || self.parts.is_some()
            || self.check.is_some()
            || self.agents.is_some()
            || self.merge_instructions.is_some()
            || self.vote_on.is_some()
    }

    /// Copies the named cascade into the request, if it names one.
    pub async fn load_cascade(&mut self, owner: &Owner, state: &State) -> Result<(), ApiError> {
        let Some(name) = &self.cascade else { return Ok(()) };
        let (Cascade { job: fitted, .. }, plan) = cascade::find(name, owner, state).await?;
        let (format, tools) = (fitted.response_format, Some(fitted.tools.unwrap_or_default()));
        // Any of these would make the fitted confidence wrong.
        let conflicts = [
            ("strategy", self.strategy.is_some_and(|strategy| strategy != StrategyName::Cascade)),
            ("node", self.node.is_some()),
            ("samples", self.samples.is_some()),
            ("stop", self.stop.is_some()),
            ("pace", self.pace.is_some()),
            ("system", self.system.is_some() && self.system != fitted.system),
            ("response_format", self.response_format.is_some() && self.response_format != format),
            ("vote_on", self.vote_on.is_some() && self.vote_on != fitted.vote_on),
            ("tools", self.tools.is_some() && self.tools != tools),
        ];
        if let Some((param, _)) = conflicts.into_iter().find(|(_, conflicts)| *conflicts) {
            return Err(cascade::not_fitted_for(param));
        }
        (self.system, self.response_format) = (fitted.system, format);
        (self.vote_on, self.tools) = (fitted.vote_on, tools);
        self.samples = Some(plan.steps.len() as u32);
        self.plan = Some(plan.into());
        Ok(())
    }

    pub fn budget(&self) -> Result<Budget, ApiError> {
        start::budget(self.budget)
    }

    pub fn title(&self) -> Result<String, ApiError> {
        let task = self.task.as_deref().filter(|task| !task.trim().is_empty());
        task.map(start::title)
            .ok_or_else(|| ApiError::invalid("task", "`task` is required, and may not be empty"))
    }

    /// Builds a job that is not part of a chat.
    pub fn into_standalone_job(self, caller: &Caller, budget: Budget) -> Result<Job, ApiError> {
        let (mut prompt, memory) =
            (Prompt::default(), caller.remembering(self.memory == Some(true), budget));
        self.extend(&mut prompt);
        let job = self.job(prompt, memory, &caller.current.settings)?;
        check_files(&job).map(|()| job)
    }

    pub fn job(
        self,
        prompt: Prompt,
        memory: Option<MemoryOptions>,
        settings: &ServerSettings,
    ) -> Result<Job, ApiError> {
        if self.cascade.is_some() && self.plan.is_none() {
            return Err(ApiError::invalid(
                "cascade",
                "only a job, a batch or a chat can use a `cascade`",
            ));
        }
        let agents = self.agents.map(|members| team::resolve(members, &settings.agents));
        let agents = agents.transpose()?.unwrap_or_default();
        let samples = self.samples.unwrap_or(match agents.len() as u32 {
            0 => settings.samples,
            team if self.strategy == Some(StrategyName::Debate) => team * Job::DEBATE_ROUNDS,
            team => team,
        });
        if !(1..=Job::MAX_SAMPLES).contains(&samples) {
            return Err(ApiError::invalid(
                "samples",
                format!("`samples` must be from 1 to {}", Job::MAX_SAMPLES),
            ));
        }
        if self.vote_on.as_ref().is_some_and(Vec::is_empty) {
            let message = "`vote_on` must name a field; leave it out to vote on all";
            return Err(ApiError::invalid("vote_on", message));
        }
        let mut fields = StrategyFields {
            strategy: StrategyName::default(),
            parts: self.parts.unwrap_or_default(),
            check: self.check.map(Into::into),
            agents,
            merge_instructions: self.merge_instructions.filter(|text| !text.trim().is_empty()),
            vote_on: self.vote_on.unwrap_or_default(),
            cascade: self.plan,
        };
        fields.strategy = self.strategy.or(fields.implied()).unwrap_or_default();
        Ok(Job {
            strategy: fields.parse(samples, prompt.sampling.structured())?,
            prompt,
            samples,
            stop: self.stop.unwrap_or_default(),
            node: self.node,
            tools: self.tools.unwrap_or_default(),
            files: self.files,
            max_steps: settings.max_steps,
            pace: self.pace.unwrap_or_default(),
            workspace_of: None,
            memory,
            anonymous: None,
        })
    }
}

/// Refuses files that nothing would read.
pub fn check_files(job @ Job { strategy, files, .. }: &Job) -> Result<(), ApiError> {
    if !job.has_tools()
        && strategy.check().is_none()
        && files.as_ref().is_some_and(|files| !files.is_empty())
    {
        return Err(ApiError::invalid(
            "files",
            "workers can reach `files` only through tools; name some in `tools`, such as read_file",
        ));
    }
    Ok(())
}

/// Submit a swarm job
#[utoipa::path(
    post, path = "/api/swarm/jobs", tag = "Swarm jobs", request_body = JobRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same key with the same job gives the same run")),
    responses((status = 202, description = "The job is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended", body = RunView))
)]
pub async fn submit(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let (mut params, idempotency) =
        (body::parse::<JobRequest>(&bytes)?, start::idempotency(&request, &bytes)?);
    let size = bytes.len();
    drop(bytes);
    let title = Some(params.title()?);
    let new =
        NewRun { owner: caller.owner(params.user.as_deref())?, budget: params.budget()?, title };
    let wait = params.wait.unwrap_or_default();
    let options = start::submit_options(&caller, idempotency, params.webhook.clone()).await?;
    params.load_cascade(&new.owner, &state).await?;
    let job = params.into_standalone_job(&caller, new.budget)?;
    let size = size.max(job.footprint());
    let id = start::submit(&state, new, Work::Swarm(job), options, size).await?;
    start::wait_and_respond(&state, &caller, id, wait, "/api/swarm/jobs").await
}

/// List swarm jobs, newest first
#[utoipa::path(get, path = "/api/swarm/jobs", operation_id = "list_jobs", tag = "Swarm jobs", params(RunQuery), responses((status = 200, body = List<RunView>)))]
pub async fn list(
    caller: Caller,
    state: Data<State>,
    mut query: Query<RunQuery>,
) -> Result<Json<List<RunView>>, ApiError> {
    query.kind = Some(Kind::Swarm);
    runs::list(caller, state, query).await
}

/// Get a swarm job
#[utoipa::path(get, path = "/api/swarm/jobs/{id}", operation_id = "get_job", tag = "Swarm jobs", params(("id" = String, Path)), responses((status = 200, body = RunView)))]
pub async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<RunView>, ApiError> {
    runs::find_of_kind(&state, &caller, id.into_inner(), Kind::Swarm).await.map(Json)
}
