//! The routes under `/api/goals`. A goal is an agent that works alone until its result passes a
//! check or it reaches a limit.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Json, Path, Payload, Query, ServiceConfig, resource},
};
use chrono::Utc;
use ghostswarm_protocol::{
    Budget, Files, Goal, GoalCheck, Kind, MemoryOptions, NewTask, RunId, RunView, Work,
};
use ghostswarm_runs::run::NewRun;
use serde::Deserialize;
use utoipa::{OpenApi, ToSchema};

use super::{body, caller::Caller, error::ApiError, pagination::List, runs, runs::RunQuery, start};
use crate::state::State;

const MAX_GOALS: usize = 100;

#[derive(OpenApi)]
#[openapi(paths(submit, list, get))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/goals").post(submit).get(list))
        .service(resource("/api/goals/{id}").get(get));
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GoalRequest {
    /// The goals, all of which must be met.
    #[schema(example = json!(["Make the tests pass"]))]
    pub goals: Vec<String>,
    /// The maximum number of steps for the agent, and for each task's agent; 20 by default.
    #[serde(default, deserialize_with = "body::count")]
    pub max_iterations: Option<u32>,
    /// The names of the server's tools that the agent may use; all by default.
    pub tools: Option<Vec<String>>,
    /// A command that checks the result. If omitted, the verifier judges the result.
    pub check: Option<GoalCheck>,
    /// A path in the workspace for the result. `{date}` stands for the day on which the run starts.
    pub output: Option<String>,
    /// Asks the agent to begin with a plan.
    pub plan: Option<bool>,
    /// A plan to carry out before the agent's first step.
    pub tasks: Option<Vec<NewTask>>,
    /// The maximum number of tasks that run at once; 4 by default.
    #[serde(default, deserialize_with = "body::count")]
    pub parallel: Option<u32>,
    /// Lowers the config's `[budget]` for this run and its tasks.
    pub budget: Option<Budget>,
    /// The name of the node that must serve the run.
    pub node: Option<String>,
    /// File contents by path. They form a workspace for this run, which is used instead of the
    /// owner's.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub files: Option<Files>,
    /// Whether the run recalls memories and its result is remembered. The default is true if the
    /// request names a user or is personal.
    pub memory: Option<bool>,
    pub user: Option<String>,
    /// A URL that receives the run when it ends.
    pub webhook: Option<String>,
    /// Respond when the run has ended, instead of as soon as it is stored.
    pub wait: Option<bool>,
}

impl GoalRequest {
    pub fn title(&self) -> Result<String, ApiError> {
        if !(1..=MAX_GOALS).contains(&self.goals.len())
            || self.goals.iter().any(|goal| goal.trim().is_empty())
        {
            return Err(ApiError::invalid(
                "goals",
                format!("`goals` must hold 1 to {MAX_GOALS} goals, and no empty one"),
            ));
        }
        Ok(start::title(&self.goals[0]))
    }

    /// Builds a goal that may recall memories but stores none, as schedules and projects need.
    pub fn goal(self, caller: &Caller, budget: Budget) -> Result<Goal, ApiError> {
        let default = Goal::default();
        let bounded = |field: &str, requested: Option<u32>, default, max| {
            Some(requested.unwrap_or(default)).filter(|count| (1..=max).contains(count)).ok_or_else(
                || ApiError::invalid(field, format!("`{field}` must be from 1 to {max}")),
            )
        };
        Ok(Goal {
            goals: self.goals,
            max_iterations: bounded(
                "max_iterations",
                self.max_iterations,
                default.max_iterations,
                Goal::MAX_ITERATIONS,
            )?,
            parallel: bounded("parallel", self.parallel, default.parallel, Goal::MAX_PARALLEL)?,
            tools: self.tools,
            check: self.check,
            output: self.output,
            node: self.node,
            files: self.files,
            memory: caller.remembering(self.memory != Some(false), budget),
            plan: self.plan.unwrap_or_default(),
            tasks: self.tasks.unwrap_or_default(),
            ..default
        })
    }

    /// Builds a goal that starts now and whose result is remembered.
    pub fn into_immediate_goal(
        mut self,
        caller: &Caller,
        budget: Budget,
    ) -> Result<Work, ApiError> {
        // Goals with no user may come from different people, so they share memory only if they ask.
        if caller.is_anonymous(self.user.as_deref()) {
            self.memory.get_or_insert(false);
        }
        let mut goal = self.goal(caller, budget)?;
        goal.memory = goal.memory.map(|how| MemoryOptions { keep: true, ..how });
        goal.date(Utc::now().date_naive());
        Ok(Work::Goal(goal))
    }
}

/// Submit a goal
#[utoipa::path(
    post, path = "/api/goals", operation_id = "submit_goal", tag = "Goals", request_body = GoalRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same key with the same goal gives the same run")),
    responses((status = 202, description = "The goal is on disk", body = RunView), (status = 200, description = "With `wait`: it has ended", body = RunView))
)]
async fn submit(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let mut params: GoalRequest = body::parse(&bytes)?;
    let new = NewRun {
        owner: caller.owner(params.user.as_deref())?,
        budget: start::budget(params.budget)?,
        title: Some(params.title()?),
    };
    params.memory = start::memory(params.memory, params.webhook.as_deref());
    let options = start::submit_options(
        &caller,
        start::idempotency(&request, &bytes)?,
        params.webhook.take(),
    )
    .await?;
    let size = bytes.len();
    drop(bytes);
    let (wait, work) =
        (params.wait == Some(true), params.into_immediate_goal(&caller, new.budget)?);
    let id = start::submit(&state, new, work, options, size).await?;
    start::wait_and_respond(&state, &caller, id, wait, "/api/goals").await
}

/// List goals, newest first
#[utoipa::path(get, path = "/api/goals", operation_id = "list_goals", tag = "Goals", params(RunQuery), responses((status = 200, body = List<RunView>)))]
async fn list(
    caller: Caller,
    state: Data<State>,
    mut query: Query<RunQuery>,
) -> Result<Json<List<RunView>>, ApiError> {
    query.kind = Some(Kind::Goal);
    runs::list(caller, state, query).await
}

/// Get a goal
#[utoipa::path(get, path = "/api/goals/{id}", operation_id = "get_goal", tag = "Goals", params(("id" = String, Path)), responses((status = 200, body = RunView)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<RunView>, ApiError> {
    runs::find_of_kind(&state, &caller, id.into_inner(), Kind::Goal).await.map(Json)
}
