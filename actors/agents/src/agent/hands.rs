//! Carrying out a model's calls. Every call gets a result, whatever is wrong with it.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use ghostswarm_memory as memory;
use ghostswarm_memory::ToolCallRecord;
use ghostswarm_protocol::{
    Content, Declaration, Delta, ErrorCode, Event, Message, Prompt, Reply, Role, RunError,
    ToolCall, ToolResult, abridged, excerpt,
};
use ghostswarm_runs::{llm::tokens, run::Run, sandbox::Workspace};
use serde_json::Value;

use super::{
    pursuit::{AgentRequest, Services},
    repeats::{Progress, Repeats},
    steer::LoopPolicy,
};
use crate::tools::{
    Access, Context, FOUND_FIELD, Signal, Tool, Toolbox, is_allowed, note_code, taint,
};

const WHY_APPROVAL: &str =
    "This run has read text from outside, so a change that would outlast it needs approval.";
const READS_AT_ONCE: usize = 8;
/// How much of a call's arguments and output its events show.
const SHOWN_CHARS: usize = 2000;

pub(super) struct ToolExecutor<'a> {
    run: &'a Run,
    toolbox: &'a Toolbox,
    workspace: Workspace,
    node: Option<&'a str>,
    only: Option<&'a [String]>,
    memory: bool,
    instructions: &'static str,
    /// Tools that it has whatever `only` says.
    always: &'static [&'static str],
    /// The owner's tools, which are read only when a name is none of the server's.
    own: Vec<Arc<dyn Tool>>,
    repeats: Repeats,
    turn: u32,
    /// Tools that `find_tools` has found, and that are not offered yet.
    found: Vec<Declaration>,
    pub changed: Vec<String>,
    pub deeds: Vec<ToolCallRecord>,
    /// Each with the id of its call.
    pub signals: Vec<(String, Signal)>,
}

/// A call that can be made, or why it cannot.
type Planned = Result<(Arc<dyn Tool>, Value), String>;

/// What a call came to: a tool's result, or our own words on why there is none.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Ran(ToolResult),
    Refused(String),
}

/// The record of a call that gave this result.
pub(crate) fn recorded_call(result: ToolResult) -> String {
    ghostswarm_protocol::to_json(&Outcome::Ran(result))
}

impl Outcome {
    /// The names of the tools to offer from now on.
    fn found(&self) -> impl Iterator<Item = &str> {
        let names = match self {
            Self::Ran(result) => result.fields.get(FOUND_FIELD).and_then(Value::as_array),
            Self::Refused(_) => None,
        };
        names.into_iter().flatten().filter_map(Value::as_str)
    }
}

impl<'a> ToolExecutor<'a> {
    /// Adds to the brief's prompt the tools that can work now.
    pub async fn offer(
        run: &'a Run,
        Services { toolbox, models, .. }: &'a Services,
        brief: &mut AgentRequest<'a>,
        steer: &impl LoopPolicy,
        workspace: Workspace,
    ) -> Self {
        let (prompt, limits) = (&mut brief.prompt, models.limits(brief.route));
        let mut own = Vec::new();
        let mut ours: Vec<_> = match brief.tools {
            _ if !limits.takes_tools
                || prompt.tool_choice.as_ref().is_some_and(|choice| {
                    choice != "auto" && (choice == "none" || !prompt.tools.is_empty())
                }) =>
            {
                Vec::new()
            }
            Some([]) => Vec::new(),
            Some(names) => {
                // A job may resume before the MCP servers are up.
                Box::pin(toolbox.servers_settled()).await;
                if brief.memory && names.iter().any(|name| toolbox.find(name).is_none()) {
                    own = Box::pin(toolbox.own(run.owner())).await.unwrap_or_else(|error| {
                        let message = format!("the user's own tools are left out: {error}");
                        run.emit(Event::Warning { message });
                        Vec::new()
                    });
                }
                toolbox
                    .all()
                    .chain(own.iter().cloned())
                    .filter(|tool| is_allowed(&**tool, Some(names), true))
                    .map(|tool| tool.spec().declaration.clone())
                    .collect()
            }
            // Many servers cannot hold a reply to a format and allow calls at once.
            None if prompt.sampling.structured() => Vec::new(),
            None => toolbox.common().await.map(|tool| tool.spec().declaration.clone()).collect(),
        };
        ours.retain(|tool| brief.memory || !memory::is_tool(&tool.name));
        ours.retain(|tool| prompt.tools.iter().all(|theirs| theirs.name != tool.name));
        if brief.tools.is_none()
            && limits.window.is_some_and(|window| 2 * tokens::of_tools(&ours) > window)
        {
            ours.clear();
        }
        let only = if ours.is_empty() { Some(&[][..]) } else { brief.tools };
        let (instructions, always) = (steer.instructions(), steer.tools());
        for tool in
            always.iter().filter(|_| limits.takes_tools).filter_map(|name| toolbox.find(name))
        {
            if !toolbox.is_disabled(&*tool) && !ours.contains(&tool.spec().declaration) {
                ours.push(tool.spec().declaration.clone());
            }
        }
        if !ours.is_empty() {
            prompt.instruct(instructions);
            prompt.tools.extend(ours);
        }
        Self {
            run,
            toolbox,
            workspace,
            node: brief.route.node,
            only,
            memory: brief.memory,
            instructions,
            always,
            own,
            repeats: Repeats::default(),
            turn: 0,
            found: Vec::new(),
            changed: Vec::new(),
            deeds: Vec::new(),
            signals: Vec::new(),
        }
    }

