//! Holds back a reply that may be a tool call without marks. Llama writes those, as JSON or as a
//! Python list, with nothing else in the reply.

use ghostswarm_protocol::ToolDeclaration;

/// What such a reply starts with, apart from white space: the text before and after a tool's name.
const STARTS: [(&str, &str); 5] = [
    ("{\"name\":\"", "\""),
    ("[{\"name\":\"", "\""),
    ("{\"type\":\"function\",\"name\":\"", "\""),
    ("{\"type\":\"function\",\"function\":{\"name\":\"", "\""),
    ("[", "("),
];
/// Every start is decided within this many characters.
const LONGEST_START: usize = 200;

pub(super) struct BareCall<'a> {
    tools: &'a [ToolDeclaration],
    /// The reply so far, or `None` once it is clear that it is no such call.
    held: Option<String>,
    /// The start of the reply, without white space.
    start: String,
}

impl<'a> BareCall<'a> {
    pub fn new(tools: &'a [ToolDeclaration]) -> Self {
        Self { tools, held: Some(String::new()), start: String::new() }
    }

    /// Takes the reply's next text, and returns the text that can now be shown.
    pub fn push(&mut self, text: &str) -> String {
        let Some(held) = &mut self.held else { return text.to_owned() };
        held.push_str(text);
        let missing = LONGEST_START.saturating_sub(self.start.len());
        self.start.extend(text.chars().filter(|it| !it.is_whitespace()).take(missing));
        if missing == 0 || self.may_be_call() {
            return String::new();
        }
        self.held.take().unwrap_or_default()
    }

    /// Returns the whole reply, if it has been held back.
    pub fn finish(self) -> Option<String> {
        self.held
    }

    fn may_be_call(&self) -> bool {
        let agrees = |(before, after): (&str, &str), tool: &ToolDeclaration| {
            let expected = before.chars().chain(tool.name.chars()).chain(after.chars());
            expected.zip(self.start.chars()).all(|(a, b)| a == b)
        };
        STARTS.into_iter().any(|start| self.tools.iter().any(|tool| agrees(start, tool)))
    }
}
