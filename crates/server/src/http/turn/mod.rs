//! One turn of a conversation, which is what the chat, Responses and Messages APIs have in common.
//! Each route translates its request into a [`TurnRequest`], and encodes the [`Answer`].

mod answer;
mod metadata_request;
mod plan;

use std::ops::ControlFlow;

use actix_web::HttpRequest;
use futures_util::{Stream, stream};
use ghostswarm_protocol::{Delta, Prompt, RunId};
use ghostswarm_runs::run::{AttachOptions, Attached};
use tokio::time::timeout;

pub use self::answer::{Answer, Ghost};
pub use super::models::model_name;
use super::{caller::Caller, error::ApiError, event_stream, jobs::JobRequest};
use crate::state::State;

/// A client's request, in a form that belongs to no API.
#[derive(Default)]
pub struct TurnRequest {
    pub model: String,
    /// ghostswarm's own options, with the end user that the body names.
    pub ghost: JobRequest,
    /// The client's prompt, with its system messages where the client put them.
    pub prompt: Prompt,
    /// The turn that the client says it continues.
    pub previous: Option<RunId>,
    pub streaming: bool,
    /// Whether to store only the run's status and usage.
    pub unstored: bool,
    /// The names of the server's tools that stand in for the hosted tools that the client asked
    /// for. Each is offered, even beside the client's own tools, or else named in a warning.
    pub hosted_tools: Vec<String>,
    /// What the route left out of the request or changed in it, in words for the client.
    pub warnings: Vec<String>,
}

/// A turn that is being answered. Dropping it cancels its run.
pub struct Turn {
    run: Attached,
    model: String,
}

/// The next item of a streamed turn: a delta, or the end.
pub type TurnEvent = ControlFlow<Result<Answer, ApiError>, Delta>;

impl Turn {
    pub async fn start(
        caller: &Caller,
        state: &State,
        request: &HttpRequest,
        asked: TurnRequest,
    ) -> Result<Self, ApiError> {
        let TurnRequest { model, ghost, prompt, previous, streaming, unstored, warnings, .. } =
            asked;
        let (new, work) =
            plan::plan(caller, state, request, &model, ghost, prompt, previous).await?;
        let options = AttachOptions { streaming, unstored, trace: caller.trace, warnings };
        Ok(Self { run: state.runtime.attach(new, work, options).await?, model })
    }

    pub fn id(&self) -> &RunId {
        &self.run.id
    }

    /// The value for the reply's `model`: the model itself in a plain call, and otherwise the name
    /// that the client gave.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// Waits for the whole answer.
    pub async fn answer(mut self) -> Result<Answer, ApiError> {
        loop {
            if let ControlFlow::Break(answer) = self.next().await {
                return answer;
            }
        }
    }

    /// Streams the turn's deltas, followed by its end. A turn that fails at once is an error here,
    /// so that it gets an error status.
    pub async fn stream(mut self) -> Result<impl Stream<Item = TurnEvent>, ApiError> {
        // The response headers name the run, so wait until it is stored. The model call is already
        // in progress.
        self.run.recorded().await;
        let first = match timeout(event_stream::KEEP_ALIVE, self.next()).await.ok() {
            Some(ControlFlow::Break(Err(error))) => return Err(error),
            first => first,
        };
        Ok(stream::unfold(Some((self, first)), async |pending| {
            let (mut turn, first) = pending?;
            let next = match first {
                Some(first) => first,
                None => turn.next().await,
            };
            let pending = next.is_continue().then_some((turn, None));
            Some((next, pending))
        }))
    }

    /// This method is cancel safe.
    async fn next(&mut self) -> TurnEvent {
        self.run.next().await.map_break(|ended| Answer::of(ended, self.run.notes()))
    }
}

pub fn check_sampling(temperature: Option<f64>, top_p: Option<f64>) -> Result<(), ApiError> {
    let outside =
        |value: Option<f64>, max| value.is_some_and(|value| !(0.0..=max).contains(&value));
    ApiError::first_invalid([
        ("temperature", outside(temperature, 2.0), "must be from 0 to 2"),
        ("top_p", outside(top_p, 1.0), "must be from 0 to 1"),
    ])
}
