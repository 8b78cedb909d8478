//! One call to one node: reserve, stream, settle.

use std::{borrow::Cow, sync::Arc};

use futures_util::StreamExt;
use ghostswarm_protocol::{
    Delta, ErrorCode, Finish, Kind, Prompt, Reply, RunError, Tokens, Usage, Verify, observe,
    observe::Callee,
    ports::{Counted, Ending, Fault, ModelError, Piece},
};
use tokio::time::timeout;

use super::{
    node::{Node, TRUNCATION_ADVICE, ToolCalls},
    pool::Lease,
    reader::Reader,
    text_forms,
    tokens::{self, Arrived},
    truncation,
};
use crate::run::{Reservation, ReservationRequest, Run};

/// The output limit when a prompt seems to fill the window. The server knows better than we do.
const LEAST_ROOM: Tokens = 256;
/// A smaller window is a misreading of an error message.
const LEAST_WINDOW: Tokens = 512;
/// A reply is cut at this many bytes for each token allowed, in case the server ignores the limit.
const MOST_BYTES_PER_TOKEN: u64 = 24;
/// Below this size, our estimate is too rough to accuse a server of cutting a prompt.
const NOTICEABLE_PROMPT: Tokens = 1000;

pub(super) enum Failure {
    /// Calls in flight hold the budget.
    NoRoom(ReservationRequest),
    /// The budget has no room for it.
    Refused(RunError),
    /// The root run's budget or the key's cut it short.
    Pinched(RunError),
    /// The same, but the run can wait for a top-up, so the call is to be made again.
    CutOff,
    Node(ModelError),
}

/// What a step knows across its calls.
pub(super) struct Call<'a> {
    run: &'a Run,
    path: &'a str,
    prompt: &'a Prompt,
    likely: Tokens,
    cautious: Tokens,
    /// The output limit of the last call.
    limit: Tokens,
    /// The output limit at which a nearly spent budget cut the last call off, or zero.
    cut_off_at: Tokens,
    /// The room for output, as an overflow error showed it.
    room: Option<Tokens>,
    sent_tools: bool,
    /// The node that has just refused native tools.
    refused_tools: Option<Arc<str>>,
    /// Whether the reply is for the run's client to see.
    aloud: bool,
    /// A client has seen part of a reply, so another cannot take its place.
    pub heard: bool,
}

impl<'a> Call<'a> {
    pub fn new(run: &'a Run, path: &'a str, prompt: &'a Prompt, aloud: bool) -> Self {
        let (likely, cautious) = (tokens::likely(prompt), tokens::cautious(prompt));
        Self {
            run,
            path,
            prompt,
            likely,
            cautious,
            limit: 0,
            cut_off_at: 0,
            room: None,
            sent_tools: false,
            refused_tools: None,
            aloud,
            heard: false,
        }
    }

    pub async fn make(
        &mut self,
        lease: &Lease,
        reserved: Option<(ReservationRequest, Reservation)>,
    ) -> Result<Reply, Failure> {
        let node = &*lease.node;
        let claim = self.claim(lease).await.map_err(Failure::Node)?;
        // A reload may have changed the price while the reservation was waited for.
        let mut reservation = match reserved.filter(|(earlier, _)| earlier.price == claim.price) {
            Some((_, reservation)) => reservation,
            None => self
                .run
                .try_reserve(claim.clone())
                .await
                .map_err(Failure::Refused)?
                .ok_or_else(|| Failure::NoRoom(claim.clone()))?,
        };
        self.limit = reservation.grant.output;
        let callee = Callee::Chat { node: claim.node, model: claim.model, max_tokens: self.limit };
        let mut seen = observe::Call::begin(self.run.id(), self.run.trace(), callee);
        let streamed = match reservation.grant.time {
            None => self.stream(node, &mut reservation, &mut seen).await,
            Some(allowed) => timeout(allowed, self.stream(node, &mut reservation, &mut seen))
                .await
                .map_err(|_| {
                    let message = format!(
                        "the call used the {allowed:?} that the key's daily_time allowed it"
                    );
                    Failure::Pinched(RunError::new(ErrorCode::BudgetExceeded, message))
                })?,
        };
        seen.finish = streamed.as_ref().ok().map(|reply| reply.finish);
        seen.end(streamed.as_ref().err().map(|error| error.fault.as_str()));
        match streamed {
            // In a batch, half a reply would pass for the row's result.
            Ok(Reply { finish: Finish::Length, .. })
                if reservation.grant.pinched && self.run.can_halt() =>
            {
                let message = format!(
                    "what was left of the batch's budget or its key's cut a reply off at {} tokens",
                    self.limit
                );
                let why = RunError::new(ErrorCode::BudgetExceeded, message);
                // Before the reservation goes, and lets another call take the rest.
                self.run.halt(why.clone());
                Err(Failure::Pinched(why))
            }
            // A lost call holds the budget that this reply needed.
            Ok(Reply { finish: Finish::Length, .. })
                if reservation.grant.pinched && reservation.grant.can_wait =>
            {
                self.cut_off_at = self.limit;
                Err(Failure::CutOff)
            }
            // In a sleep it would pass for a try that failed, and not be made again.
            Ok(Reply { finish: Finish::Length, .. })
                if reservation.grant.pinched && self.run.kind() == Kind::Sleep =>
            {
                let message = "what was left of the sleep's budget cut a reply off";
                Err(Failure::Pinched(RunError::new(ErrorCode::BudgetExceeded, message)))
            }
            Ok(reply) => {
                // Only a mend that worked is remembered.
                node.learned().refuses_tools |= self.refused_tools.as_ref() == Some(node.name());
                self.run.record(self.path, &reply, reservation);
                Ok(reply)
            }
            Err(error) => Err(Failure::Node(error)),
        }
    }

