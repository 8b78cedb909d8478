//! Chat completions: sizing the request, streaming the reply, and recording it as a step of the
//! run.

use std::{borrow::Cow, pin::pin, sync::Arc};

use futures_util::StreamExt;
use ghostswarm_protocol::{
    Delta, ErrorCode, Event, Finish, Prompt, Reply, RunError, Tokens, Usage, Verify, observe,
    observe::Callee,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd, TokenCounts},
};

use super::{
    dispatch::{Failure, ModelCall, within_time_limit},
    models::{Models, Route},
    node::{Node, PoolName, TRUNCATION_ADVICE, ToolCalls},
    pool::{NodeSelector, NodeSlot},
    reader::ReplyReader,
    retry::{RetryPolicy, may_be_billed, to_run_error},
    text_tools,
    tokens::{self, OutputCounter},
    truncation,
};
use crate::run::{OnExhausted, Reservation, ReservationRequest, Run};

/// The output limit to use when a prompt seems to fill the window. The size of the prompt is only
/// an estimate, so the call is made and the server decides.
const MIN_OUTPUT_LIMIT: Tokens = 256;
/// A window smaller than this is taken for a misread error message, and ignored.
const MIN_WINDOW: Tokens = 512;
/// A reply is cut at this many bytes for each token allowed, in case the server ignores the limit.
const MAX_BYTES_PER_TOKEN: u64 = 24;
/// For a prompt below this size, the estimate is too rough to detect that a server truncated it.
const MIN_CHECKED_PROMPT: Tokens = 1000;

impl Models {
    /// Returns one reply as the step `path` of `run`, and streams it to the run's client. If the
    /// step was recorded before, it is replayed and no model is called.
    pub async fn complete(
        &self,
        run: &Run,
        path: &str,
        route: Route<'_>,
        prompt: &Prompt,
    ) -> Result<Reply, RunError> {
        self.chat(run, path, route, prompt, true).await
    }

    /// Like [`Self::complete`], but the run's client does not see the reply.
    pub async fn complete_silently(
        &self,
        run: &Run,
        path: &str,
        route: Route<'_>,
        prompt: &Prompt,
    ) -> Result<Reply, RunError> {
        self.chat(run, path, route, prompt, false).await
    }

    async fn chat(
        &self,
        run: &Run,
        path: &str,
        route: Route<'_>,
        prompt: &Prompt,
        is_streamed: bool,
    ) -> Result<Reply, RunError> {
        if let Some(reply) = run.recorded(path)? {
            return Ok(reply);
        }
        let mut call = ChatCall::new(run, path, route, prompt, is_streamed);
        let selector = NodeSelector {
            only: route.node.map(Into::into),
            priced: run.needs_price(),
            ..NodeSelector::default()
        };
        self.dispatch(run, &mut call, selector, route.pool.priority(), RetryPolicy::chat(run)).await
    }
}

/// One chat completion, with the state that carries over from one attempt to the next.
struct ChatCall<'a> {
    run: &'a Run,
    path: &'a str,
    route: Route<'a>,
    prompt: &'a Prompt,
    /// The estimated number of prompt tokens.
    estimated_size: Tokens,
    upper_bound: Tokens,
    /// The output limit of the last attempt.
    limit: Tokens,
    /// The output limit at which a nearly spent budget cut the last attempt off, or zero.
    cut_off_at: Tokens,
    /// The number of output tokens that fit the window, as worked out from an overflow error.
    output_space: Option<Tokens>,
    sent_tools: bool,
    /// The node that has just refused native tools.
    refused_tools: Option<Arc<str>>,
    /// Whether the reply is streamed to the run's client.
    is_streamed: bool,
    /// Whether a client has received part of a reply. A retry could not take that part back.
    has_sent_output: bool,
}

