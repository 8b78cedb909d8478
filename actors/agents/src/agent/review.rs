//! The review of a chat's reply: first against its `response_format`, then by the verifier.

use ghostswarm_protocol::{ChatTurn, Delta, ErrorCode, Message, Reply, RunError, Verdict, Verify};
use ghostswarm_runs::{
    llm::{Models, Route},
    run::Run,
};

use super::{
    format_enforcer::{FormatEnforcer, is_cut_off},
    verify::Verifier,
};

pub(super) struct Reviewer<'a> {
    run: &'a Run,
    enforcer: Option<Box<FormatEnforcer<'a>>>,
    verifier: Verifier<'a>,
    verifies: bool,
    /// A structured reply is not streamed, because the review may still replace it.
    is_structured: bool,
}

pub(super) struct Review {
    pub verdict: Option<Verdict>,
    pub confidence: Option<f64>,
    /// Whether the verifier refuted the first answer.
    pub was_refuted: bool,
}

impl<'a> Reviewer<'a> {
    /// Must be called before the agent runs, because it adds its needs to the chat's prompt. A
    /// client's housekeeping request, such as one for a title, is not reviewed.
    pub async fn new(
        run: &'a Run,
        models: &'a Models,
        route: Route<'a>,
        ChatTurn { prompt, tools, verify, is_metadata_request, .. }: &mut ChatTurn,
    ) -> Result<Self, RunError> {
        let verify = if *is_metadata_request { Verify::Off } else { *verify };
        let is_structured = prompt.sampling.structured();
        let tools = tools.as_deref().unwrap_or_default();
        let enforcer = FormatEnforcer::of(run, models, route, prompt, tools).await?;
        Ok(Self {
            run,
            enforcer: enforcer.filter(|_| !*is_metadata_request),
            verifier: Verifier::new(run, models, route, prompt, verify),
            verifies: verify != Verify::Off,
            is_structured,
        })
    }

    /// Reviews the reply that `steps` led to, and repairs it in place where that is needed.
    pub async fn review(self, reply: &mut Reply, steps: &[Message]) -> Result<Review, RunError> {
        let Self { run, enforcer, verifier, verifies, is_structured } = self;
        if let Some(enforcer) = enforcer.as_ref().filter(|_| reply.tool_calls.is_empty() && reply.refusal.is_none())
            && let Some(fault) = Box::pin(enforcer.enforce(reply, steps)).await?
            // A truncated reply is no error: its finish reason tells the client, as OpenAI's does.
            && !is_cut_off(reply)
            && reply.refusal.is_none()
        {
            let message =
                format!("the reply does not meet `response_format`, even after a repair: {fault}");
            return Err(RunError::new(ErrorCode::NoAnswer, message));
        }
        let first = verifies.then(|| reply.text.clone());
        let format = enforcer.as_ref().map(|enforcer| &enforcer.format);
        let (verdict, confidence) = verifier.review(format, reply, steps).await;
        if is_structured && !reply.text.is_empty() {
            run.send_delta(Delta::Text(reply.text.clone())).await;
        }
        Ok(Review {
            verdict,
            confidence,
            was_refuted: first.is_some_and(|first| first != reply.text),
        })
    }
}