    /// Takes a lesson from a refusal. True if the same node is worth another call at once.
    pub fn learns_from(&mut self, node: &Node, fault: &Fault) -> bool {
        match *fault {
            Fault::ToolsUnsupported
                if self.sent_tools && node.settings.tool_calls == ToolCalls::Auto =>
            {
                self.refused_tools = Some(node.name().clone());
                true
            }
            Fault::Overflow { window, prompt } => {
                // Where no number is given and the prompt is most of the call, it is a bound.
                let bound = Some(self.likely).filter(|likely| {
                    *likely >= self.limit && node.settings.context_tokens.is_none()
                });
                if let Some(window) = window
                    .or(bound.map(|bound| node.window().unwrap_or(bound).min(bound)))
                    .filter(|window| *window >= LEAST_WINDOW)
                {
                    node.learned().window = Some(window);
                }
                let room = node
                    .window()
                    .unwrap_or_default()
                    .saturating_sub(prompt.unwrap_or(self.likely + self.likely / 4));
                let output_did_it =
                    (1..self.limit).contains(&room) && self.room.replace(room).is_none();
                node.learned().counts_output |= output_did_it;
                output_did_it
            }
            _ => false,
        }
    }

    async fn claim(&self, lease: &Lease) -> Result<ReservationRequest, ModelError> {
        let node = &lease.node;
        let profile = node.settings.model.profile().await?;
        let model = profile.model.as_str().into();
        if node.learned().profile.as_ref() != Some(&profile) {
            node.learned().profile = Some(profile);
            lease.slots_changed();
        }
        // Most servers just stop at the end of the window, and our count must not stop them sooner.
        let prompt = if node.learned().counts_output {
            self.likely + self.likely / 4
        } else {
            self.likely / 2
        };
        let room = node.window().map(|window| window.saturating_sub(prompt).max(LEAST_ROOM));
        let limits = [self.prompt.max_tokens, self.room.or(room)].into_iter().flatten();
        let output = limits.fold(node.settings.max_output_tokens, Tokens::min);
        Ok(ReservationRequest {
            node: node.name().clone(),
            model,
            price: node.settings.price,
            prompt: self.cautious,
            output,
            cut_off_at: self.cut_off_at,
            billed_if_dropped: node.settings.model.bills_dropped_calls(),
        })
    }

