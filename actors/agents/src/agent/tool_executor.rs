//! `ToolExecutor`: it executes a model's calls of the server's tools. Every call gets a result,
//! whatever is wrong with it.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{
    Content, Delta, ErrorCode, Event, Message, Reply, Role, RunError, ToolCall, ToolResult,
    abridged, excerpt,
};
use ghostswarm_runs::{llm::coerce_arguments, run::Run, sandbox::Workspace};
use serde_json::Value;

use super::{
    repeats::{Progress, Repeats},
    request::AgentRequest,
    tool_offer::{ToolOffer, unwrapped},
};
use crate::{
    services::Services,
    tools::{Access, Context, Signal, Tool, is_allowed, is_memory_tool, note_code, taint},
};

const WHY_APPROVAL: &str =
    "This run has read text from outside, so a change that would outlast it needs approval.";
const READS_AT_ONCE: usize = 8;
/// How much of a call's arguments and output its events show.
const SHOWN_CHARS: usize = 2000;

pub(super) struct ToolExecutor<'a> {
    run: &'a Run,
    services: &'a Services,
    workspace: Workspace,
    node: Option<&'a str>,
    memory: bool,
    pub offer: ToolOffer<'a>,
    repeats: Repeats,
    turn: u32,
    pub changed: Vec<String>,
    pub records: Vec<ToolCallRecord>,
    /// The signals that the calls sent, each with the id of its call.
    pub signals: Vec<(String, Signal)>,
}

/// A tool with its parsed arguments, or the reason why the call cannot be made.
type ValidatedCall = Result<(Arc<dyn Tool>, Value), String>;

/// The outcome of a call: the tool's result, or the reason why the tool did not run.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Ran(ToolResult),
    Refused(String),
}

/// Encodes a result as the journal stores it for a call's step.
pub(crate) fn recorded_call(result: ToolResult) -> String {
    ghostswarm_protocol::to_json(&Outcome::Ran(result))
}

impl<'a> ToolExecutor<'a> {
    pub fn new(
        run: &'a Run,
        services: &'a Services,
        request: &AgentRequest<'a>,
        offer: ToolOffer<'a>,
        workspace: Workspace,
    ) -> Self {
        Self {
            run,
            services,
            workspace,
            node: request.route.node,
            memory: request.memory,
            offer,
            repeats: Repeats::default(),
            turn: 0,
            changed: Vec::new(),
            records: Vec::new(),
            signals: Vec::new(),
        }
    }

    /// Executes the calls, and returns the reply and their results as messages. Read-only calls run
    /// concurrently, and the others in order.
    pub async fn execute(
        &mut self,
        path: &str,
        reply: &Reply,
        written: Vec<ToolCall>,
        cut_short: bool,
    ) -> Result<Vec<Message>, RunError> {
        if !reply.text.trim().is_empty() {
            self.run.send_delta(Delta::Text("\n\n".into())).await;
        }
        let calls: Vec<_> = written.iter().map(unwrapped).collect();
        self.look_up(calls.iter().map(|call| call.function.name.as_str())).await?;
        let validate = |(index, call)| {
            (index, call, self.validate(call, cut_short && index + 1 == calls.len()))
        };
        let validated_calls: Vec<_> = calls.iter().enumerate().map(validate).collect();
        // The model wrote all these calls before it saw any of their results, so their URLs are
        // safe.
        if !self.run.is_tainted() {
            let validated =
                validated_calls.iter().filter_map(|(.., validated)| validated.as_ref().ok());
            validated.for_each(|(_, arguments)| taint::allow_arguments(self.run, arguments));
        }
        let reads = |validated: &ValidatedCall| {
            validated.as_ref().is_ok_and(|(tool, _)| tool.spec().access == Access::Repeatable)
        };
        let mut outcomes: Vec<Outcome> = Vec::new();
        for group in validated_calls.chunk_by(|a, b| reads(&a.2) && reads(&b.2)) {
            let made = stream::iter(group).map(|(index, call, validated)| {
                self.execute_one(format!("{path}/tool/{index}"), call, validated)
            });
            outcomes.extend(made.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?);
        }

        self.turn += 1;
        let content = Some(reply.text.clone())
            .filter(|text| !text.trim().is_empty())
            .map_or(Content::None, Content::Text);
        let tool_calls = written.iter().map(well_formed).collect();
        let mut messages = vec![Message {
            content,
            tool_calls,
            provider_data: reply.provider_data.clone(),
            ..Message::new(Role::Assistant, "")
        }];
        for ((_, call, validated), outcome) in validated_calls.iter().zip(outcomes) {
            let is_error = !matches!(&outcome, Outcome::Ran(result) if result.ok);
            let text = self.record_outcome(call, outcome, !reads(validated))?;
            messages.push(Message {
                tool_call_id: Some(call.id.clone()),
                is_error,
                ..Message::new(Role::Tool, text)
            });
        }
        Ok(messages)
    }

