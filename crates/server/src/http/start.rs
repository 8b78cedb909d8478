//! The steps shared by every route that submits a durable run: validation, idempotency, submission
//! and the response.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
    rt::spawn,
};
use ghostswarm_adapters::web::Webhooks;
use ghostswarm_protocol::{Budget, ErrorCode, Kind, RunError, RunId, Status, Work, excerpt};
use ghostswarm_runs::run::{NewRun, SubmitOptions};
use ghostswarm_store::runs::Idempotency;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{body, caller::Caller, error::ApiError, headers::RUN_HEADER, runs};
use crate::{slack::Address, state::State};

const TITLE_CHARS: usize = 120;
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
/// How many copies of its text a run keeps in memory while it waits for workers.
const KEPT_COPIES: usize = 2;

pub fn title(task: &str) -> String {
    excerpt(task, TITLE_CHARS)
}

pub fn budget(requested: Option<Budget>) -> Result<Budget, ApiError> {
    const TEN_YEARS: f64 = 3.2e8;
    let budget = requested.unwrap_or_default();
    if budget.seconds.is_some_and(|seconds| seconds <= 0.0 || seconds > TEN_YEARS) {
        return Err(ApiError::invalid(
            "budget.seconds",
            "`budget.seconds` must be above 0, and at most ten years",
        ));
    }
    Ok(budget)
}

/// Returns the `memory` option to use. Work that reports to a Slack channel defaults to no memory,
/// because other people read the channel.
pub fn memory(requested: Option<bool>, webhook: Option<&str>) -> Option<bool> {
    requested.or(webhook.and_then(Address::parse).filter(|to| !to.is_private()).map(|_| false))
}

/// Builds a run's submit options. Refuses a webhook that the private-address guard or Slack's
/// allow-lists would block.
pub async fn submit_options(
    caller: &Caller,
    idempotency: Option<Idempotency>,
    webhook: Option<String>,
) -> Result<SubmitOptions, ApiError> {
    if let Some(url) = &webhook {
        let settings = &caller.current.settings;
        let validated = match Address::parse(url) {
            Some(address) => address.authorize(settings.slack.as_ref(), &caller.access),
            None => Webhooks::new(&settings.allow_hosts).validate_url(url).await,
        };
        validated.map_err(|why| ApiError::invalid("webhook", format!("`webhook`: {why}")))?;
    }
    Ok(SubmitOptions { idempotency, webhook, on_submit: None, trace: caller.trace })
}

/// Reads the `Idempotency-Key` header and fingerprints the request. The fingerprint covers the
/// route and the body, but ignores spacing, field order and `wait`.
pub fn idempotency(request: &HttpRequest, body: &[u8]) -> Result<Option<Idempotency>, ApiError> {
    let Some(key) = request.headers().get("idempotency-key") else { return Ok(None) };
    let key = key
        .to_str()
        .ok()
        .filter(|key| (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()))
        .ok_or_else(|| {
            ApiError::invalid(
                "Idempotency-Key",
                format!(
                    "Idempotency-Key must have 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters"
                ),
            )
        })?;
    let mut fields: serde_json::Map<String, Value> = body::parse(body)?;
    fields.remove("wait");
    fields.insert("/".into(), request.path().into());
    let mut fields = Value::Object(fields);
    fields.sort_all_objects();
    Ok(Some(Idempotency {
        key: key.into(),
        fingerprint: Sha256::digest(fields.to_string()).to_vec(),
    }))
}

/// Submits the run if the server has the memory to keep it, and reserves that memory until the run
/// ends. `bytes` is the size of the request.
pub async fn submit(
    state: &State,
    new: NewRun,
    work: Work,
    options: SubmitOptions,
    bytes: usize,
) -> Result<RunId, ApiError> {
    let runtime = state.runtime.clone();
    let memory_permit = match body::UNFINISHED.reserve_now(KEPT_COPIES * bytes) {
        Ok(memory_permit) => memory_permit,
        Err(busy) => {
            let earlier =
                runtime.runs.find_submitted(&new.owner, options.idempotency.as_ref()).await?;
            return earlier.map(|earlier| earlier.id).ok_or(busy);
        }
    };
    // Submit in a separate task, so that the run is counted even if its client disconnects
    // meanwhile.
    let submitted = spawn(async move {
        let submitted = runtime.submit(new, work, options).await?;
        if !submitted.repeated {
            let (runs, id) = (runtime.runs.clone(), submitted.id.clone());
            spawn(async move {
                runs.until_unloaded(&id).await;
                drop(memory_permit);
            });
        }
        Ok::<_, RunError>(submitted.id)
    });
    Ok(submitted.await.map_err(|_| RunError::internal("submitting the run failed"))??)
}

/// Responds with the run: 202 at once or, with `wait`, 200 once it has ended or paused. The
/// `Location` header is `base_path` followed by the run's id.
pub async fn wait_and_respond(
    state: &State,
    caller: &Caller,
    id: RunId,
    wait: bool,
    base_path: &str,
) -> Result<HttpResponse, ApiError> {
    if wait {
        state.runtime.runs.until_paused_or_unloaded(&id).await;
    }
    respond(state, caller, id, wait, base_path).await
}

/// Like `wait_and_respond`, for a caller that has already done any waiting.
pub async fn respond(
    state: &State,
    caller: &Caller,
    id: RunId,
    waited: bool,
    base_path: &str,
) -> Result<HttpResponse, ApiError> {
    let run = runs::find(state, caller, id.clone()).await?;
    let paused = run.status == Status::Waiting && (run.kind == Kind::Batch || run.error.is_some());
    if waited && run.ended_at.is_none() && !paused {
        let message =
            format!("the server is shutting down; run {id} is kept, and goes on at the next start");
        return Err(ApiError::from(RunError::new(ErrorCode::ShuttingDown, message)).of_run(id));
    }
    Ok(HttpResponse::build(if waited { StatusCode::OK } else { StatusCode::ACCEPTED })
        .insert_header((RUN_HEADER, id.as_str()))
        .insert_header((header::LOCATION, format!("{base_path}/{id}")))
        .json(run))
}