impl ModelCall for ChatCall<'_> {
    type Output = Reply;

    fn pool(&self, models: &Models, selector: &NodeSelector) -> Result<PoolName, RunError> {
        models.pool_for(self.route, self.prompt, selector)
    }

    async fn reservation_request(
        &self,
        node_slot: &NodeSlot,
    ) -> Result<ReservationRequest, ModelError> {
        let node = &node_slot.node;
        let model_info = node.settings.model.model_info().await?;
        let model = model_info.model.as_str().into();
        if node.learned().model_info.as_ref() != Some(&model_info) {
            node.learned().model_info = Some(model_info);
            node_slot.slots_changed();
        }
        // Most servers simply stop at the end of the window, and an estimate must not stop them
        // sooner. So the prompt is underestimated, unless the server counts the output limit too.
        let prompt = if node.learned().counts_output {
            self.estimated_size + self.estimated_size / 4
        } else {
            self.estimated_size / 2
        };
        let output_space =
            node.window().map(|window| window.saturating_sub(prompt).max(MIN_OUTPUT_LIMIT));
        let limits =
            [self.prompt.max_tokens, self.output_space.or(output_space)].into_iter().flatten();
        let output = limits.fold(node.settings.max_output_tokens, Tokens::min);
        Ok(ReservationRequest {
            node: node.name().clone(),
            model,
            price: node.settings.price,
            prompt: self.upper_bound,
            output,
            cut_off_at: self.cut_off_at,
            billed_if_dropped: node.settings.model.bills_dropped_calls(),
        })
    }

    async fn send(
        &mut self,
        node: &Node,
        request: ReservationRequest,
        mut reservation: Reservation,
    ) -> Result<Reply, Failure> {
        self.limit = reservation.grant.output;
        let callee =
            Callee::Chat { node: request.node, model: request.model, max_tokens: self.limit };
        let mut observation = observe::Call::begin(self.run.id(), self.run.trace(), callee);
        let allowed = reservation.grant.time;
        let streamed =
            within_time_limit(allowed, pin!(self.stream(node, &mut reservation, &mut observation)))
                .await?;
        observation.finish = streamed.as_ref().ok().map(|reply| reply.finish);
        observation.end(streamed.as_ref().err().map(|error| error.kind.as_str()));
        match streamed {
            // A batch would store the truncated reply as the row's result.
            Ok(Reply { finish: Finish::Length, .. })
                if reservation.grant.is_reduced && self.run.can_halt() =>
            {
                let message = format!(
                    "what was left of the batch's budget or its key's cut a reply off at {} tokens",
                    self.limit
                );
                let why = RunError::new(ErrorCode::BudgetExceeded, message);
                // Halt before the reservation is dropped, or another call would take what is left.
                self.run.halt_new_calls(why.clone());
                Err(Failure::BudgetExhausted(why))
            }
            // The budget that this reply needed is held for a call whose usage was never reported.
            Ok(Reply { finish: Finish::Length, .. })
                if reservation.grant.is_reduced && reservation.grant.can_wait =>
            {
                self.cut_off_at = self.limit;
                Err(Failure::Truncated)
            }
            // A sleep would count the truncated reply as a failed attempt, and never repeat it.
            Ok(Reply { finish: Finish::Length, .. })
                if reservation.grant.is_reduced
                    && self.run.policy().on_exhausted == OnExhausted::FailOnTruncation =>
            {
                let message = "what was left of the sleep's budget cut a reply off";
                Err(Failure::BudgetExhausted(RunError::new(ErrorCode::BudgetExceeded, message)))
            }
            Ok(reply) => {
                // Remember that the node refuses native tools only once tools as text have worked.
                node.learned().refuses_tools |= self.refused_tools.as_ref() == Some(node.name());
                self.run.record(self.path, &reply, reservation);
                Ok(reply)
            }
            Err(error) => Err(Failure::Node(error)),
        }
    }

    fn adapt(&mut self, node: &Node, kind: &ModelErrorKind) -> bool {
        match *kind {
            ModelErrorKind::ToolsUnsupported
                if self.sent_tools && node.settings.tool_calls == ToolCalls::Auto =>
            {
                self.refused_tools = Some(node.name().clone());
                true
            }
            ModelErrorKind::ContextOverflow { window, prompt } => {
                // If the error states no window and the prompt is most of the call, the prompt's
                // size is an upper bound on the window.
                let bound = Some(self.estimated_size).filter(|estimated_size| {
                    *estimated_size >= self.limit && node.settings.context_tokens.is_none()
                });
                if let Some(window) = window
                    .or(bound.map(|bound| node.window().unwrap_or(bound).min(bound)))
                    .filter(|window| *window >= MIN_WINDOW)
                {
                    node.learned().window = Some(window);
                }
                let output_space = node.window().unwrap_or_default().saturating_sub(
                    prompt.unwrap_or(self.estimated_size + self.estimated_size / 4),
                );
                let output_overflowed = (1..self.limit).contains(&output_space)
                    && self.output_space.replace(output_space).is_none();
                node.learned().counts_output |= output_overflowed;
                output_overflowed
            }
            _ => false,
        }
    }

    fn report_failure(&self, node: &str, error: &ModelError) {
        tracing::warn!(%node, fault = ?error.kind, "a model call failed");
        tracing::debug!(%node, "{error}");
        self.run.emit(Event::CallFailed { node: node.into(), error: to_run_error(node, error) });
    }

    fn can_retry(&self) -> bool {
        !self.has_sent_output
    }
}

