//! The verifier. A second model call checks an answer against the run's evidence, and a refuted
//! answer is rewritten once. No failure here fails the run, since it already has an answer.

mod input;
mod judgement;

use ghostswarm_protocol::{
    Delta, ErrorCode, Event, Message, Prompt, Reply, Role, RunError, Tokens, Verdict, Verify,
    structured::Format,
};
use ghostswarm_runs::{
    llm::{Models, Route},
    run::Run,
};

use self::input::VerifierInput;
pub(crate) use self::judgement::Judgement;
use super::format_enforcer::is_cut_off;

const VERIFY: &str = include_str!("../../../../prompts/verify.md");
const REPAIR: &str = include_str!("../../../../prompts/repair.md");
/// Separates a refuted answer that the client has already seen from the answer that replaces it.
const CORRECTION: &str = "\n\n**Correction:** a check found the answer above to be wrong.\n\n";
const NO_CORRECTION: &str =
    "\n\n**Correction:** a check found the answer above to be wrong, and it could not be mended: ";
/// The most tokens of a run that the verifier reads, however large the window is.
const MAX_EVIDENCE_TOKENS: Tokens = 24_000;

pub(super) struct Verifier<'a> {
    run: &'a Run,
    models: &'a Models,
    route: Route<'a>,
    /// The turn's prompt, or `None` if verification is off.
    prompt: Option<Prompt>,
    /// The format that a repaired answer must meet. An answer with a format is not streamed until
    /// it is final.
    format: Option<&'a Format>,
}

impl<'a> Verifier<'a> {
    /// Creates the verifier, and marks the prompt so that the answer comes with its
    /// log-probabilities.
    pub fn new(
        run: &'a Run,
        models: &'a Models,
        route: Route<'a>,
        prompt: &mut Prompt,
        verify: Verify,
    ) -> Self {
        prompt.verify = verify;
        Self {
            run,
            models,
            route,
            format: None,
            prompt: (verify != Verify::Off).then(|| prompt.clone()),
        }
    }

    /// Verifies the reply that `steps` led to, and repairs it if it is refuted. Returns the verdict
    /// on the final reply, and the confidence in it.
    pub async fn review(
        mut self,
        format: Option<&'a Format>,
        reply: &mut Reply,
        steps: &[Message],
    ) -> (Option<Verdict>, Option<f64>) {
        self.format = format;
        let Some(mut prompt) = self.prompt.take() else { return (None, None) };
        prompt.messages.extend_from_slice(steps);
        if !prompt.is_verified() || !reply.tool_calls.is_empty() || reply.text.trim().is_empty() {
            return (None, None);
        }
        let verdict = Box::pin(self.judge_and_repair(&prompt, reply)).await;
        (Some(verdict), verdict.confidence(reply.logprob))
    }

    async fn judge_and_repair(&self, prompt: &Prompt, reply: &mut Reply) -> Verdict {
        let first = self.judge("verify/0", prompt, &reply.text).await;
        let structured = self.format.is_some();
        if first.verdict != Verdict::Refuted {
            return first.verdict;
        }
        match self.run.with_deadline(self.repair(prompt, &reply.text, &first.reason)).await {
            Ok(mut repaired) => {
                let correction = format!("{CORRECTION}{}", repaired.text);
                if !structured {
                    self.run.send_delta(Delta::Text(correction.clone())).await;
                }
                let verdict = self.judge("verify/1", prompt, &repaired.text).await.verdict;
                if self.run.is_streaming() && !structured {
                    // The stored answer must be what the client saw, since the client will send
                    // that back.
                    repaired.text = format!("{}{correction}", reply.text);
                }
                *reply = repaired;
                verdict
            }
            Err(error) => {
                let message = format!("the refuted answer could not be repaired: {error}");
                self.run.emit(Event::Warning { message });
                if !structured {
                    let note = format!("{NO_CORRECTION}{}", first.reason);
                    reply.text += &note;
                    self.run.send_delta(Delta::Text(note)).await;
                }
                Verdict::Refuted
            }
        }
    }

    async fn judge(&self, path: &str, prompt: &Prompt, answer: &str) -> Judgement {
        let asking =
            verify_answer(self.run, self.models, self.route, path, &prompt.messages, answer);
        let judgement = match self.run.with_deadline(asking).await {
            Ok(judgement) => judgement,
            Err(error) => Judgement::uncertain(format!("the check failed: {error}")),
        };
        // The line of progress would otherwise run on from the answer in a terminal.
        self.run.send_delta(Delta::Thinking("\n".into())).await;
        let Judgement { verdict, reason } = judgement.clone();
        self.run.emit_once(format!("{path}/verdict"), Event::Verified { verdict, reason }).await;
        judgement
    }

    /// Asks for a corrected answer. The model is offered no tools, so no side effect can happen
    /// twice.
    async fn repair(&self, prompt: &Prompt, answer: &str, fault: &str) -> Result<Reply, RunError> {
        let instructed = prompt.messages.first().is_some_and(|first| first.role == Role::System);
        let (system, record) = prompt.messages.split_at(instructed.into());
        let mut asked = Prompt {
            messages: system.to_vec(),
            sampling: prompt.sampling.clone(),
            max_tokens: prompt.max_tokens,
            verify: Verify::Always,
            ..Prompt::default()
        };
        asked.instruct(REPAIR.trim_end());
        let room = room(self.models, self.route).await;
        asked.messages.push(VerifierInput { record, answer, fault: Some(fault) }.within(room)?);
        let mut reply =
            self.models.complete_silently(self.run, "repair", self.route, &asked).await?;
        if reply.text.trim().is_empty() {
            return Err(RunError::new(ErrorCode::NoAnswer, "the model's reply was empty"));
        }
        if let Some(format) = self.format {
            reply.text = format.read(&reply.text, is_cut_off(&reply)).await.map_err(|fault| {
                RunError::new(ErrorCode::NoAnswer, format!("the model's reply is invalid: {fault}"))
            })?;
        }
        Ok(reply)
    }
}

/// Makes one model call that checks `answer` against the `record` of how it came about.
pub(crate) async fn verify_answer(
    run: &Run,
    models: &Models,
    route: Route<'_>,
    path: &str,
    record: &[Message],
    answer: &str,
) -> Result<Judgement, RunError> {
    let input = VerifierInput { record, answer, fault: None }.within(room(models, route).await)?;
    // The call sets no output limit, since a reasoning model would spend a small one on thinking.
    let asked = Prompt::of(vec![Message::new(Role::System, VERIFY.trim_end()), input]);
    Ok(Judgement::of(&models.complete_silently(run, path, route, &asked).await?))
}

/// The evidence may take half the window, which leaves the rest for the instructions and the reply.
async fn room(models: &Models, route: Route<'_>) -> Tokens {
    models
        .window(route)
        .await
        .map_or(MAX_EVIDENCE_TOKENS, |window| MAX_EVIDENCE_TOKENS.min(window / 2))
}
