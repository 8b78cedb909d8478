//! Finds the blocks of tool calls in a reply while it streams.
//!
//! The parser looks at each character once, so the result does not depend on the chunk boundaries.

use super::{
    call_block::Block,
    marks::{CALLS, CallMarks, MARK_STARTS},
    quotes::QuoteDetector,
};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Parsed {
    /// The reply without its calls.
    pub text: String,
    /// The text between the tags of each call.
    pub blocks: Vec<String>,
}

#[derive(Default)]
pub(super) struct Parser {
    parsed: Parsed,
    /// The end of the input, while it could be the start of a tag.
    held: String,
    quotes: QuoteDetector,
    /// Whether the held text began inside an example.
    in_example: bool,
    /// The outermost marks of the call in an example, if the held text began inside one. Marks of
    /// other forms may be nested in it.
    shown_call: Option<&'static CallMarks>,
    block: Option<Block>,
    after_call: bool,
    /// Whether the text has mentioned the opening tag in prose. A closing tag is then prose too.
    mentioned: bool,
    /// How many bytes of the text `push` has returned.
    emitted: usize,
    /// The character before the held text on its line.
    before_tag: Option<char>,
    /// The calls on the current line. They become text if a sentence continues after them.
    on_line: Option<Tentative>,
    /// The calls since a quotation was left open. They become text if the quotation is closed
    /// later.
    in_quotation: Option<Tentative>,
}

/// A stretch of the reply that begins with a call, and may turn out to be text.
struct Tentative {
    raw: String,
    /// The lengths of the parsed text and of the list of blocks when the stretch began.
    text: usize,
    blocks: usize,
    /// The character before the stretch on its line.
    before: Option<char>,
}

impl Tentative {
    /// Whether `next`, which follows on the same line, shows that the calls stand in a sentence.
    fn is_in_sentence(&self, next: char) -> bool {
        match self.before {
            _ if next == '`' => false,
            None => self.raw.ends_with(' ') && next.is_lowercase(),
            Some(before) => !(".!?".contains(before) && next.is_uppercase()),
        }
    }
}

/// Whether `text` holds a tool call that is not merely quoted.
pub fn has_tool_call(text: &str) -> bool {
    let mut parser = Parser::default();
    parser.push(text);
    !parser.finish(false).0.blocks.is_empty()
}

impl Parser {
    /// Reads a chunk, and returns the text that can now be shown to the client.
    pub fn push(&mut self, chunk: &str) -> &str {
        chunk.chars().for_each(|character| self.read(character));
        let certain = self.in_quotation.as_ref().map_or(self.parsed.text.len(), |open| open.text);
        let emitted = std::mem::replace(&mut self.emitted, certain);
        &self.parsed.text[emitted..certain]
    }

    pub fn is_in_value(&self) -> bool {
        self.block.as_ref().is_some_and(Block::is_in_value)
    }

    /// Returns the parsed reply, and how many bytes of its text `push` has already returned.
    pub fn finish(mut self, truncated: bool) -> (Parsed, usize) {
        let shown = self.emitted;
        match self.block {
            Some(block) if block.looks_like_call() || truncated => {
                self.parsed.blocks.push(block.into_text(""))
            }
            Some(block) if block.is_blank() => {}
            // The reply only mentioned the tag in prose.
            Some(block) => self.parsed.text.extend([block.marks.open, &block.body]),
            None if truncated && self.held.len() > 1 && !self.in_example => {}
            None => self.parsed.text.push_str(&self.held),
        }
        (self.parsed, shown)
    }

    fn read(&mut self, character: char) {
        if let Some(open) = &mut self.in_quotation {
            open.raw.push(character);
        }
        if let Some(mut calls) = self.on_line.take().filter(|it| it.text == self.parsed.text.len())
        {
            let in_call =
                self.block.is_some() || !self.held.is_empty() || MARK_STARTS.contains(&character);
            if in_call || (character.is_whitespace() && character != '\n') {
                calls.raw.push(character);
                self.on_line = Some(calls);
            } else if character != '\n' && calls.is_in_sentence(character) {
                self.make_text(calls);
            }
        }
        self.scan(character);
        if let Some(quoted) = self.in_quotation.take_if(|_| !self.quotes.may_be_quoted()) {
            self.make_text(quoted);
        }
    }

    fn make_text(&mut self, Tentative { raw, text, blocks, .. }: Tentative) {
        self.parsed.text.truncate(text);
        self.parsed.text.push_str(&raw);
        self.parsed.blocks.truncate(blocks);
        self.held.clear();
        (self.on_line, self.after_call) = (None, false);
    }