impl<'a> ChatCall<'a> {
    fn new(
        run: &'a Run,
        path: &'a str,
        route: Route<'a>,
        prompt: &'a Prompt,
        is_streamed: bool,
    ) -> Self {
        let (estimated_size, upper_bound) = (tokens::estimate(prompt), tokens::upper_bound(prompt));
        Self {
            run,
            path,
            route,
            prompt,
            estimated_size,
            upper_bound,
            limit: 0,
            cut_off_at: 0,
            output_space: None,
            sent_tools: false,
            refused_tools: None,
            is_streamed,
            has_sent_output: false,
        }
    }

    async fn stream(
        &mut self,
        node: &Node,
        reservation: &mut Reservation,
        observation: &mut observe::Call<'_>,
    ) -> Result<Reply, ModelError> {
        let (estimated_size, limit, price) = (self.estimated_size, self.limit, node.settings.price);
        let estimate = |received: &OutputCounter| {
            Usage::of_call(estimated_size, received.tokens().min(limit), price, true)
        };
        // Until the node reports the call's usage, the budget holds the most that it may bill.
        let (upper_bound, bills) = (self.upper_bound, node.settings.model.bills_dropped_calls());
        let unreported = |received: &OutputCounter, max_output: Tokens| {
            let most = bills.then(|| Usage::of_call(upper_bound, max_output, price, true));
            estimate(received).holding_up_to(most.unwrap_or_default())
        };
        let if_dropped = |received: &OutputCounter| unreported(received, limit);
        let prompt = self.prompt_for(node);
        let (mut received, mut reader) = (
            OutputCounter::default(),
            ReplyReader::new(self.prompt, node.learned().starts_thinking),
        );

        reservation.spend(if_dropped(&received));
        let mut chunks = node.settings.model.call(&prompt, limit).await.inspect_err(|error| {
            if !may_be_billed(error) {
                reservation.spend(Usage::default());
            }
        })?;
        let ending = loop {
            let chunk = chunks.next().await.unwrap_or_else(|| {
                Err(ModelError::new(ModelErrorKind::BadReply, "ended its reply halfway"))
            })?;
            observation.record_first_token();
            let deltas = match chunk {
                ReplyChunk::End(ending) => {
                    // A complete reply has at most one token for each byte, plus an end token.
                    let is_complete = ending.finish != Finish::Length;
                    let max_output =
                        if is_complete { limit.min(received.bytes + 1) } else { limit };
                    reservation.spend(unreported(&received, max_output));
                    break ending;
                }
                ReplyChunk::ToolBytes(bytes) => {
                    received.json(bytes);
                    Vec::new()
                }
                ReplyChunk::Delta(delta) => {
                    let (Delta::Text(text) | Delta::Thinking(text)) = &delta;
                    received.text(text);
                    reader.push(delta)
                }
            };
            reservation.spend(if_dropped(&received));
            self.forward(deltas).await;
            if received.bytes > limit.max(MIN_OUTPUT_LIMIT).saturating_mul(MAX_BYTES_PER_TOKEN) {
                break ReplyEnd { finish: Finish::Length, ..ReplyEnd::default() };
            }
        };
        drop(chunks);
        if let Some(counted) = ending.usage {
            reservation.spend(Usage::of_call(counted.prompt, counted.completion, price, false));
            (observation.input, observation.output) =
                (Some(counted.prompt), Some(counted.completion));
            self.check_truncation(node, counted).await?;
        }
        let read = reader.finish(ending);
        node.learned().starts_thinking = read.starts_thinking;
        self.forward(read.last).await;
        Ok(read.reply)
    }

