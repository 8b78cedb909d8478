//! Parses a reply as it streams: first its thinking is split off, then tool calls are found in the
//! rest.

use ghostswarm_protocol::{Delta, Finish, Prompt, ProviderData, Reply, ports::ReplyEnd};

use super::{text_tools::calls_in, thinking::Splitter, tool_call_parser::Parser};

pub(super) struct ReplyReader<'a> {
    prompt: &'a Prompt,
    splitter: Splitter,
    /// This is `None` if the prompt offers no tools, because then nothing in the reply is a call.
    parser: Option<Parser>,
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
        Self {
            prompt,
            splitter: if reads_marks {
                Splitter::new(starts_thinking, &prompt.question())
            } else {
                Splitter::verbatim(starts_thinking)
            },
            parser: (reads_marks && prompt.may_call_tools()).then(Parser::default),
        }
    }

    /// Takes the next delta from the node, and returns the deltas that a client may see.
    pub fn push(&mut self, delta: Delta) -> Vec<Delta> {
        match delta {
            // Split the text before each `<`. The splitter then knows, at each thinking tag,
            // whether the parser is inside a tool call.
            Delta::Text(text) if self.parser.is_some() && text.contains('<') => {
                let starts: Vec<_> = [0]
                    .into_iter()
                    .chain(text.match_indices('<').map(|(at, _)| at))
                    .chain([text.len()])
                    .collect();
                starts
                    .windows(2)
                    .flat_map(|chunk| self.read(Delta::Text(text[chunk[0]..chunk[1]].to_owned())))
                    .collect()
            }
            delta => self.read(delta),
        }
    }

    fn read(&mut self, delta: Delta) -> Vec<Delta> {
        self.splitter.in_value = self.parser.as_ref().is_some_and(Parser::is_in_value);
        let mut deltas = self.splitter.push(delta);
        if self.splitter.take_retraction() {
            // All text so far turned out to be thinking, and tool calls in thinking must not run.
            self.parser = self.parser.take().map(|_| Parser::default());
        }
        hide_calls(&mut self.parser, &mut deltas);
        deltas
    }

    pub fn finish(mut self, end: ReplyEnd) -> ParsedReply {
        let ReplyEnd { finish, mut tool_calls, mut provider_data, .. } = end;
        let truncated = finish == Finish::Length;
        let mut split = self.splitter.finish(truncated);
        hide_calls(&mut self.parser, &mut split.last);
        if let Some((parsed, shown)) = self.parser.map(|parser| parser.finish(truncated)) {
            split.last.extend(
                (shown < parsed.text.len()).then(|| Delta::Text(parsed.text[shown..].to_owned())),
            );
            split.text = parsed.text;
            // A server that parses calls itself may leave their text in as well.
            if tool_calls.is_empty() {
                tool_calls = parsed
                    .blocks
                    .iter()
                    .flat_map(|block| calls_in(block, &self.prompt.tools))
                    .collect();
            }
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

fn hide_calls(parser: &mut Option<Parser>, deltas: &mut Vec<Delta>) {
    let Some(parser) = parser else { return };
    deltas.retain_mut(|delta| match delta {
        Delta::Thinking(_) => true,
        Delta::Text(text) => {
            parser.push(text).clone_into(text);
            !text.is_empty()
        }
    });
}
