//! Chat completions: sizing the request, streaming the reply, and recording it as a step of the
//! run.

use std::{borrow::Cow, pin::pin, sync::Arc};

use futures_util::StreamExt;
use ghostswarm_protocol::{
    CacheMarks, Delta, ErrorCode, Event, Finish, Prompt, Reply, RunError, Tokens, Usage, Verify,
    observe,
    observe::Callee,
    ports::{ModelError, ModelErrorKind, ReplyChunk, ReplyEnd, TokenCounts},
};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    dispatch::{Failure, ModelCall, within_time_limit},
    models::{Models, Route},
    node::{Node, PoolName, ToolCalls},
    output_limit::{DEFAULT_OUTPUT, MIN_OUTPUT, OutputLimit},
    pool::{NodeSelector, NodeSlot},
    reader::ReplyReader,
    retry::{RetryPolicy, may_be_billed, to_run_error},
    shared_cache::{self, Demand},
    surcharges, text_tools,
    tokens::OutputCounter,
    truncation,
};
use crate::run::{Grant, OnExhausted, Reservation, ReservationRequest, Run};

/// A reply is cut at this many bytes for each token allowed, in case the server ignores the limit.
const MAX_BYTES_PER_TOKEN: u64 = 24;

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
        let mut trimmed = None;
        if run.needs_price() {
            Box::pin(self.fetch_prices(route)).await;
            trimmed = surcharges::without(prompt, |message| run.emit(Event::Warning { message }));
        }
        let prompt = trimmed.as_deref().unwrap_or(prompt);
        let mut call = ChatCall::new(run, path, route, prompt, is_streamed);
        let selector = self.selector(route, run.needs_price());
        self.dispatch(run, &mut call, selector, route.pool.priority(), RetryPolicy::chat(run)).await
    }
}

