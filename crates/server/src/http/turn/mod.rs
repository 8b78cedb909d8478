//! One turn of a conversation, which is what the chat, Responses and Messages APIs have in common.
//! Each route translates its request into a [`TurnRequest`], and encodes the [`Answer`].

mod answer;
mod metadata_request;
mod options;
mod plain;
mod plan;
mod tools;

use std::ops::ControlFlow;

use actix_web::HttpRequest;
use futures_util::{Stream, stream};
use ghostswarm_protocol::{ChatTurn, Delta, Extra, Job, RunId, Work, excerpt};
use ghostswarm_runs::run::{AttachOptions, Attached, Ended, NewRun};
use tokio::time::timeout;

pub use self::{
    answer::{Answer, Ghost},
    options::TurnRequest,
    tools::options_left_out,
};
pub use super::models::model_name;
use super::{
    caller::Caller,
    error::ApiError,
    event_stream,
    headers::LINKS_HEADER,
    links::ReplyLinks,
    models::{ModelKind, model_kind},
};
use crate::state::State;

const MAX_UNKNOWN_FIELDS: usize = 100;

/// A turn that is being answered. Dropping it cancels its run.
pub struct Turn {
    run: Attached,
    model: String,
    links: Option<Box<ReplyLinks>>,
    /// Whether the reply is JSON, whose text must not be changed.
    is_structured: bool,
    has_sent_text: bool,
    /// The answer, while the last of its text is being sent.
    ending: Option<Box<Answer>>,
}

/// The next item of a streamed turn: a delta, or the end.
pub type TurnEvent = ControlFlow<Result<Answer, ApiError>, Delta>;

impl Turn {
    pub async fn start(
        caller: &Caller,
        state: &State,
        request: &HttpRequest,
        mut asked: TurnRequest,
    ) -> Result<Self, ApiError> {
        let kind = model_kind(&asked.model, caller, state).await?;
        let owner = caller.owner(asked.ghost.user.as_deref())?;
        let mut new = NewRun { owner, budget: asked.ghost.budget()?, title: None };
        let (model, links) = match &kind {
            ModelKind::Plain(model) => (model.name.clone(), None),
            _ if request.headers().get(LINKS_HEADER).is_some_and(|it| it == "false") => {
                (asked.model.clone(), None)
            }
            _ => {
                let history = &mut asked.prompt.messages;
                let links = ReplyLinks::begin(caller, state, request, &new.owner, history).await?;
                (asked.model.clone(), Some(Box::new(links)))
            }
        };
        let (streaming, unstored) = (asked.streaming, asked.unstored);
        let (work, warnings) = plan::plan(caller, state, request, kind, asked, &mut new).await?;
        let is_structured = matches!(
            &work,
            Work::Chat(ChatTurn { prompt, .. }) | Work::Swarm(Job { prompt, .. })
                if prompt.sampling.structured()
        );
        let options = AttachOptions { streaming, unstored, trace: caller.trace, warnings };
        let run = state.runtime.attach(new, work, options).await?;
        Ok(Self { run, model, links, is_structured, has_sent_text: false, ending: None })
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
        if let Some(answer) = self.ending.take() {
            return ControlFlow::Break(Ok(*answer));
        }
        loop {
            let text = match self.run.next().await {
                ControlFlow::Continue(Delta::Text(text)) => text,
                ControlFlow::Continue(delta) => return ControlFlow::Continue(delta),
                ControlFlow::Break(ended) => return self.end(ended),
            };
            self.has_sent_text = true;
            let text = match self.links.as_mut().filter(|_| !self.is_structured) {
                Some(links) => links.push(&text, &self.run.id, || self.run.notes().files),
                None => text,
            };
            if !text.is_empty() {
                return ControlFlow::Continue(Delta::Text(text));
            }
        }
    }

    fn end(&mut self, ended: Ended) -> TurnEvent {
        let mut notes = self.run.notes();
        let made = std::mem::take(&mut notes.files);
        let mut answer = match Answer::of(ended, notes) {
            Ok(answer) => answer,
            Err(error) => return ControlFlow::Break(Err(error)),
        };
        let rest =
            self.links.as_mut().map(|links| answer.link_files(links, made, !self.is_structured));
        match rest.filter(|rest| self.has_sent_text && !rest.is_empty()) {
            Some(rest) => {
                self.ending = Some(Box::new(answer));
                ControlFlow::Continue(Delta::Text(rest))
            }
            None => ControlFlow::Break(Ok(answer)),
        }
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

pub fn check_unknown_fields(fields: &Extra) -> Result<(), ApiError> {
    let Some(field) = fields.keys().nth(MAX_UNKNOWN_FIELDS) else { return Ok(()) };
    let message = format!("a request may have at most {MAX_UNKNOWN_FIELDS} unknown fields");
    Err(ApiError::invalid(&excerpt(field, 80), message))
}
