//! Separates a reply's thinking from its answer while it streams, wherever the chunks are split.

use std::{borrow::Cow, collections::HashMap};

use ghostswarm_protocol::Delta;

use super::{
    code_spans::CodeSpans,
    marks::{ANSWERS, MARK_STARTS, Marks, THOUGHTS},
};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Answer,
    /// The text follows an opening token at the start of the reply.
    Thought(&'static Marks),
    /// The text may be thinking: it follows an opening mark that could be prose, or (with `None`)
    /// opens the reply of a node known to omit that mark. If no closing mark comes, the text was
    /// part of the answer.
    Unsure(Option<&'static Marks>),
}

/// What a mark means where it is expected.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    OpensThought,
    ClosesThought,
    OpensAnswer,
    ClosesAnswer,
}

pub(super) struct Splitter<'a> {
    mode: Mode,
    /// The end of the input, while it could be the start of a mark.
    held: String,
    text: String,
    thinking: String,
    /// Where in `thinking` the current thought began.
    thought_start: usize,
    /// White space that is kept only if the reply turns out to have no thought before its text.
    leading: String,
    code: CodeSpans,
    /// The system message and the user's question, which may mention marks.
    asked: Vec<Cow<'a, str>>,
    /// Whether they do, for each opening mark that has been looked for.
    mentions: HashMap<&'static str, bool>,
    /// The words that have opened the answer, and may close it.
    wrapper: Option<&'static Marks>,
    /// The opening marks that have stood in the answer as text, so that their closing marks do too.
    shown: Vec<&'static Marks>,
    has_thought: bool,
    retracted: bool,
    /// Whether the text is inside a value of a tool call, where a mark is part of the value.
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

impl<'a> Splitter<'a> {
    pub fn new(starts_thinking: bool, asked: Vec<Cow<'a, str>>) -> Self {
        Self {
            mode: if starts_thinking { Mode::Unsure(None) } else { Mode::Answer },
            held: String::new(),
            text: String::new(),
            thinking: String::new(),
            thought_start: 0,
            leading: String::new(),
            code: CodeSpans::default(),
            asked,
            mentions: HashMap::new(),
            wrapper: None,
            shown: Vec::new(),
            has_thought: false,
            retracted: false,
            in_value: false,
            starts_thinking,
            is_verbatim: false,
        }
    }

    /// Returns a splitter that reads no marks, and changes neither the text nor `starts_thinking`.
    pub fn verbatim(starts_thinking: bool) -> Self {
        Self { starts_thinking, is_verbatim: true, ..Self::new(false, Vec::new()) }
    }

