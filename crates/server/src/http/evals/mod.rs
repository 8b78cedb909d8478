//! The routes under `/api/evals`. An evaluation is a batch, so it is paused and resumed by the
//! routes of batches.

mod arms;

use std::sync::Arc;

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{Data, Json, Path, Payload, ServiceConfig, resource},
};
use chrono::{DateTime, SubsecRound, Utc};
use ghostswarm_agents::{
    eval::Report,
    runtime::{EvalJournal, EvalOptions, EvalStart},
    swarm::final_answer,
};
use ghostswarm_protocol::{
    Batch, Budget, Eval, EvalArm, EvalJudge, EvalTask, JudgeMethod, RunError, RunId, RunView,
    StrategyName, Usage, Work, to_json,
};
use ghostswarm_runs::run::NewRun;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{OpenApi, ToSchema};

use super::{
    batches, body, caller::Caller, error::ApiError, headers::RUN_HEADER, jobs::JobRequest, runs,
    start,
};
use crate::state::State;

const DEFAULT_CONCURRENCY: u32 = 4;
const MAX_NAME_BYTES: usize = 200;

#[derive(OpenApi)]
#[openapi(paths(submit, get))]
pub struct Api;

pub fn routes(app: &mut ServiceConfig) {
    app.service(resource("/api/evals").post(submit)).service(resource("/api/evals/{id}").get(get));
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct EvalRequest {
    /// The tasks, from 1 to 100,000 of them.
    tasks: Vec<EvalTaskRequest>,
    /// The strategies to compare with a single answer. The default is the job's strategy, or else
    /// `vote`, or with a judge `best` and `synthesize`.
    strategies: Option<Vec<StrategyName>>,
    /// The job for each task, without its `task`. Its `budget` applies to each job.
    #[schema(value_type = Option<JobRequest>)]
    job: Option<Map<String, Value>>,
    /// Has a model judge the replies, for tasks with no expected answer.
    judge: Option<JudgeRequest>,
    /// The budget for all jobs, the judge's included. With a `name`, it also covers the earlier
    /// evaluations of that name. The evaluation pauses once it is spent.
    budget: Option<Budget>,
    /// How many jobs run at once. The default is 4.
    #[schema(minimum = 1, maximum = 64)]
    concurrency: Option<u32>,
    /// Sending the same request with the same name resumes an unfinished evaluation. Another
    /// request with that name replaces it.
    name: Option<String>,
    /// Use no kept answer, and count no earlier spending.
    fresh: Option<bool>,
    /// Answers are shared only among evaluations with the same tag. Change it when a node answers
    /// differently under the same model name.
    tag: Option<String>,
    /// The name of the file, without its extension, in which an earlier version of the command
    /// `eval` kept the results of these tasks.
    journal: Option<String>,
    user: Option<String>,
    /// A URL that receives the run when it pauses and when it ends.
    webhook: Option<String>,
    /// Respond when the evaluation has ended or paused, instead of as soon as it is stored.
    wait: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct EvalTaskRequest {
    task: String,
    /// The right answer, or a list of answers of which any is right. A judge does not use it.
    expected: Option<Value>,
    /// The number by which the results name the task. The default is its position, from 1.
    line: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct JudgeRequest {
    /// The default is `rubric` if there is one, and otherwise `pairs`.
    method: Option<JudgeMethod>,
    /// What makes a reply good.
    rubric: Option<String>,
    /// The node that judges. The default is any node that serves swarms.
    node: Option<String>,
}

/// An evaluation's run, and its results so far.
#[derive(Serialize, ToSchema)]
struct Evaluation {
    #[serde(flatten)]
    run: RunView,
    #[serde(flatten)]
    report: Report,
}

/// Start an evaluation
///
/// Answers each task once with a single answer and once with each strategy. An answer that the
/// owner already has for the same task, job and model is not paid for again.
#[utoipa::path(
    post, path = "/api/evals", operation_id = "submit_eval", tag = "Evaluations", request_body = EvalRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "Without a `name`, the same key with the same request gives the same run")),
    responses((status = 202, description = "The evaluation is on disk", body = Evaluation), (status = 200, description = "With `wait`: it has ended, or is paused", body = Evaluation))
)]
async fn submit(
    caller: Caller,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let bytes = body::read(&caller, &request, payload).await?;
    let params: EvalRequest = body::parse(&bytes)?;
    let idempotency = start::idempotency(&request, &bytes)?.filter(|_| params.name.is_none());
    let (size, asked_at) = (bytes.len(), Utc::now().trunc_subsecs(3));
    drop(bytes);
    if params.name.as_ref().is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
        return Err(ApiError::invalid(
            "name",
            format!("`name` must have 1 to {MAX_NAME_BYTES} bytes"),
        ));
    }
    let concurrency = params.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
    if !(1..=Eval::MAX_CONCURRENCY).contains(&concurrency) {
        let message = format!("`concurrency` must be from 1 to {}", Eval::MAX_CONCURRENCY);
        return Err(ApiError::invalid("concurrency", message));
    }
    let mut fields = params.job.unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    let job = job_request(&fields)?;
    batches::refuse_misplaced(&job)?;
    let user = batches::merge_field("user", params.user, job.user.clone())?;
    let webhook = batches::merge_field("webhook", params.webhook, job.webhook.clone())?;
    let (tasks, row_budget) = (tasks(params.tasks, params.judge.is_some())?, job.budget()?);
    let new = NewRun {
        owner: caller.owner(user.as_deref())?,
        budget: start::budget(params.budget)?,
        title: Some(start::title(&format!(
            "Evaluation of {} tasks: {}",
            tasks.len(),
            tasks[0].text
        ))),
    };

    let planned = arms::of(&fields, &params.strategies.unwrap_or_default(), params.judge.is_some());
    let mut arms = Vec::new();
    for arm in &planned {
        let job = batches::batch(job_request(&arm.job)?, &caller)?.job;
        arms.push(EvalArm { name: arm.name.clone(), job });
    }
    let journal = params
        .journal
        .map(|name| EvalJournal { name, trials: arms::journal_trials(&tasks, &planned) });
    let eval = Eval {
        tasks: Arc::new(tasks),
        arms,
        judge: params.judge.map(|it| judge(it, job.system, &caller)).transpose()?,
        concurrency,
        models: Default::default(),
        tag: params.tag,
        spent_before: Usage::default(),
    };
    let mut submit_options = start::submit_options(&caller, idempotency, webhook).await?;
    let options = EvalOptions { name: params.name, fresh: params.fresh == Some(true), journal };
    let id = match state.runtime.prepare_eval(new, eval, row_budget, options).await? {
        EvalStart::Resumed(id) => id,
        EvalStart::New(new, batch, on_submit) => {
            submit_options.on_submit = Some(on_submit);
            start::submit(&state, new, Work::Batch(*batch), submit_options, size).await?
        }
    };

    let wait = params.wait == Some(true);
    if wait && let Some(batch) = state.runtime.live_batch(&id).await {
        batch.until_settled().await;
    }
    let found = find(&state, &caller, id.clone(), Some(asked_at)).await?;
    if wait && found.run.ended_at.is_none() && found.run.error.is_none() {
        return Err(ApiError::from(RunError::shutting_down()).of_run(id));
    }
    Ok(if wait { HttpResponse::Ok() } else { HttpResponse::Accepted() }
        .insert_header((RUN_HEADER, id.as_str()))
        .insert_header((header::LOCATION, format!("/api/evals/{id}")))
        .json(found))
}