    fn prompt_for(&mut self, node: &Node) -> Cow<'a, Prompt> {
        let native = matches!(node.settings.tool_calls, ToolCalls::Auto | ToolCalls::Native)
            && !node.learned().refuses_tools
            && self.refused_tools.as_ref() != Some(node.name());
        self.sent_tools = native && !self.prompt.tools.is_empty();
        if native {
            Cow::Borrowed(self.prompt)
        } else {
            // Once tool results are plain text, the prompt no longer shows that the turn used a
            // tool. So whether to verify the reply is decided here.
            let verify = if self.prompt.is_verified() { Verify::Always } else { Verify::Off };
            Cow::Owned(Prompt { verify, ..text_tools::as_text(self.prompt) })
        }
    }

    /// Streams deltas to the run's client, if it is meant to see them.
    async fn forward(&mut self, deltas: Vec<Delta>) {
        // The agent sends a structured reply itself, after it has validated the JSON.
        let (is_streamed, structured) = (self.is_streamed, self.prompt.sampling.structured());
        let is_visible =
            |delta: &Delta| is_streamed && !(structured && matches!(delta, Delta::Text(_)));
        for delta in deltas.into_iter().filter(is_visible) {
            self.has_sent_output |= self.run.is_streaming();
            self.run.send_delta(delta).await;
        }
    }

    /// Fails as an overflow if the node's count shows that it dropped part of the prompt.
    async fn check_truncation(&self, node: &Node, counted: TokenCounts) -> Result<(), ModelError> {
        let (read, longest_prompt) =
            (counted.prompt, node.learned().record_prompt_size(counted.prompt));
        if self.estimated_size < MIN_CHECKED_PROMPT || read >= self.estimated_size {
            return Ok(());
        }
        let drops_messages = node.learned().model_info.as_ref().is_some_and(|it| it.truncates);
        let mut window = node.window();
        if drops_messages && window.is_none() {
            // Ollama reports its window only after a call has loaded the model.
            window = node.settings.model.model_info().await.ok().and_then(|it| it.context_tokens);
        }
        let sent = truncation::min_prompt_tokens(self.prompt);
        let cut = truncation::window_if_truncated(
            sent,
            counted,
            truncation::NodeHistory { window, longest_prompt, drops_messages },
        );
        let message =
            format!("read {read} tokens of a prompt of about {sent}. {TRUNCATION_ADVICE}");
        let is_suspect = drops_messages && 2 * (read + counted.cached) < sent;
        if cut.is_some() || is_suspect {
            let warning = format!("node `{}` {message}", node.name());
            if node.learned().warning.replace(warning.clone()).is_none() {
                tracing::warn!("{warning}");
            }
        }
        let Some(window) = cut else { return Ok(()) };
        let prompt = Some(self.estimated_size.max(window));
        Err(ModelError::new(
            ModelErrorKind::ContextOverflow { window: Some(window), prompt },
            message,
        ))
    }
}
