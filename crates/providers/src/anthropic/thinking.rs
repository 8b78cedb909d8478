//! Chooses the `thinking` and `effort` of a request. Older models take a budget of tokens, and
//! newer ones an effort.

use ghostswarm_protocol::{Api, Tokens};
use ghostswarm_wire::anthropic::{
    Body, MessagesRequest, ThinkingConfig, ToolMode, Turn, TurnRole, budget_of_effort,
};
use serde::Deserialize;

use crate::api::Call;

/// The node refused adaptive thinking.
pub(super) const NO_ADAPTIVE: &str = "no_adaptive_thinking";
/// The node refused a thinking budget.
pub(super) const NO_BUDGET: &str = "no_thinking_budget";

const MIN_BUDGET: Tokens = 1024;
const USUAL_BUDGET: Tokens = 8192;
/// Parts of the names of models that came before adaptive thinking. A refusal corrects the guess.
const OLDER_MODELS: [&str; 6] = ["claude-3", "-4-0", "-4-1", "-4-2025", "-4-5", "-4.5"];

/// Sets the request's thinking and effort, and removes what Anthropic refuses beside thinking.
pub(super) fn apply(call: &Call<'_>, request: &mut MessagesRequest, warnings: &mut Vec<String>) {
    let passed = call.sampling.passthrough.as_ref();
    // The effort of an Anthropic client is only a translation of its own fields.
    let effort = call.sampling.reasoning_effort.as_deref();
    let effort = effort.filter(|_| passed.is_none_or(|passed| passed.api != Api::Anthropic));
    let read = |given| ThinkingConfig::deserialize(given).ok();
    let Some(mut thinking) = passed
        .and_then(|passed| read(passed.fields.get("thinking")?))
        .or_else(|| Some(of_effort(effort?, call.model)))
        .or_else(|| read(call.endpoint.extra_body.get("thinking")?))
    else {
        return;
    };
    match thinking.kind.as_str() {
        "adaptive" if call.has(NO_ADAPTIVE) => thinking.kind = "enabled".into(),
        "enabled" if call.has(NO_BUDGET) => thinking.kind = "adaptive".into(),
        _ => {}
    }
    let budget = thinking.budget_tokens.take().or(effort.and_then(budget_of_effort));
    if thinking.kind == "enabled" {
        // The budget is part of the output limit, and must leave room for the answer.
        let budget = budget.unwrap_or(USUAL_BUDGET);
        let budget = if budget < call.limit { budget } else { call.limit / 4 * 3 };
        thinking.budget_tokens = Some(budget.max(MIN_BUDGET));
    } else if let Some(effort) = effort.filter(|_| thinking.is_on()) {
        let effort = if effort == "minimal" { "low" } else { effort };
        request.output_config.get_or_insert_default().effort = Some(effort.into());
    }
    if thinking.is_on() {
        if let Some(why) = obstacle(&thinking, request, call.limit) {
            return warnings.push(format!("thinking was left out, since {why}"));
        }
        let had_temperature = request.temperature.take_if(|it| *it != 1.0).is_some();
        let had_top_p = request.top_p.take_if(|it| *it < 0.95).is_some();
        if (had_temperature && !call.prompt.is_vote_sample) || had_top_p {
            warnings.push("`temperature` and `top_p` were left out, since the model thinks".into());
        }
    }
    request.thinking = Some(thinking);
}

fn of_effort(effort: &str, model: &str) -> ThinkingConfig {
    let kind = match effort {
        "none" => "disabled",
        _ if OLDER_MODELS.iter().any(|older| model.contains(older)) => "enabled",
        _ => "adaptive",
    };
    ThinkingConfig { kind: kind.into(), ..ThinkingConfig::default() }
}

/// Returns why Anthropic would refuse the request with this thinking, if it would.
fn obstacle(
    thinking: &ThinkingConfig,
    request: &MessagesRequest,
    limit: Tokens,
) -> Option<&'static str> {
    let mode = request.tool_choice.as_ref().map(|choice| &choice.mode);
    if matches!(mode, Some(ToolMode::Any | ToolMode::Tool { .. })) {
        return Some("Anthropic refuses it when a tool call is forced");
    }
    thinking.budget_tokens?;
    if limit <= MIN_BUDGET {
        return Some("it needs an output limit above 1024 tokens");
    }
    let is_question = |turn: &Turn| {
        let opening = turn.content.first().map(|block| &block.body);
        turn.role == TurnRole::User && !matches!(opening, Some(Body::ToolResult { .. }))
    };
    let since_question = request.messages.iter().rev().take_while(|turn| !is_question(turn));
    let first_reply = since_question.filter(|turn| turn.role == TurnRole::Assistant).last()?;
    (!first_reply.content.iter().any(|block| block.body.is_thinking()))
        .then_some("the turn began without it")
}