fn job_request(fields: &Map<String, Value>) -> Result<JobRequest, ApiError> {
    body::parse(to_json(fields).as_bytes())
}

fn tasks(given: Vec<EvalTaskRequest>, is_judged: bool) -> Result<Vec<EvalTask>, ApiError> {
    if !(1..=Batch::MAX_ROWS).contains(&given.len()) {
        let message = format!("`tasks` must hold from 1 to {} tasks", Batch::MAX_ROWS);
        return Err(ApiError::invalid("tasks", message));
    }
    let task = |(index, given): (usize, EvalTaskRequest)| {
        let refuse = |field: &str, why: &str| {
            let param = format!("tasks[{index}].{field}");
            Err(ApiError::invalid(&param, format!("`{param}` {why}")))
        };
        let answers = match given.expected.filter(|_| !is_judged) {
            Some(Value::Array(answers)) => answers,
            other => other.into_iter().collect(),
        };
        let short = |answer: Value| match answer {
            Value::Null => None,
            Value::String(text) => final_answer(&text),
            other => Some(other.to_string()),
        };
        let expected: Vec<_> = answers.into_iter().filter_map(short).collect();
        if given.task.trim().is_empty() {
            refuse("task", "is empty")
        } else if expected.is_empty() && !is_judged {
            refuse("expected", "is missing; for tasks with no expected answer, give a `judge`")
        } else {
            Ok(EvalTask { line: given.line.unwrap_or(index + 1), text: given.task, expected })
        }
    };
    given.into_iter().enumerate().map(task).collect()
}

fn judge(
    JudgeRequest { method, rubric, node }: JudgeRequest,
    system: Option<String>,
    caller: &Caller,
) -> Result<EvalJudge, ApiError> {
    let method = match (method, rubric.as_deref().map(str::trim)) {
        (_, Some("")) | (Some(JudgeMethod::Rubric), None) => {
            let message = "`judge.rubric` must say what makes a reply good";
            return Err(ApiError::invalid("judge.rubric", message));
        }
        (Some(method), _) => method,
        (None, Some(_)) => JudgeMethod::Rubric,
        (None, None) => JudgeMethod::Pairs,
    };
    let strategy = Some(StrategyName::Best);
    let one_call = JobRequest { strategy, samples: Some(1), node, ..JobRequest::default() };
    Ok(EvalJudge { method, rubric, system, job: batches::batch(one_call, caller)?.job })
}

async fn find(
    state: &State,
    caller: &Caller,
    id: RunId,
    asked_at: Option<DateTime<Utc>>,
) -> Result<Evaluation, ApiError> {
    let run = runs::find(state, caller, id).await?;
    match state.runtime.eval_report(&run, asked_at.unwrap_or(run.created_at)).await? {
        Some(report) => Ok(Evaluation { run, report }),
        None => Err(runs::not_found(&run.id)),
    }
}

/// Get an evaluation, with its results so far
#[utoipa::path(get, path = "/api/evals/{id}", operation_id = "get_eval", tag = "Evaluations", params(("id" = String, Path)), responses((status = 200, body = Evaluation)))]
async fn get(
    caller: Caller,
    state: Data<State>,
    id: Path<RunId>,
) -> Result<Json<Evaluation>, ApiError> {
    find(&state, &caller, id.into_inner(), None).await.map(Json)
}