    /// Takes back what `offer` added. False if that was nothing, or a reply has begun.
    pub fn withdraw(&mut self, prompt: &mut Prompt) -> bool {
        if self.only.is_some() || !self.always.is_empty() || self.run.has_spoken() {
            return false;
        }
        self.only = Some(&[]);
        prompt.tools.retain(|tool| tool.clients);
        let system = prompt.messages.remove(0).content;
        prompt.instruct(system.text().trim_end_matches(self.instructions).trim_end());
        self.run.emit(Event::Warning {
            message: "the budget has no room for the server's tools, so they are left out".into(),
        });
        true
    }

    pub fn take_found(&mut self) -> Vec<Declaration> {
        std::mem::take(&mut self.found)
    }

    /// Makes the calls, and gives the reply and their results as messages. Calls that only read
    /// run side by side, and the others in order.
    pub async fn act(
        &mut self,
        path: &str,
        reply: &Reply,
        calls: Vec<ToolCall>,
        cut_short: bool,
    ) -> Result<Vec<Message>, RunError> {
        if !reply.text.trim().is_empty() {
            self.run.say(Delta::Text("\n\n".into())).await;
        }
        self.look_up(calls.iter().map(|call| call.function.name.as_str())).await?;
        let plan =
            |(index, call)| (index, call, self.plan(call, cut_short && index + 1 == calls.len()));
        let plans: Vec<_> = calls.iter().enumerate().map(plan).collect();
        // These calls were all written before any of their results was read.
        if !self.run.is_tainted() {
            let planned = plans.iter().filter_map(|(.., planned)| planned.as_ref().ok());
            planned.for_each(|(_, arguments)| taint::allow_arguments(self.run, arguments));
        }
        let reads = |planned: &Planned| {
            planned.as_ref().is_ok_and(|(tool, _)| tool.spec().access == Access::Reads)
        };
        let mut outcomes: Vec<Outcome> = Vec::new();
        for group in plans.chunk_by(|a, b| reads(&a.2) && reads(&b.2)) {
            let made = stream::iter(group).map(|(index, call, planned)| {
                self.make(format!("{path}/tool/{index}"), call, planned)
            });
            outcomes.extend(made.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?);
        }
        self.look_up(outcomes.iter().flat_map(Outcome::found)).await?;

        self.turn += 1;
        let content = Some(reply.text.clone())
            .filter(|text| !text.trim().is_empty())
            .map_or(Content::None, Content::Text);
        let tool_calls = calls.iter().map(well_formed).collect();
        let mut messages = vec![Message {
            content,
            tool_calls,
            extra: reply.extra.clone(),
            ..Message::new(Role::Assistant, "")
        }];
        for ((_, call, planned), outcome) in plans.iter().zip(outcomes) {
            let text = self.observe(call, outcome, !reads(planned))?;
            messages.push(Message {
                tool_call_id: Some(call.id.clone()),
                ..Message::new(Role::Tool, text)
            });
        }
        Ok(messages)
    }

