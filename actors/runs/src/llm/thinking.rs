//! Separates a reply's thinking from its answer while it streams, wherever the chunks are split.

use ghostswarm_protocol::Delta;

use super::code_spans::CodeSpans;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Answer,
    /// The text follows a `<think>` at the start of the reply.
    Thought,
    /// The text may be thinking: it follows a `<think>` in mid-answer, or opens the reply of a node
    /// known to omit that tag. If no `</think>` comes, the text was part of the answer.
    Unsure {
        opener: &'static str,
    },
}

pub(super) struct Splitter {
    mode: Mode,
    /// The end of the input, while it could be the start of a tag.
    held: String,
    text: String,
    thinking: String,
    /// Where in `thinking` the current thought began.
    thought_start: usize,
    /// White space that is kept only if the reply turns out to have no thought before its text.
    leading: String,
    code: CodeSpans,
    /// Whether the user's question mentions the tags. A tag in mid-line is then plain text.
    tags_are_topic: bool,
    has_thought: bool,
    retracted: bool,
    /// Whether the text is inside a value of a tool call, where a tag is part of the value.
    pub in_value: bool,
    starts_thinking: bool,
    is_verbatim: bool,
}

pub(super) struct Split {
    pub text: String,
    pub thinking: String,
    /// Deltas that were held back until the end.
    pub last: Vec<Delta>,
    /// Whether to expect the node's next reply to start inside a thought.
    pub starts_thinking: bool,
}

impl Splitter {
    pub fn new(starts_thinking: bool, question: &str) -> Self {
        Self {
            mode: if starts_thinking { Mode::Unsure { opener: "" } } else { Mode::Answer },
            held: String::new(),
            text: String::new(),
            thinking: String::new(),
            thought_start: 0,
            leading: String::new(),
            code: CodeSpans::default(),
            tags_are_topic: question.contains("think>"),
            has_thought: false,
            retracted: false,
            in_value: false,
            starts_thinking,
            is_verbatim: false,
        }
    }

    /// Returns a splitter that reads no marks, and changes neither the text nor `starts_thinking`.
    pub fn verbatim(starts_thinking: bool) -> Self {
        Self { starts_thinking, is_verbatim: true, ..Self::new(false, "") }
    }

    pub fn push(&mut self, delta: Delta) -> Vec<Delta> {
        let mut out = Vec::new();
        match delta {
            // A server that separates thinking itself sends none as text before a lone `</think>`.
            Delta::Thinking(thought) => {
                if self.mode == (Mode::Unsure { opener: "" }) && self.thinking.is_empty() {
                    (self.mode, self.starts_thinking) = (Mode::Answer, false);
                }
                self.has_thought = true;
                self.thinking.push_str(&thought);
                out.push(Delta::Thinking(thought));
            }
            Delta::Text(text) if self.is_verbatim => {
                self.text.push_str(&text);
                out.push(Delta::Text(text));
            }
            Delta::Text(text) => {
                let input = if self.held.is_empty() {
                    text
                } else {
                    std::mem::take(&mut self.held) + &text
                };
                self.scan(&input, &mut out);
            }
        }
        out
    }

    /// Whether the text returned before the last push has turned out to be thinking.
    pub fn take_retraction(&mut self) -> bool {
        std::mem::take(&mut self.retracted)
    }

    /// Ends the reply. If it was `truncated`, thinking that was never closed still counts as
    /// thinking.
    pub fn finish(mut self, truncated: bool) -> Split {
        let mut last = Vec::new();
        let held = std::mem::take(&mut self.held);
        self.write(&held, &mut last);
        if let (Mode::Unsure { opener }, false) = (self.mode, truncated) {
            let answer = opener.to_owned() + &self.thinking.split_off(self.thought_start);
            (self.mode, self.starts_thinking) = (Mode::Answer, false);
            self.write(&answer, &mut last);
        }
        Split {
            text: self.text,
            thinking: self.thinking,
            last,
            starts_thinking: self.starts_thinking,
        }
    }

    fn scan(&mut self, mut input: &str, out: &mut Vec<Delta>) {
        while let Some(at) = input.find('<') {
            self.write(&input[..at], out);
            input = &input[at..];
            if let Some(tag) = [OPEN, CLOSE].into_iter().find(|tag| input.starts_with(tag)) {
                self.on_tag(tag, out);
                input = &input[tag.len()..];
            } else if OPEN.starts_with(input) || CLOSE.starts_with(input) {
                return self.held.push_str(input);
            } else {
                self.write("<", out);
                input = &input[1..];
            }
        }
        self.write(input, out);
    }

