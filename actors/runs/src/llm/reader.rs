//! Parses a reply as it streams: first its thinking is split off, then tool calls are found in the
//! rest.

use ghostswarm_protocol::{
    Delta, Finish, Prompt, ProviderData, Reply, Role, ToolCall, ports::ReplyEnd,
};

use super::{
    arguments::coerce_arguments,
    bare_call::BareCall,
    call_syntax::{bare_calls_in, calls_in},
    marks::MARK_STARTS,
    thinking::Splitter,
    tool_call_parser::Parser,
};

pub(super) struct ReplyReader<'a> {
    prompt: &'a Prompt,
    splitter: Splitter<'a>,
    /// This is `None` if the prompt offers no tools, because then nothing in the reply is a call.
    calls: Option<CallFinder<'a>>,
}

pub(super) struct ParsedReply {
    pub reply: Reply,
    /// Deltas that were held back until the end.
    pub last: Vec<Delta>,
    /// Whether to expect the node's next reply to start inside a thought.
    pub starts_thinking: bool,
}

impl<'a> ReplyReader<'a> {
    /// Unless it `reads_marks`, the reader passes the text on as the node wrote it.
    pub fn new(prompt: &'a Prompt, starts_thinking: bool, reads_marks: bool) -> Self {
        if !reads_marks {
            return Self { prompt, splitter: Splitter::verbatim(starts_thinking), calls: None };
        }
        let system = prompt.messages.first().filter(|first| first.role == Role::System);
        let asked = system.map(|it| it.content.text()).into_iter().chain([prompt.question()]);
        Self {
            prompt,
            splitter: Splitter::new(starts_thinking, asked.collect()),
            calls: prompt.may_call_tools().then(|| CallFinder::new(prompt)),
        }
    }

    /// Takes the next delta from the node, and returns the deltas that a client may see.
    pub fn push(&mut self, delta: Delta) -> Vec<Delta> {
        match delta {
            // Split the text before each possible mark. The splitter then knows, at each of its
            // marks, whether the parser is inside a tool call.
            Delta::Text(text) if self.calls.is_some() && text.contains(MARK_STARTS) => {
                let starts: Vec<_> = [0]
                    .into_iter()
                    .chain(text.match_indices(MARK_STARTS).map(|(at, _)| at))
                    .chain([text.len()])
                    .collect();
                let mut deltas = Vec::new();
                for chunk in starts.windows(2) {
                    let piece = Delta::Text(text[chunk[0]..chunk[1]].to_owned());
                    self.read(piece).into_iter().for_each(|delta| join(&mut deltas, delta));
                }
                deltas
            }
            delta => self.read(delta),
        }
    }

    fn read(&mut self, delta: Delta) -> Vec<Delta> {
        self.splitter.in_value = self.calls.as_ref().is_some_and(|it| it.marked.is_in_value());
        let mut deltas = self.splitter.push(delta);
        if let Some(calls) = &mut self.calls {
            if self.splitter.take_retraction() {
                // All text so far turned out to be thinking, and calls in thinking must not run.
                *calls = CallFinder::new(self.prompt);
            }
            calls.hide_in(&mut deltas);
        }
        deltas
    }

    pub fn finish(self, end: ReplyEnd) -> ParsedReply {
        let ReplyEnd { finish, mut tool_calls, mut provider_data, .. } = end;
        let truncated = finish == Finish::Length;
        let mut split = self.splitter.finish(truncated);
        if let Some(mut calls) = self.calls {
            calls.hide_in(&mut split.last);
            let (text, unshown, written) = calls.finish(truncated);
            split.last.extend((!unshown.is_empty()).then_some(Delta::Text(unshown)));
            split.text = text;
            // A server that parses calls itself may leave their text in as well.
            if tool_calls.is_empty() {
                tool_calls = written;
            }
            tool_calls.iter_mut().for_each(|call| coerce(call, self.prompt));
        }
        if tool_calls.is_empty() {
            provider_data = ProviderData::default();
        }
        let finish = match finish {
            Finish::Stop | Finish::ToolCalls if tool_calls.is_empty() => Finish::Stop,
            Finish::Stop => Finish::ToolCalls,
            other => other,
        };
        let reply = Reply {
            text: split.text,
            thinking: split.thinking,
            finish,
            tool_calls,
            provider_data,
            refusal: end.refusal,
            logprob: end.logprob,
            stop_sequence: end.stop_sequence,
            details: end.details,
            ..Reply::default()
        };
        ParsedReply { reply, last: split.last, starts_thinking: split.starts_thinking }
    }
}

/// Finds the calls that a reply's text holds, with marks or without.
struct CallFinder<'a> {
    prompt: &'a Prompt,
    marked: Parser,
    bare: BareCall<'a>,
}

impl<'a> CallFinder<'a> {
    fn new(prompt: &'a Prompt) -> Self {
        // A structured reply is JSON of the client's own design, whatever it looks like.
        let tools = if prompt.sampling.structured() { &[][..] } else { &prompt.tools[..] };
        Self { prompt, marked: Parser::default(), bare: BareCall::new(tools) }
    }

    fn hide_in(&mut self, deltas: &mut Vec<Delta>) {
        deltas.retain_mut(|delta| match delta {
            Delta::Thinking(_) => true,
            Delta::Text(text) => {
                *text = self.bare.push(self.marked.push(text));
                !text.is_empty()
            }
        });
    }

    /// Returns the text without its calls, the end of it that has not been shown, and the calls.
    fn finish(mut self, truncated: bool) -> (String, String, Vec<ToolCall>) {
        let (parsed, shown) = self.marked.finish(truncated);
        let unshown = self.bare.push(&parsed.text[shown..]);
        let held = self.bare.finish();
        let bare = held.as_ref().filter(|_| parsed.blocks.is_empty() && !truncated);
        if let Some(calls) = bare.and_then(|text| bare_calls_in(text, &self.prompt.tools)) {
            return (String::new(), String::new(), calls);
        }
        let calls = parsed.blocks.iter().flat_map(|block| calls_in(block)).collect();
        (parsed.text, held.unwrap_or(unshown), calls)
    }
}

fn join(deltas: &mut Vec<Delta>, next: Delta) {
    match (deltas.last_mut(), next) {
        (Some(Delta::Text(last)), Delta::Text(text))
        | (Some(Delta::Thinking(last)), Delta::Thinking(text)) => last.push_str(&text),
        (_, next) => deltas.push(next),
    }
}

/// Gives the call's arguments the types in its tool's schema. Right arguments keep their bytes.
fn coerce(ToolCall { function, .. }: &mut ToolCall, prompt: &Prompt) {
    if let Some(tool) = prompt.tools.iter().find(|tool| *tool.name == function.name)
        && let Ok(mut arguments) = serde_json::from_str(&function.arguments)
        && coerce_arguments(&mut arguments, &tool.function()["parameters"])
    {
        function.arguments = arguments.to_string();
    }
}

#[cfg(test)]
mod tests;