    /// Loads what `find` needs to resolve these names: the MCP servers' tools and the owner's
    /// scripts.
    async fn look_up(&mut self, mut names: impl Iterator<Item = &str>) -> Result<(), RunError> {
        if names.any(|name| self.services.tools().find(name).is_none()) {
            self.services.until_ready().await;
            if self.memory {
                self.offer.scripts = self.services.tools().scripts_of(self.run.owner()).await?;
            }
        }
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = Arc<dyn Tool>> {
        self.services.tools().all().chain(self.offer.scripts.iter().cloned())
    }

    fn find(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.all().find(|tool| tool.spec().answers_to(name))
    }

    fn validate(&self, ToolCall { function, .. }: &ToolCall, cut_short: bool) -> ValidatedCall {
        if cut_short {
            return Err("your reply ran out of tokens before this call was whole, so it did not run. Send less at once".into());
        }
        if function.name.is_empty() {
            return Err(r#"the call could not be read. Write it as <tool_call>{"name": "TOOL", "arguments": {...}}</tool_call>, in valid JSON"#.into());
        }
        let is_always_allowed =
            |tool: &Arc<dyn Tool>| self.offer.always.contains(&tool.spec().name());
        let allowed = |tool: &Arc<dyn Tool>| {
            !self.services.tools().is_disabled(&**tool)
                && (is_always_allowed(tool) || is_allowed(&**tool, self.offer.only, self.memory))
        };
        let Some(tool) = self.find(&function.name).filter(allowed) else {
            let usable = self.all().filter(|tool| {
                allowed(tool)
                    && (is_always_allowed(tool)
                        || self.services.tools().unavailable(&**tool).is_none())
            });
            let names: Vec<_> = usable.map(|tool| tool.spec().name().to_owned()).collect();
            let hint = if names.is_empty() {
                "Use only the tools that you were given".into()
            } else {
                format!("There are: {}", names.join(", "))
            };
            return Err(format!(
                "there is no tool `{}`. {}",
                excerpt(&function.name, 80),
                excerpt(&hint, SHOWN_CHARS)
            ));
        };
        let arguments = serde_json::from_str(&function.arguments)
            .map_err(|error| format!("they are not valid JSON: {error}"));
        let schema = &tool.spec().declaration.function()["parameters"];
        match arguments.and_then(|mut arguments| {
            coerce_arguments(&mut arguments, schema);
            tool.validate_arguments(&arguments).map(|()| arguments)
        }) {
            Ok(arguments) => Ok((tool, arguments)),
            Err(why) => Err(format!("bad arguments ({why}). The schema is {schema}")),
        }
    }

    async fn execute_one(
        &self,
        path: String,
        call: &ToolCall,
        validated: &ValidatedCall,
    ) -> Result<Outcome, RunError> {
        let (call_id, tool) = (call.id.clone(), excerpt(&call.function.name, 80));
        let arguments = excerpt(&call.function.arguments, SHOWN_CHARS);
        self.run
            .emit_once(
                format!("{path}/called"),
                Event::ToolCalled { call_id: call_id.clone(), tool: tool.clone(), arguments },
            )
            .await;
        let result = |ok, output: &str| Event::ToolResult {
            call_id: call_id.clone(),
            tool: tool.clone(),
            ok,
            output: excerpt(output, SHOWN_CHARS),
        };

        let mut pending =
            PendingResult(self.run, Some(result(false, "the run stopped before the call ended")));
        let outcome = self.outcome(&path, validated).await?;
        pending.1 = None;
        // A replayed result may come from a journal that did not record taint yet.
        if let (Ok((tool, _)), Outcome::Ran(_)) = (validated, &outcome)
            && tool.spec().safety.text.is_outside()
        {
            self.run.taint();
        }
        let event = match &outcome {
            Outcome::Ran(ran) => result(ran.ok, &ran.output),
            Outcome::Refused(why) => result(false, why),
        };
        self.run.emit_once(format!("{path}/result"), event).await;
        Ok(outcome)
    }

    async fn outcome(&self, path: &str, validated: &ValidatedCall) -> Result<Outcome, RunError> {
        let Self { run, services, ref workspace, memory, node, .. } = *self;
        let only = self.offer.only;
        let is_risky = validated.as_ref().is_ok_and(|(tool, arguments)| {
            run.is_tainted() && tool.spec().safety.lasting_change.applies_to(arguments)
        });
        let refusal = match validated {
            Err(why) => Some(why.clone()),
            Ok((tool, arguments))
                if (is_risky
                    || services.tools().needs_approval(&**tool)
                    || run.has_asked(path))
                    && !run.has_reached(path) =>
            {
                if is_risky {
                    let why = Event::Progress { message: WHY_APPROVAL.into() };
                    run.emit_once(format!("{path}/tainted"), why).await;
                }
                let decision = run.approval(path, tool.spec().name(), arguments.clone()).await?;
                if decision.approve {
                    taint::allow_arguments(run, arguments);
                }
                let note = decision
                    .note
                    .map(|note| format!(", with the note: {note}"))
                    .unwrap_or_default();
                (!decision.approve).then(|| format!("a person refused this call{note}"))
            }
            Ok(_) => None,
        };
        let runnable = validated.as_ref().ok().filter(|_| refusal.is_none());
        let work = async {
            let Some((tool, arguments)) = runnable else {
                return Ok(Outcome::Refused(refusal.clone().unwrap_or_default()));
            };
            let context = Context {
                run,
                path,
                workspace,
                services,
                tools: &services.tools(),
                only,
                memory,
                node,
            };
            let result = services.tools().call(&**tool, &context, arguments.clone()).await;
            if result.ok {
                note_code(&context, &**tool, arguments);
            }
            Ok(Outcome::Ran(result))
        };
        // A step that the journal has is replayed as an effect, since the tool may have changed or
        // gone.
        if run.has_reached(path)
            || runnable.is_some_and(|(tool, _)| tool.spec().access == Access::AtMostOnce)
        {
            let unknown = "the server stopped while this call ran, so its outcome is unknown. Check what it did before you repeat it";
            return Ok(run
                .effect(path, work)
                .await?
                .unwrap_or_else(|| Outcome::Refused(unknown.into())));
        }
        run.step(path, work).await
    }

    /// Records an outcome, and returns the text that the model is shown for it.
    fn record_outcome(
        &mut self,
        ToolCall { id, function, .. }: &ToolCall,
        outcome: Outcome,
        writes: bool,
    ) -> Result<String, RunError> {
        let (mut text, changes) = match outcome {
            Outcome::Refused(why) => (format!("Error: {why}."), false),
            Outcome::Ran(result) => {
                let signal = Signal::of(&function.name, &result);
                let replans = matches!(signal, Some(Signal::Replan(_)));
                self.signals.extend(signal.map(|signal| (id.clone(), signal)));
                self.changed.extend(result.changed);
                let (arguments, output) = (
                    excerpt(&function.arguments, SHOWN_CHARS),
                    abridged(&result.output, SHOWN_CHARS),
                );
                self.records.push(ToolCallRecord {
                    uses_memory: is_memory_tool(&function.name),
                    tool: function.name.clone(),
                    arguments,
                    ok: result.ok,
                    output,
                });
                let output = result.output.trim_end_matches('\n').replace("</tool_", "<\\/tool_");
                (
                    format!(
                        "{}<tool_output>\n{output}\n</tool_output>",
                        if result.ok { "" } else { "The call failed.\n" }
                    ),
                    writes || replans,
                )
            }
        };
        let mut arguments: Value = serde_json::from_str(&function.arguments).unwrap_or_default();
        arguments.sort_all_objects();
        match self.repeats.note(self.turn, (&function.name, arguments.to_string(), &text), changes)
        {
            Progress::Some => {}
            Progress::Repeating => {
                text += "\nYou made this same call before, with the same result. Do something else, or give your answer."
            }
            Progress::Stuck => {
                let message = format!(
                    "the model is stuck: it keeps calling `{}` with the same result",
                    excerpt(&function.name, 80)
                );
                return Err(RunError::new(ErrorCode::Stuck, message));
            }
        }
        Ok(text)
    }
}

/// Emits a call's result event when dropped, so that a call has one even if its run is cancelled.
struct PendingResult<'a>(&'a Run, Option<Event>);

impl Drop for PendingResult<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|event| self.0.emit(event));
    }
}

/// Makes a call safe to send back. Servers refuse a history with a malformed call, even if their
/// own model wrote it.
fn well_formed(call: &ToolCall) -> ToolCall {
    let mut call = call.clone();
    let name = &call.function.name;
    if !(1..=64).contains(&name.len())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        call.function.name = "unreadable".into();
    }
    if !serde_json::from_str::<Value>(&call.function.arguments)
        .is_ok_and(|arguments| arguments.is_object())
    {
        call.function.arguments = "{}".into();
    }
    call
}