    fn begin_call(&mut self, marks: &'static CallMarks) {
        let (text, blocks) = (self.parsed.text.len(), self.parsed.blocks.len());
        let before = self.before_tag;
        let tentative = || Tentative { raw: marks.open.into(), text, blocks, before };
        self.on_line.get_or_insert_with(tentative);
        if self.quotes.may_be_quoted() {
            self.in_quotation.get_or_insert_with(tentative);
        }
        self.block = Some(Block::new(marks));
    }

    fn scan(&mut self, character: char) {
        if let Some(block) = self.block.take_if(|block| block.is_prose(character)) {
            self.parsed.text.extend([block.marks.open, &block.body]);
            (self.mentioned, self.after_call) = (true, false);
        }
        if let Some(block) = &mut self.block {
            if let Some(mark) = block.read(character) {
                self.end_block(mark);
            }
            return;
        }
        let goes_on = !self.held.is_empty() && {
            self.held.push(character);
            let mut marks = CALLS.iter().flat_map(|marks| [marks.open, marks.close]);
            let goes_on = marks.any(|mark| mark.starts_with(&self.held));
            self.held.pop();
            goes_on
        };
        let starts = !goes_on && MARK_STARTS.contains(&character);
        if !goes_on {
            self.parsed.text.extend(self.held.drain(..));
        }
        if starts {
            self.in_example = self.quotes.is_open();
            self.shown_call = self.shown_call.filter(|_| self.quotes.is_in_shown_call());
            self.before_tag = self.quotes.last_on_line();
        }
        self.quotes.read(character);
        if self.after_call && character.is_whitespace() {
            return;
        }
        self.after_call = false;
        if starts || goes_on {
            self.held.push(character);
            self.on_held();
        } else {
            self.parsed.text.push(character);
        }
    }

    /// Acts on the held text if it has become a whole mark.
    fn on_held(&mut self) {
        let opened = CALLS.iter().find(|marks| marks.open == self.held);
        if opened.is_none() && CALLS.iter().all(|marks| marks.close != self.held) {
            return;
        }
        // Models leave the usual closing mark behind a call of another form, or without any call.
        let is_stray = self.held == CALLS[0].close || !self.parsed.blocks.is_empty();
        if self.in_example {
            self.shown_call = self.shown_call.or(opened).filter(|outer| outer.close != self.held);
            self.quotes.show_call(self.shown_call.is_some());
        } else if opened.is_some() || (is_stray && !self.mentioned) {
            opened.into_iter().for_each(|marks| self.begin_call(marks));
            self.after_call = opened.is_none() && self.on_line.is_some();
            self.held.clear();
            self.quotes.skip_call();
        }
        self.parsed.text.extend(self.held.drain(..));
    }

    fn end_block(&mut self, mark: &str) {
        let Some(block) = self.block.take() else { return };
        // An opening mark ends the block before it, and begins another.
        self.block = (mark == block.marks.open).then(|| Block::new(block.marks));
        let text = block.into_text(mark);
        let is_repeated_mark = self.block.is_some() && text.trim().is_empty();
        self.parsed.blocks.extend((!is_repeated_mark).then_some(text));
        self.after_call = true;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::llm::call_syntax::calls_in;

    fn parse<'a>(chunks: impl IntoIterator<Item = &'a str>) -> Parsed {
        let mut parser = Parser::default();
        let streamed: String =
            chunks.into_iter().map(|chunk| parser.push(chunk).to_owned()).collect();
        let (parsed, shown) = parser.finish(false);
        assert_eq!(streamed, parsed.text[..shown]);
        parsed
    }

    #[test]
    fn calls_leave_the_text_and_a_closing_tag_in_a_value_survives() {
        let json = r#"{"a": "x\" </tool_call>"}"#;
        let xml =
            "<function=f><parameter=a></tool_call><![CDATA[</parameter>]]></parameter></function>";
        let parsed = parse([&*format!(
            "So <<tool_call>{json}</tool_call>\n<tool_call>{xml}<tool_call>{{}}"
        )]);
        assert_eq!(
            parsed,
            Parsed { text: "So <".into(), blocks: vec![json.into(), xml.into(), "{}".into()] }
        );
    }