    pub fn push(&mut self, delta: Delta) -> Vec<Delta> {
        let mut out = Vec::new();
        match delta {
            // A server that separates thinking itself sends none as text before a lone `</think>`.
            Delta::Thinking(thought) => {
                if self.mode == Mode::Unsure(None) && self.thinking.is_empty() {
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
        if let (Mode::Unsure(marks), false) = (self.mode, truncated) {
            let opener = marks.map_or("", |marks| marks.open);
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
        // The only marks that start with a letter are Granite's sentences.
        while let Some(at) = input.find(|it| it == 'H' || MARK_STARTS.contains(&it)) {
            self.write(&input[..at], out);
            input = &input[at..];
            let fits = |mark: &str| input.starts_with(mark) || mark.starts_with(input);
            let found = self.expected().find(|(mark, ..)| fits(mark));
            let length = match found {
                Some((mark, ..)) if mark.len() > input.len() => return self.held.push_str(input),
                Some((mark, meaning, marks)) => {
                    if !self.on_mark(meaning, marks, out) {
                        self.write(mark, out);
                    }
                    mark.len()
                }
                None => {
                    let first = input.chars().next().map_or(1, char::len_utf8);
                    self.write(&input[..first], out);
                    first
                }
            };
            input = &input[length..];
        }
        self.write(input, out);
    }

    /// Yields the marks that may mean something at this point of the reply.
    fn expected(&self) -> impl Iterator<Item = (&'static str, Meaning, &'static Marks)> {
        let (mode, is_start) = (self.mode, self.text.is_empty());
        let thoughts = THOUGHTS.iter().flat_map(move |marks| {
            let (opens, closes) = match mode {
                Mode::Answer => {
                    (is_start || marks.open.starts_with(MARK_STARTS), marks.may_omit_open)
                }
                Mode::Unsure(None) => (true, marks.may_omit_open),
                Mode::Thought(open) | Mode::Unsure(Some(open)) => (false, open == marks),
            };
            let open = opens.then_some((marks.open, Meaning::OpensThought, marks));
            open.into_iter().chain(closes.then_some((marks.close, Meaning::ClosesThought, marks)))
        });
        let answers = ANSWERS.iter().filter(move |_| mode == Mode::Answer).flat_map(|marks| {
            [(marks.open, Meaning::OpensAnswer, marks), (marks.close, Meaning::ClosesAnswer, marks)]
        });
        thoughts.chain(answers)
    }

    /// Acts on a mark. Returns false if the mark is only text here.
    fn on_mark(&mut self, meaning: Meaning, marks: &'static Marks, out: &mut Vec<Delta>) -> bool {
        let is_start = self.text.is_empty();
        match (self.mode, meaning) {
            (Mode::Answer, _) if self.is_quoted(marks) => return false,
            (Mode::Answer, Meaning::OpensThought) if marks.are_words && !is_start => {
                self.shown.extend((!self.shown.contains(&marks)).then_some(marks));
                return false;
            }
            (Mode::Answer, Meaning::OpensThought) => {
                self.thought_start = self.thinking.len();
                let is_sure = is_start && !marks.are_words;
                self.mode = if is_sure { Mode::Thought(marks) } else { Mode::Unsure(Some(marks)) };
            }
            (Mode::Answer, Meaning::ClosesThought) if self.shown.contains(&marks) => return false,
            (Mode::Answer, Meaning::ClosesThought) if !self.has_thought => {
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
            (Mode::Answer, Meaning::ClosesThought) => return is_start,
            (_, Meaning::OpensAnswer) if marks.are_words => {
                if !(is_start && self.has_thought) {
                    return false;
                }
                self.wrapper = Some(marks);
            }
            (_, Meaning::OpensAnswer) => {}
            (_, Meaning::ClosesAnswer) => return !marks.are_words || self.wrapper == Some(marks),
            (_, Meaning::OpensThought) if self.thinking.trim().is_empty() => {
                (self.mode, self.starts_thinking) = (Mode::Thought(marks), false);
            }
            (_, Meaning::OpensThought) => return false,
            (_, Meaning::ClosesThought) => (self.mode, self.has_thought) = (Mode::Answer, true),
        }
        true
    }

    /// Whether a mark at this point of the answer is shown to the reader, or belongs to a value.
    fn is_quoted(&mut self, marks: &'static Marks) -> bool {
        if self.in_value || self.code.is_open() {
            return true;
        }
        let is_in_sentence = self.text.ends_with([' ', '"', '\'', '(']);
        let mentions =
            |text: &Cow<'_, str>| text.contains(marks.open) || text.contains(marks.close);
        (marks.are_words || is_in_sentence)
            && *self.mentions.entry(marks.open).or_insert_with(|| self.asked.iter().any(mentions))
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
        let mut splitter = Splitter::new(omits_open_tag, Vec::new());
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
            ("hm</thought>Yes", false, "Yes", "hm", true),
            (
                "<think>a</thought>b</think><answer>Yes</answer>",
                false,
                "Yes",
                "a</thought>b",
                false,
            ),
            ("<answer>Yes</answer>", false, "<answer>Yes</answer>", "", false),
            ("<a><thought>b</thought></a>", false, "<a><thought>b</thought></a>", "", false),
            ("Here is my thought process: no", false, "Here is my thought process: no", "", false),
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
        let mut splitter = Splitter::new(false, vec!["What is </think>?".into()]);
        splitter.push(Delta::Text("It writes </think> and answers.".into()));
        let split = splitter.finish(false);
        assert_eq!(
            (&*split.text, split.starts_thinking),
            ("It writes </think> and answers.", false)
        );
    }

    #[test]
    fn every_familys_marks_are_read_unless_they_are_quoted_or_asked_for() {
        for Marks { open, close, are_words, .. } in THOUGHTS {
            let reply = format!("{open}Maybe 3.{close}It is 4.");
            let characters: Vec<_> = reply.split_inclusive(|_| true).collect();
            let (text, thinking, _, streamed) = split(&characters, false);
            assert_eq!([text, thinking, streamed], ["It is 4.", "Maybe 3.", "It is 4."], "{open}");
            let quoted = format!("So:\n```\n{reply}\n```");
            assert_eq!(split(&[&quoted], false).0, quoted);

            let mut splitter = Splitter::new(false, vec![format!("Use {open}.").into()]);
            splitter.push(Delta::Text(reply.clone()));
            assert_eq!(splitter.finish(false).text == reply, *are_words, "{open}");
        }
        for Marks { open, close, .. } in ANSWERS {
            assert_eq!(split(&["<think>a</think>", open, "Yes", close], false).0, "Yes");
        }
    }

    proptest! {
        #[test]
        fn chunk_boundaries_make_no_difference(reply in "(</?think>|</?thought>|</?answer>|<|</th|`|é|a| |\n){0,12}", omits_open_tag: bool) {
            let characters: Vec<_> = reply.split_inclusive(|_| true).collect();
            let [cut, whole] = [&characters[..], &[&reply]].map(|chunks| split(chunks, omits_open_tag));
            prop_assert_eq!((cut.0, cut.1, cut.2), (whole.0, whole.1, whole.2));
        }
    }
}
