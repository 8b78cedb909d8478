//! Converts observations to spans that follow OpenTelemetry's conventions for generative AI.
//!
//! A span is built only when its work ends. No state is held in the meantime, so a run's span can
//! cover a restart.

use std::time::SystemTime;

use ghostswarm_protocol::{
    ErrorCode, Kind, RunId, TraceParent,
    observe::{Call, Callee, EndedRun, Observation},
};
use opentelemetry::{
    Array, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId, Value,
    trace::{SpanContext, SpanKind, Status, TraceState},
};
use opentelemetry_sdk::trace::SpanData;
use sha2::{Digest, Sha256};

use super::names::{OWNER_TOOL_NAME, PREFIX, variant_name};

/// The conventions identify a provider by the API that it implements.
const PROVIDER: &str = "openai";

/// Returns the span for an observation, or `None` if it has none or its trace is not sampled.
/// `sample` is the sampling rate for traces without a `traceparent`.
pub(super) fn from_observation(observation: &Observation<'_>, sample: f64) -> Option<SpanData> {
    match observation {
        Observation::RunEnded(run) => Some(run_span(trace_id(run.id, run.trace, sample)?, run)),
        Observation::CallEnded(call) => {
            Some(call_span(trace_id(call.run, call.trace, sample)?, call))
        }
        _ => None,
    }
}

fn trace_id(run: &RunId, given: Option<TraceParent>, sample: f64) -> Option<TraceId> {
    if let Some(given) = given {
        return given.sampled.then(|| TraceId::from_bytes(given.trace));
    }
    let id = digest::<16>("trace", &run.root());
    let draw = f64::from(u128::from_be_bytes(id) as u32) / 2f64.powi(32);
    (draw < sample).then(|| TraceId::from_bytes(id))
}

fn span_id(run: &RunId) -> SpanId {
    SpanId::from_bytes(digest("span", run))
}

fn digest<const BYTES: usize>(purpose: &str, run: &RunId) -> [u8; BYTES] {
    let digest = Sha256::new().chain_update(purpose).chain_update(run.as_str()).finalize();
    std::array::from_fn(|index| digest[index])
}

fn run_span(trace: TraceId, run: &EndedRun<'_>) -> SpanData {
    let kind = run.kind.as_str();
    let (operation, mut attributes) = match run.kind {
        Kind::Chat | Kind::Worker | Kind::Goal => (
            "invoke_agent",
            vec![
                KeyValue::new("gen_ai.agent.name", kind),
                KeyValue::new("gen_ai.provider.name", PROVIDER),
            ],
        ),
        _ => ("invoke_workflow", vec![KeyValue::new("gen_ai.workflow.name", kind)]),
    };
    // Do not use `gen_ai.usage` here, or a backend would count the run's tokens on top of its
    // calls' tokens.
    attributes.extend([
        KeyValue::new("ghostswarm.run.id", run.id.to_string()),
        KeyValue::new("ghostswarm.run.status", run.status.as_str()),
        KeyValue::new("ghostswarm.run.attempt", i64::from(run.attempt)),
        KeyValue::new("ghostswarm.run.tokens", run.usage.total_tokens as i64),
        KeyValue::new("ghostswarm.run.usd", f64::from(run.usage.usd)),
    ]);
    let caller = run.trace.filter(|_| run.id.is_root()).map(|given| SpanId::from_bytes(given.span));
    let parent = run.id.parent().as_ref().map(span_id).or(caller);
    // Cancellation is not an error: a decided vote cancels its remaining workers.
    let error = run.error.filter(|code| *code != ErrorCode::Cancelled).map(variant_name);
    SpanData {
        parent_span_id: parent.unwrap_or(SpanId::INVALID),
        parent_span_is_remote: caller.is_some(),
        start_time: run.created_at.into(),
        ..span(trace, span_id(run.id), operation, kind, attributes, error)
    }
}

fn call_span(trace: TraceId, call: &Call<'_>) -> SpanData {
    let of_model = |node: &str, model: &str| {
        vec![
            KeyValue::new("gen_ai.provider.name", PROVIDER),
            KeyValue::new("gen_ai.request.model", model.to_owned()),
            KeyValue::new("ghostswarm.node", node.to_owned()),
        ]
    };
    let (operation, subject, span_kind, mut attributes) = match &call.callee {
        Callee::Chat { node, model, max_tokens } => {
            let mut attributes = of_model(node, model);
            attributes.push(KeyValue::new("gen_ai.request.max_tokens", *max_tokens as i64));
            ("chat", &**model, SpanKind::Client, attributes)
        }
        Callee::Embeddings { node, model } => {
            ("embeddings", &**model, SpanKind::Client, of_model(node, model))
        }
        Callee::Media { modality, node, model } => {
            (modality.as_str(), &**model, SpanKind::Client, of_model(node, model))
        }
        Callee::Tool(name) => {
            let name = name.as_deref().unwrap_or(OWNER_TOOL_NAME);
            let attributes = vec![KeyValue::new("gen_ai.tool.name", name.to_owned())];
            ("execute_tool", name, SpanKind::Internal, attributes)
        }
    };
    let reasons = |finish| Value::Array(Array::String(vec![variant_name(finish).into()]));
    let known = [
        ("gen_ai.usage.input_tokens", call.input.map(|tokens| Value::I64(tokens as i64))),
        ("gen_ai.usage.output_tokens", call.output.map(|tokens| Value::I64(tokens as i64))),
        ("gen_ai.response.finish_reasons", call.finish.map(reasons)),
        ("gen_ai.response.time_to_first_chunk", call.first_token.map(|t| t.as_secs_f64().into())),
        ("ghostswarm.cancelled", (call.error == Some(Call::CANCELLED)).then_some(true.into())),
    ];
    attributes
        .extend(known.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?))));
    let error = call.error.filter(|error| *error != Call::CANCELLED).map(Into::into);
    let id = SpanId::from_bytes(fastrand::u64(1..).to_be_bytes());
    let ended = span(trace, id, operation, subject, attributes, error);
    SpanData {
        parent_span_id: span_id(call.run),
        span_kind,
        start_time: ended.end_time - call.began.elapsed(),
        ..ended
    }
}

/// Builds a span that ends now.
fn span(
    trace: TraceId,
    id: SpanId,
    operation: &'static str,
    subject: &str,
    mut attributes: Vec<KeyValue>,
    error: Option<String>,
) -> SpanData {
    attributes.push(KeyValue::new("gen_ai.operation.name", operation));
    attributes.extend(error.clone().map(|error| KeyValue::new("error.type", error)));
    let now = SystemTime::now();
    SpanData {
        span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: SpanId::INVALID,
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: format!("{operation} {subject}").into(),
        start_time: now,
        end_time: now,
        attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder(PREFIX).build(),
    }
}