    async fn stream(
        &mut self,
        node: &Node,
        reservation: &mut Reservation,
        seen: &mut observe::Call<'_>,
    ) -> Result<Reply, ModelError> {
        let (likely, limit, price) = (self.likely, self.limit, node.settings.price);
        let estimate =
            |arrived: &Arrived| Usage::of_call(likely, arrived.tokens().min(limit), price, true);
        // Until the node reports the call's usage, the most that it may bill is held.
        let (cautious, bills) = (self.cautious, node.settings.model.bills_dropped_calls());
        let unreported = |arrived: &Arrived, most_output: Tokens| {
            let most = bills.then(|| Usage::of_call(cautious, most_output, price, true));
            estimate(arrived).holding_up_to(most.unwrap_or_default())
        };
        let if_dropped = |arrived: &Arrived| unreported(arrived, limit);
        let prompt = self.prompt_for(node);
        let (mut arrived, mut reader) =
            (Arrived::default(), Reader::new(self.prompt, node.learned().starts_thinking));

        reservation.spend(if_dropped(&arrived));
        let mut pieces = node.settings.model.call(&prompt, limit).await.inspect_err(|error| {
            if !matches!(error.fault, Fault::TimedOut | Fault::Broken) {
                reservation.spend(Usage::default());
            }
        })?;
        let ending = loop {
            let piece = pieces.next().await.unwrap_or_else(|| {
                Err(ModelError::new(Fault::Broken, "ended its reply halfway"))
            })?;
            seen.hear_token();
            let deltas = match piece {
                Piece::End(ending) => {
                    // A whole reply has at most a token for each byte, and one that ends it.
                    let is_whole = ending.finish != Finish::Length;
                    let most_output = if is_whole { limit.min(arrived.bytes + 1) } else { limit };
                    reservation.spend(unreported(&arrived, most_output));
                    break ending;
                }
                Piece::ToolBytes(bytes) => {
                    arrived.json(bytes);
                    Vec::new()
                }
                Piece::Delta(delta) => {
                    let (Delta::Text(text) | Delta::Thinking(text)) = &delta;
                    arrived.text(text);
                    reader.push(delta)
                }
            };
            reservation.spend(if_dropped(&arrived));
            self.say(deltas).await;
            if arrived.bytes > limit.max(LEAST_ROOM).saturating_mul(MOST_BYTES_PER_TOKEN) {
                break Ending { finish: Finish::Length, ..Ending::default() };
            }
        };
        drop(pieces);
        if let Some(counted) = ending.usage {
            reservation.spend(Usage::of_call(counted.prompt, counted.completion, price, false));
            (seen.input, seen.output) = (Some(counted.prompt), Some(counted.completion));
            self.check_read(node, counted).await?;
        }
        let read = reader.finish(ending);
        node.learned().starts_thinking = read.starts_thinking;
        self.say(read.last).await;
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
            // As text, a tool's result no longer shows that the turn used one.
            let verify = if self.prompt.is_verified() { Verify::Always } else { Verify::Off };
            Cow::Owned(Prompt { verify, ..text_forms::as_text(self.prompt) })
        }
    }

    async fn say(&mut self, deltas: Vec<Delta>) {
        // JSON is said by the agent, once it is known to be valid.
        let (aloud, structured) = (self.aloud, self.prompt.sampling.structured());
        let is_said = |delta: &Delta| aloud && !(structured && matches!(delta, Delta::Text(_)));
        for delta in deltas.into_iter().filter(is_said) {
            self.heard |= self.run.is_heard();
            self.run.say(delta).await;
        }
    }

    /// Fails as an overflow if the node's count shows that it dropped part of the prompt.
    async fn check_read(&self, node: &Node, counted: Counted) -> Result<(), ModelError> {
        let (read, most_read) = (counted.prompt, node.learned().note_read(counted.prompt));
        if self.likely < NOTICEABLE_PROMPT || read >= self.likely {
            return Ok(());
        }
        let drops_messages = node.learned().profile.as_ref().is_some_and(|it| it.truncates);
        let mut window = node.window();
        if drops_messages && window.is_none() {
            // Ollama tells its window only once a call has loaded the model.
            window = node.settings.model.profile().await.ok().and_then(|it| it.context_tokens);
        }
        let sent = truncation::packed_size(self.prompt);
        let cut = truncation::window_if_cut(
            sent,
            counted,
            truncation::History { window, most_read, drops_messages },
        );
        let message =
            format!("read {read} tokens of a prompt of about {sent}. {TRUNCATION_ADVICE}");
        let is_doubtful = drops_messages && 2 * (read + counted.cached) < sent;
        if cut.is_some() || is_doubtful {
            let warning = format!("node `{}` {message}", node.name());
            if node.learned().warning.replace(warning.clone()).is_none() {
                tracing::warn!("{warning}");
            }
        }
        let Some(window) = cut else { return Ok(()) };
        let prompt = Some(self.likely.max(window));
        Err(ModelError::new(Fault::Overflow { window: Some(window), prompt }, message))
    }
}