    fn on_tag(&mut self, tag: &'static str, out: &mut Vec<Delta>) {
        let mentioned = self.tags_are_topic && self.text.ends_with([' ', '"', '\'', '(']);
        match (self.mode, tag) {
            (Mode::Answer, _) if mentioned || self.in_value || self.code.is_open() => {
                self.write(tag, out)
            }
            (Mode::Answer, OPEN) => {
                self.thought_start = self.thinking.len();
                self.mode = if self.text.is_empty() {
                    Mode::Thought
                } else {
                    Mode::Unsure { opener: OPEN }
                };
            }
            (Mode::Answer, _) if !self.has_thought => {
                // Earlier text has already been streamed, but it can be kept out of the stored
                // answer.
                for delta in out {
                    if let Delta::Text(text) = delta {
                        *delta = Delta::Thinking(std::mem::take(text));
                    }
                }
                self.retracted = true;
                self.thinking = std::mem::take(&mut self.text);
                (self.has_thought, self.starts_thinking) = (true, true);
            }
            (Mode::Answer, _) if self.text.is_empty() => {}
            (Mode::Unsure { opener: "" }, OPEN) if self.thinking.trim().is_empty() => {
                (self.mode, self.starts_thinking) = (Mode::Thought, false);
            }
            (Mode::Thought | Mode::Unsure { .. }, CLOSE) => {
                (self.mode, self.has_thought) = (Mode::Answer, true)
            }
            _ => self.write(tag, out),
        }
    }

    fn write(&mut self, chunk: &str, out: &mut Vec<Delta>) {
        let mut chunk = chunk.to_owned();
        if self.mode == Mode::Answer && self.text.is_empty() {
            let start = chunk.len() - chunk.trim_start().len();
            self.leading.extend(chunk.drain(..start));
            if !chunk.is_empty() && !self.has_thought {
                chunk.insert_str(0, &std::mem::take(&mut self.leading));
            } else if let Some((_, indent)) = self.leading.rsplit_once('\n')
                && !chunk.is_empty()
                && (indent.len() >= 4 || indent.contains('\t'))
            {
                // The indent makes the answer's first line a block of code.
                chunk.insert_str(0, indent);
            }
        }
        if chunk.is_empty() {
            return;
        }
        if self.mode == Mode::Answer {
            chunk.chars().for_each(|character| self.code.read(character));
            self.text.push_str(&chunk);
        } else {
            self.thinking.push_str(&chunk);
        }
        match (out.last_mut(), self.mode == Mode::Answer) {
            (Some(Delta::Text(last)), true) | (Some(Delta::Thinking(last)), false) => {
                last.push_str(&chunk)
            }
            (_, true) => out.push(Delta::Text(chunk)),
            (_, false) => out.push(Delta::Thinking(chunk)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns the answer, the thinking, `starts_thinking`, and the text that a client was sent.
    fn split(chunks: &[&str], omits_open_tag: bool) -> (String, String, bool, String) {
        let mut splitter = Splitter::new(omits_open_tag, "");
        let mut deltas: Vec<_> =
            chunks.iter().flat_map(|chunk| splitter.push(Delta::Text(chunk.to_string()))).collect();
        let split = splitter.finish(false);
        deltas.extend(split.last);
        let streamed = deltas
            .into_iter()
            .filter_map(|delta| if let Delta::Text(text) = delta { Some(text) } else { None });
        (split.text, split.thinking, split.starts_thinking, streamed.collect())
    }

    #[test]
    fn thinking_is_separated_from_the_answer() {
        for (reply, omits_open_tag, answer, thinking, learned) in [
            ("\n<think>hm</think>\n\nYes", false, "Yes", "hm", false),
            ("<think>hm</think>\n\n    x = 1", false, "    x = 1", "hm", false),
            ("hm</think>\nYes", false, "Yes", "hm", true),
            ("hm</think>\nYes", true, "Yes", "hm", true),
            ("<think>hm</think>Yes", true, "Yes", "hm", false),
            ("Yes", true, "Yes", "", false),
            ("So. <think>hm</think>Yes", false, "So. Yes", "hm", false),
            ("  indented, a < b <thin", false, "  indented, a < b <thin", "", false),
            ("Use `<think>` and `</think>`.", false, "Use `<think>` and `</think>`.", "", false),
            ("The <think> tag opens it.", false, "The <think> tag opens it.", "", false),
            ("a ` b\n</think>Yes", false, "Yes", "a ` b\n", true),
            ("<think>never closed", false, "", "never closed", false),
        ] {
            let (text, thought, starts_thinking, _) = split(&[reply], omits_open_tag);
            assert_eq!(
                (&*text, &*thought, starts_thinking),
                (answer, thinking, learned),
                "{reply:?}"
            );
        }
    }

    #[test]
    fn thinking_is_not_streamed_as_text_once_the_node_is_known_to_omit_the_tag() {
        assert_eq!(split(&["h", "m</th", "ink>Yes"], true).3, "Yes");
    }

    #[test]
    fn a_tag_that_the_user_asked_about_is_text() {
        let mut splitter = Splitter::new(false, "What is </think>?");
        splitter.push(Delta::Text("It writes </think> and answers.".into()));
        let split = splitter.finish(false);
        assert_eq!(
            (&*split.text, split.starts_thinking),
            ("It writes </think> and answers.", false)
        );
    }

    proptest! {
        #[test]
        fn chunk_boundaries_make_no_difference(reply in "(<think>|</think>|<|</th|`|é|a| |\n){0,12}", omits_open_tag: bool) {
            let characters: Vec<_> = reply.split_inclusive(|_| true).collect();
            let [cut, whole] = [&characters[..], &[&reply]].map(|chunks| split(chunks, omits_open_tag));
            prop_assert_eq!((cut.0, cut.1, cut.2), (whole.0, whole.1, whole.2));
        }
    }
}