/// One chat completion, with the state that carries over from one attempt to the next.
struct ChatCall<'a> {
    run: &'a Run,
    path: &'a str,
    route: Route<'a>,
    prompt: &'a Prompt,
    sizes: OutputLimit,
    /// The output limit of the last attempt, for each of the prompt's choices.
    limit: Tokens,
    /// The output limit at which the budget cut the last attempt off, or zero.
    cut_off_at: Tokens,
    /// Whether the server's shared cache was full, so that the call now waits to run alone.
    runs_alone: bool,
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
        let output = self.sizes.on(node).saturating_mul(self.choices());
        let may_share = self.sizes.is_default(node) && self.cut_off_at == 0;
        Ok(ReservationRequest {
            node: node.name().clone(),
            model,
            price: node.highest_price(self.prompt),
            prompt: self.sizes.prompt_bound,
            output,
            enough: may_share.then(|| DEFAULT_OUTPUT * self.choices()),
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
        let grant = reservation.grant;
        self.limit = (grant.output / self.choices()).max(1);
        let _cache_room = self.wait_for_cache(node).await;
        let model = request.model.to_string();
        let callee =
            Callee::Chat { node: request.node, model: request.model, max_tokens: self.limit };
        let mut observation = observe::Call::begin(self.run.id(), self.run.trace(), callee);
        let streamed = within_time_limit(
            grant.time,
            pin!(self.stream(node, &mut reservation, &mut observation)),
        )
        .await?;
        observation.finish = streamed.as_ref().ok().map(|reply| reply.finish);
        observation.end(streamed.as_ref().err().map(|error| error.kind.as_str()));
        let mut reply = streamed.map_err(Failure::Node)?;
        if reply.finish == Finish::Length {
            if let Some(failure) = self.failure_if_cut(grant) {
                return Err(failure);
            }
            self.warn(self.sizes.cut_warning(node, self.limit));
        }
        // Remember that the node refuses native tools only once tools as text have worked.
        if self.refused_tools.as_ref() == Some(node.name()) {
            node.learned().refuses_tools.set((), Instant::now());
        }
        (reply.node, reply.model) = (Some(node.name().to_string()), Some(model));
        self.run.record(self.path, &reply, reservation);
        Ok(reply)
    }

    fn adapt(&mut self, node: &Node, kind: &ModelErrorKind) -> bool {
        match *kind {
            ModelErrorKind::ToolsUnsupported
                if self.sent_tools
                    && node.settings.tool_calls == ToolCalls::Auto
                    && !self.prompt.is_plain =>
            {
                self.refused_tools = Some(node.name().clone());
                true
            }
            ModelErrorKind::ContextOverflow { window, prompt } => {
                self.sizes.on_overflow(node, self.limit, window, prompt) && self.can_retry()
            }
            ModelErrorKind::CacheFull => {
                node.learned().shared_cache.record_full(Instant::now());
                !std::mem::replace(&mut self.runs_alone, true) && self.can_retry()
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
        Self {
            run,
            path,
            route,
            prompt,
            sizes: OutputLimit::of(prompt),
            limit: 0,
            cut_off_at: 0,
            runs_alone: false,
            sent_tools: false,
            refused_tools: None,
            is_streamed,
            has_sent_output: false,
        }
    }

    fn choices(&self) -> Tokens {
        self.prompt.choices.unwrap_or(1).max(1).into()
    }

    fn warn(&self, messages: impl IntoIterator<Item = String>) {
        messages.into_iter().for_each(|message| self.run.emit(Event::Warning { message }));
    }

    /// Waits until the call fits beside the others in the node's cache.
    async fn wait_for_cache(&self, node: &Node) -> Option<OwnedSemaphorePermit> {
        let prompt = self.sizes.estimated_prompt;
        let demand = Demand {
            prompt: prompt + prompt / 4,
            output_limit: self.limit,
            window: node.window(),
            // A reply that a client is reading cannot be started again if the cache fills.
            assumes_shared: self.is_streamed
                && self.run.is_streaming()
                && node.settings.max_concurrent.is_none()
                && node.slots() == shared_cache::DEFAULT_SLOTS,
        };
        let (free, parts) = {
            let cache = &node.learned().shared_cache;
            (cache.free.clone(), cache.parts_for(demand, Instant::now()))
        };
        let parts = if self.runs_alone { shared_cache::WHOLE } else { parts };
        free.acquire_many_owned(parts).await.ok()
    }

    /// Returns a failure if the budget cut a reply off, and the run must not take it for a result.
    fn failure_if_cut(&mut self, grant: Grant) -> Option<Failure> {
        if grant.is_reduced && self.run.can_halt() {
            // A batch would store the truncated reply as the row's result.
            let message = format!(
                "what was left of the batch's budget or its key's cut a reply off at {} tokens",
                self.limit
            );
            let why = RunError::new(ErrorCode::BudgetExceeded, message);
            // Halt before the reservation is dropped, or another call would take what is left.
            self.run.halt_new_calls(why.clone());
            Some(Failure::BudgetExhausted(why))
        } else if (grant.is_reduced && grant.can_wait) || (grant.is_share && self.can_retry()) {
            // The budget that this reply needed is held for a call whose usage was never reported,
            // or was left to other calls.
            self.cut_off_at = grant.output;
            Some(Failure::Truncated)
        } else if grant.is_reduced
            && self.run.policy().on_exhausted == OnExhausted::FailOnTruncation
        {
            // A sleep or a fit would count the truncated reply as a failure, and never repeat it.
            let message = "what was left of the budget cut a reply off";
            Some(Failure::BudgetExhausted(RunError::new(ErrorCode::BudgetExceeded, message)))
        } else {
            None
        }
    }

    async fn stream(
        &mut self,
        node: &Node,
        reservation: &mut Reservation,
        observation: &mut observe::Call<'_>,
    ) -> Result<Reply, ModelError> {
        let OutputLimit { estimated_prompt, prompt_bound, .. } = self.sizes;
        let (limit, price) = (reservation.grant.output, node.price());
        let estimate = |received: &OutputCounter| {
            Usage::of_call(estimated_prompt, received.tokens().min(limit), price, true)
        };
        // Until the node reports the call's usage, the budget holds the most that it may bill.
        let (bills, worst) =
            (node.settings.model.bills_dropped_calls(), node.highest_price(self.prompt));
        let unreported = |received: &OutputCounter, max_output: Tokens| {
            let most = bills.then(|| Usage::of_call(prompt_bound, max_output, worst, true));
            estimate(received).holding_up_to(most.unwrap_or_default())
        };
        let if_dropped = |received: &OutputCounter| unreported(received, limit);
        let has_long_marks = node.settings.model.cache_marks(self.prompt) == CacheMarks::Long;
        let billed = |mut counted: TokenCounts| {
            // A server that does not say how long it keeps its writes has followed the marks.
            if has_long_marks {
                counted.long_cache_write.get_or_insert(counted.cache_write);
            }
            Usage::of_counts(counted, price)
        };
        let prompt = self.prompt_for(node);
        let reads_marks = !self.prompt.is_plain || node.settings.tool_calls == ToolCalls::Text;
        let (mut received, mut reader) = (
            OutputCounter::default(),
            ReplyReader::new(self.prompt, node.learned().starts_thinking, reads_marks),
        );

        reservation.spend(if_dropped(&received));
        let mut chunks =
            node.settings.model.call(&prompt, self.limit).await.inspect_err(|error| {
                if !may_be_billed(error) {
                    reservation.spend(Usage::default());
                }
            })?;
        let mut ending = loop {
            let chunk = chunks.next().await.unwrap_or_else(|| {
                Err(ModelError::new(ModelErrorKind::BadReply, "ended its reply halfway"))
            });
            if let Err(ModelError { usage: Some(counted), .. }) = &chunk {
                reservation.spend(billed(**counted));
            }
            let chunk = chunk?;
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
            if received.bytes > limit.max(MIN_OUTPUT).saturating_mul(MAX_BYTES_PER_TOKEN) {
                break ReplyEnd { finish: Finish::Length, ..ReplyEnd::default() };
            }
        };
        drop(chunks);
        if let Some(counted) = ending.usage {
            reservation.spend(billed(counted));
            (observation.input, observation.output) =
                (Some(counted.prompt), Some(counted.completion));
            truncation::check(node, self.prompt, estimated_prompt, counted).await?;
        }
        self.warn(std::mem::take(&mut ending.warnings));
        let read = reader.finish(ending);
        node.learned().starts_thinking = read.starts_thinking;
        self.forward(read.last).await;
        Ok(read.reply)
    }

    fn prompt_for(&mut self, node: &Node) -> Cow<'a, Prompt> {
        let native = matches!(node.settings.tool_calls, ToolCalls::Auto | ToolCalls::Native)
            && (self.prompt.is_plain || node.learned().refuses_tools.get(Instant::now()).is_none())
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
        let structured = self.prompt.sampling.structured() && !self.prompt.is_plain;
        let is_streamed = self.is_streamed;
        let is_visible =
            |delta: &Delta| is_streamed && !(structured && matches!(delta, Delta::Text(_)));
        for delta in deltas.into_iter().filter(is_visible) {
            self.has_sent_output |= self.run.is_streaming();
            self.run.send_delta(delta).await;
        }
    }
}
