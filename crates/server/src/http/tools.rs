//! The routes under `/api/tools` and `/api/approvals`.

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Data, Json, Path, Payload, Query},
};
use ghostswarm_agents::tools::ToolInfo;
use ghostswarm_protocol::{
    Approval, ApprovalDecision, Budget, DirectCall, Output, Owner, RunError, RunId, ToolResult,
    Work, excerpt,
};
use ghostswarm_runs::run::{AttachOptions, Ended, NewRun};
use ghostswarm_store::approvals;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{
    body,
    caller::Caller,
    error::ApiError,
    headers::RUN_HEADER,
    pagination::{List, page_size},
};
use crate::state::State;

const MAX_NOTE_BYTES: usize = 4000;

/// List the tools, and whether each can work now
///
/// The server's tools come first, and then the owner's own.
#[utoipa::path(get, path = "/api/tools", operation_id = "list_tools", tag = "Tools", responses((status = 200, body = List<ToolInfo>)))]
pub async fn list(caller: Caller, state: Data<State>) -> Result<Json<List<ToolInfo>>, ApiError> {
    // A key that requires a user may still list the server's tools without naming one.
    let owner = caller.owner(None).ok();
    Ok(Json(List { data: state.runtime.services.tools().list(owner.as_ref()).await?, next: None }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    user: Option<String>,
    /// The arguments, as the tool's `parameters` describe them.
    arguments: Option<Value>,
}

/// Call a tool
///
/// The reply has the tool's own fields too. A tool that ran and failed is a 200 with `ok: false`.
#[utoipa::path(
    post, path = "/api/tools/{name}", operation_id = "call_tool", tag = "Tools", params(("name" = String, Path)),
    request_body = CallRequest, responses((status = 200, body = ToolResult))
)]
pub async fn call(
    caller: Caller,
    state: Data<State>,
    name: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let params: CallRequest = body::json(&caller, &request, payload).await?;
    let (owner, arguments) = (caller.owner(params.user.as_deref())?, params.arguments);
    let (id, result) = run(&state, &caller, owner, &name, arguments.unwrap_or(json!({}))).await?;
    Ok(HttpResponse::Ok().insert_header((RUN_HEADER, id.as_str())).json(result))
}

/// Calls a tool, as a run of its own.
pub async fn run(
    state: &State,
    caller: &Caller,
    owner: Owner,
    name: &str,
    arguments: Value,
) -> Result<(RunId, ToolResult), ApiError> {
    let (registry, shown) = (state.runtime.services.tools(), excerpt(name, 80));
    let usable = || registry.find(name).filter(|tool| registry.unavailable(&**tool).is_none());
    if usable().is_none() {
        state.runtime.services.until_ready().await;
    }
    let tool = registry.find_for(&owner, name).await?.ok_or_else(|| {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "not_found",
            format!("there is no tool `{shown}`; GET /api/tools lists them"),
        )
    })?;
    if let Some(why) = registry.unavailable(&*tool) {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "tool_unavailable",
            format!("the tool `{shown}` cannot be used: {why}"),
        ));
    }
    tool.validate_arguments(&arguments)
        .map_err(|why| ApiError::invalid("arguments", format!("bad `arguments`: {why}")))?;

    let tool = tool.spec().name().to_owned();
    let new = NewRun { owner, budget: Budget::default(), title: Some(tool.clone()) };
    let Ended { id, result, .. } = state
        .runtime
        .attach(
            new,
            Work::Tool(DirectCall { tool, arguments }),
            AttachOptions { trace: caller.trace, ..Default::default() },
        )
        .await?
        .ended()
        .await;
    match result.map_err(|error| ApiError::from(error).of_run(id.clone()))? {
        Output::Tool(result) => Ok((id, result)),
        _ => Err(RunError::internal("a call of a tool gave another kind of result").into()),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ApprovalQuery {
    /// The `next` value of the previous page.
    cursor: Option<u32>,
    /// The page size, from 1 to 1000; 100 by default.
    limit: Option<u32>,
}

/// List the tool calls that are waiting for approval
#[utoipa::path(get, path = "/api/approvals", tag = "Tools", params(ApprovalQuery), responses((status = 200, body = List<Approval>)))]
pub async fn approvals(
    caller: Caller,
    state: Data<State>,
    Query(query): Query<ApprovalQuery>,
) -> Result<Json<List<Approval>>, ApiError> {
    let (scope, limit, offset) =
        (caller.list_scope(None)?, page_size(query.limit, 100)?, query.cursor.unwrap_or_default());
    let rows =
        state.runtime.store.read(move |db| approvals::open(db, &scope, offset, limit + 1)).await?;
    Ok(Json(List::page(rows, limit, |_| offset.saturating_add(limit).to_string())))
}

/// Approve or refuse a call
///
/// The first answer is final. Repeating it returns 200, and the opposite answer returns 409.
#[utoipa::path(post, path = "/api/approvals/{id}", tag = "Tools", params(("id" = String, Path)), request_body = ApprovalDecision, responses((status = 200, body = ApprovalDecision)))]
pub async fn answer(
    caller: Caller,
    state: Data<State>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<ApprovalDecision>, ApiError> {
    let decision: ApprovalDecision = body::json(&caller, &request, payload).await?;
    if decision.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        return Err(ApiError::invalid(
            "note",
            format!("`note` may have at most {MAX_NOTE_BYTES} bytes"),
        ));
    }
    match state
        .runtime
        .runs
        .answer_approval(caller.scope(), id.into_inner(), decision.clone())
        .await?
    {
        Some(recorded) if recorded.approve == decision.approve => Ok(Json(recorded)),
        Some(_) => Err(ApiError::new(
            StatusCode::CONFLICT,
            "already_answered",
            "this approval has been given the opposite answer",
        )),
        None => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "not_found",
            "there is no such approval, or its run has ended",
        )),
    }
}