    #[test]
    fn a_quoted_call_is_text() {
        for text in [
            "Like this:\n```xml\n<tool_call>{}</tool_call>\n```\n",
            "````\n```\n<tool_call>{}</tool_call>\n```\n````",
            "~~~\n<tool_call>{}</tool_call>\n~~~",
            "Write `<tool_call>{}</tool_call>`.",
            "Calls go between <tool_call> and </tool_call> tags.",
            "```python\nFENCE = \"```\"\n<tool_call>{}</tool_call>\n```",
            "```markdown\n```xml\n<tool_call>{}</tool_call>\n```\n```",
            r#"{"thoughts": "x", "action": "read_file", "action_input": "a.txt"}"#,
        ] {
            assert_eq!(parse([text]), Parsed { text: text.into(), blocks: vec![] });
        }
        assert_eq!(
            parse(["```\nx\n```\nA lone ` too.\nOr ``` in prose.\n<tool_call>{}</tool_call>"])
                .blocks,
            ["{}"]
        );
    }

    #[test]
    fn a_call_that_is_shown_is_text_and_the_one_after_it_is_a_call() {
        let call = r#"<tool_call>{"name": "f", "arguments": {"s": "it's 5\" </pre>"}}</tool_call>"#;
        for shown in [
            "Like this:\n\n    CALL",
            "Like this:\n\tCALL",
            "    <tool_call>\n    {}\n    </tool_call>",
            "> CALL",
            "> It said:\nCALL",
            "> ```\n> CALL\n> ```",
            "1. > So: CALL",
            "- CALL\n12. CALL",
            "| a | CALL |",
            "It wrote \"CALL\".",
            "It wrote \"first CALL and then CALL\".",
            "It wrote \"do this:\nCALL\".",
            "\"\"\"\nCALL\n\"\"\"",
            "It wrote 'don't run CALL'.",
            "“CALL”, „so CALL“, « CALL », ‘CALL’ and 「CALL」",
            "<pre>CALL</pre>",
            "So: <PRE class=\"x\"><code>\n\nCALL\n\nCALL</code></PRE>",
            "Use <code>CALL</code>.",
            "<blockquote><blockquote>a</blockquote>\nCALL</blockquote>",
            "<!-- CALL -->",
            "It wrote \"first\n\nCALL\n\nthen stop\".",
            "1. Example:\n   CALL",
            "For example, CALL CALL would write it.",
            "**CALL**, (CALL) and \\CALL",
        ] {
            let text = shown.replace("CALL", call) + "\n";
            let parsed = parse([&*text, "<tool_call>{}</tool_call>"]);
            assert_eq!(parsed, Parsed { text, blocks: vec!["{}".into()] });
        }
    }

    #[test]
    fn marks_that_quote_nothing_hide_no_call() {
        for before in [
            "I'll read the users' \"notes\". ",
            "It is 5\" long, and a > b: ",
            "Songs of the '90s.\n",
            "An \"open quotation.\n\n",
            "The <pre> tag keeps spaces.\n",
            "Use `<pre>` and `\"`. ",
            "```\n> \"\n    <pre>\n```\n",
            "1. Read the file. ",
            "**Reading** ",
            "**Reading**",
            "In the '90s it was so. ",
            "  ",
        ] {
            assert_eq!(parse([before, "<tool_call>{}</tool_call>"]).blocks, ["{}"], "{before}");
        }
    }

    /// This test would not finish if the parser took quadratic time.
    #[test]
    fn megabytes_of_unclosed_markup_are_read() {
        for (start, repeated) in [
            ("", "<tool_cal"),
            ("<tool_call>{\"", "</tool_call>"),
            ("<tool_call><function=f>", "<parameter=a><![CDATA["),
            ("", "`"),
        ] {
            let parsed = parse([start].into_iter().chain(std::iter::repeat_n(repeated, 200_000)));
            assert!(parsed.blocks.iter().all(|block| calls_in(block).len() == 1));
            assert!(parsed.text.len() + parsed.blocks.concat().len() >= 200_000);
        }
    }

    proptest! {
        #[test]
        fn chunk_boundaries_make_no_difference_and_nothing_panics(
            reply in r#"(</?tool_call>|</?tool_|\[TOOL_CALLS\]|</?arg_value>|<\|"\|>|[()]|<function[= ]|</?parameter[=> ]|name="|<!\[CDATA\[|\]\]>|```|</?pre>|    |[{}\[\]"'\\`~<>é \n:a]){0,30}"#,
            cuts in prop::collection::vec(any::<bool>(), 1..8),
        ) {
            let mut cuts = cuts.into_iter().cycle();
            let chunks: Vec<_> = reply.split_inclusive(|_| cuts.next().unwrap()).collect();
            let whole = parse([&*reply]);
            prop_assert!(whole.blocks.iter().all(|block| !calls_in(block).is_empty()));
            prop_assert_eq!(parse(chunks), whole);
        }
    }
}
