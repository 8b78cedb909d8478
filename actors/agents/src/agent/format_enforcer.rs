//! Enforces a request's `response_format`. An invalid reply is requested again, once.

use ghostswarm_protocol::{
    Event, Finish, Message, Prompt, Reply, Role, RunError,
    structured::{Format, described},
};
use ghostswarm_runs::{
    llm::{Models, Route, tokens},
    run::Run,
};

const REFORMAT: &str = include_str!("../../../prompts/reformat.md");

pub(crate) struct FormatEnforcer<'a> {
    run: &'a Run,
    models: &'a Models,
    route: Route<'a>,
    pub format: Format,
    /// The prompt as it was before any tool was offered.
    task: Prompt,
}

impl<'a> FormatEnforcer<'a> {
    /// Returns `None` if the request asks for plain text. `tools` are those that the prompt is
    /// about to get.
    pub async fn of(
        run: &'a Run,
        models: &'a Models,
        route: Route<'a>,
        prompt: &mut Prompt,
        tools: &[String],
    ) -> Result<Option<Box<Self>>, RunError> {
        let Some(format) = Format::of(&prompt.sampling).await? else { return Ok(None) };
        let task = Prompt { tools: Vec::new(), tool_choice: None, ..prompt.clone() };
        prompt.format_in_words = !tools.is_empty();
        Ok(Some(Box::new(Self { run, models, route, format, task })))
    }

    /// Reduces the reply's text to valid JSON, or returns the reason why that failed. `steps` are
    /// the messages that led to the reply.
    pub async fn enforce(
        &self,
        reply: &mut Reply,
        steps: &[Message],
    ) -> Result<Option<String>, RunError> {
        let fault = match self.accept(reply).await {
            // A truncated reply is not requested again, since the next would be cut off at the same
            // limit. Nor is one that the model refused to give.
            Some(fault) if !is_cut_off(reply) && reply.refusal.is_none() => fault,
            outcome => return Ok(outcome),
        };
        let message = format!("The reply is invalid, so it is asked for again: {fault}");
        self.run.emit_once("reformat/asked".into(), Event::Progress { message }).await;
        let asked = self.retry_prompt(&reply.text, &fault, steps);
        let models = self.models.preferring(reply.node.as_deref());
        let again = Box::pin(models.complete_silently(self.run, "reformat", self.route, &asked));
        *reply = Reply { tool_calls: Vec::new(), ..self.run.with_deadline(again).await? };
        Ok(self.accept(reply).await)
    }

    async fn accept(&self, reply: &mut Reply) -> Option<String> {
        let json = self.format.read(&reply.text, is_cut_off(reply)).await;
        json.map(|json| (reply.text, reply.finish) = (json, Finish::Stop)).err()
    }

    /// Builds the prompt for the second attempt. It offers no tools, so no side effect can happen
    /// twice.
    fn retry_prompt(&self, reply: &str, fault: &str, steps: &[Message]) -> Prompt {
        // Some servers refuse an empty message.
        let reply = if reply.trim().is_empty() { "(nothing)" } else { reply };
        let exchange = |reply: &str| {
            let complaint = format!("{}\n{fault}", REFORMAT.trim_end());
            [Message::new(Role::Assistant, reply), Message::new(Role::User, complaint)]
        };
        let whole =
            self.task.with_messages([&self.task.messages[..], steps, &exchange(reply)].concat());
        let window = self.models.limits(self.route).window;
        let Some(window) =
            window.filter(|window| tokens::estimate(&described(&whole)) > window * 3 / 4)
        else {
            return whole;
        };
        let system = self.task.messages.first().filter(|first| first.role == Role::System);
        let question = Message::new(Role::User, tokens::within(&self.task.question(), window / 4));
        let short = system.cloned().into_iter().chain([question]);
        self.task.with_messages(short.chain(exchange(&tokens::within(reply, window / 4))).collect())
    }
}

pub(crate) fn is_cut_off(reply: &Reply) -> bool {
    matches!(reply.finish, Finish::Length | Finish::ContentFilter)
}