    /// Makes sure that `find` knows whichever of these tools there are now.
    async fn look_up(&mut self, mut names: impl Iterator<Item = &str>) -> Result<(), RunError> {
        if names.any(|name| self.toolbox.find(name).is_none()) {
            self.toolbox.settled().await;
            if self.memory {
                self.own = self.toolbox.own(self.run.owner()).await?;
            }
        }
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = Arc<dyn Tool>> {
        self.toolbox.all().chain(self.own.iter().cloned())
    }

    fn find(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.all().find(|tool| tool.spec().answers_to(name))
    }

    fn plan(&self, ToolCall { function, .. }: &ToolCall, cut_short: bool) -> Planned {
        if cut_short {
            return Err("your reply ran out of tokens before this call was whole, so it did not run. Send less at once".into());
        }
        if function.name.is_empty() {
            return Err(r#"the call could not be read. Write it as <tool_call>{"name": "TOOL", "arguments": {...}}</tool_call>, in valid JSON"#.into());
        }
        let is_ever = |tool: &Arc<dyn Tool>| self.always.contains(&tool.spec().name());
        let allowed = |tool: &Arc<dyn Tool>| {
            !self.toolbox.is_disabled(&**tool)
                && (is_ever(tool) || is_allowed(&**tool, self.only, self.memory))
        };
        let Some(tool) = self.find(&function.name).filter(allowed) else {
            let usable = self.all().filter(|tool| {
                allowed(tool) && (is_ever(tool) || self.toolbox.unavailable(&**tool).is_none())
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
        match arguments.and_then(|arguments| tool.check(&arguments).map(|()| arguments)) {
            Ok(arguments) => Ok((tool, arguments)),
            Err(why) => Err(format!(
                "bad arguments ({why}). The schema is {}",
                tool.spec().declaration.function()["parameters"]
            )),
        }
    }

    async fn make(
        &self,
        path: String,
        call: &ToolCall,
        planned: &Planned,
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

        let mut unanswered =
            Unanswered(self.run, Some(result(false, "the run stopped before the call ended")));
        let outcome = self.outcome(&path, planned).await?;
        unanswered.1 = None;
        // A result that is replayed may be older than the recording of taint.
        if let (Ok((tool, _)), Outcome::Ran(_)) = (planned, &outcome)
            && taint::reads_outside_text(&**tool)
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

    async fn outcome(&self, path: &str, planned: &Planned) -> Result<Outcome, RunError> {
        let Self { run, toolbox, ref workspace, only, memory, node, .. } = *self;
        let is_risky = planned.as_ref().is_ok_and(|(tool, arguments)| {
            run.is_tainted() && taint::changes_later_runs(&**tool, arguments)
        });
        let refusal = match planned {
            Err(why) => Some(why.clone()),
            Ok((tool, arguments))
                if (is_risky || toolbox.needs_approval(&**tool) || run.has_asked(path))
                    && !run.has_reached(path) =>
            {
                if is_risky {
                    let why = Event::Progress { message: WHY_APPROVAL.into() };
                    run.emit_once(format!("{path}/tainted"), why).await;
                }
                let consent = run.approval(path, tool.spec().name(), arguments.clone()).await?;
                if consent.approve {
                    taint::allow_arguments(run, arguments);
                }
                let note =
                    consent.note.map(|note| format!(", with the note: {note}")).unwrap_or_default();
                (!consent.approve).then(|| format!("a person refused this call{note}"))
            }
            Ok(_) => None,
        };
        let runnable = planned.as_ref().ok().filter(|_| refusal.is_none());
        let work = async {
            let Some((tool, arguments)) = runnable else {
                return Ok(Outcome::Refused(refusal.clone().unwrap_or_default()));
            };
            let context = Context { run, path, workspace, toolbox, only, memory, node };
            let result = toolbox.call(&**tool, &context, arguments.clone()).await;
            if result.ok {
                note_code(&context, &**tool, arguments);
            }
            Ok(Outcome::Ran(result))
        };
        // The record decides, since the tool may have changed or gone since it was made.
        if run.has_reached(path)
            || runnable.is_some_and(|(tool, _)| tool.spec().access == Access::Writes)
        {
            let unknown = "the server stopped while this call ran, so its outcome is unknown. Check what it did before you repeat it";
            return Ok(run
                .effect(path, work)
                .await?
                .unwrap_or_else(|| Outcome::Refused(unknown.into())));
        }
        run.step(path, work).await
    }

    /// Takes note of an outcome, and words it for the model.
    fn observe(
        &mut self,
        ToolCall { id, function, .. }: &ToolCall,
        outcome: Outcome,
        writes: bool,
    ) -> Result<String, RunError> {
        let found: Vec<_> = outcome.found().filter_map(|name| self.find(name)).collect();
        let allowed = found.iter().filter(|tool| is_allowed(&***tool, self.only, self.memory));
        self.found.extend(allowed.map(|tool| tool.spec().declaration.clone()));
        let (mut text, changes) = match outcome {
            Outcome::Refused(why) => (format!("Error: {why}."), false),
            Outcome::Ran(result) => {
                let signal = Signal::of(&function.name, &result);
                let plans = matches!(signal, Some(Signal::Replan(_)));
                self.signals.extend(signal.map(|signal| (id.clone(), signal)));
                self.changed.extend(result.changed);
                let (arguments, output) = (
                    excerpt(&function.arguments, SHOWN_CHARS),
                    abridged(&result.output, SHOWN_CHARS),
                );
                self.deeds.push(ToolCallRecord {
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
                    writes || plans,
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

/// Gives a call its result in the events even if the run is cancelled under it.
struct Unanswered<'a>(&'a Run, Option<Event>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|event| self.0.emit(event));
    }
}

/// Servers refuse a history that holds a malformed call, even their own model's.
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
