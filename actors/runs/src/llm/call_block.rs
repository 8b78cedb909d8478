//! Finds where a block of tool calls ends. A mark inside one of the block's values is text.

use super::marks::{CallMarks, FUNCTION_TAGS, KEY_VALUE_TAGS, PARAMETER_TAGS, RAW_QUOTES};

pub(super) struct Block {
    pub marks: &'static CallMarks,
    pub body: String,
    /// The first character that is not white space.
    first: Option<char>,
    /// The delimiter that ends the current value.
    value_ends: Option<&'static str>,
    escaped: bool,
    in_cdata: bool,
    /// How many brackets of any kind are open.
    depth: usize,
    is_python: bool,
    has_arguments: bool,
}

impl Block {
    pub fn new(marks: &'static CallMarks) -> Self {
        Self {
            marks,
            body: String::new(),
            first: None,
            value_ends: None,
            escaped: false,
            in_cdata: false,
            depth: 0,
            is_python: false,
            has_arguments: false,
        }
    }

    pub fn is_in_value(&self) -> bool {
        self.value_ends.is_some()
    }

    pub fn is_blank(&self) -> bool {
        self.first.is_none()
    }

    /// Whether the block is a call even if it is never closed.
    pub fn looks_like_call(&self) -> bool {
        self.has_arguments || matches!(self.first, Some('{' | '[' | '<' | '`'))
    }

    /// Whether `character` shows that the opening mark was part of a sentence, and began no call.
    pub fn is_prose(&self, character: char) -> bool {
        let could_be_name = character.is_alphanumeric() && !self.body.ends_with(' ');
        self.first.is_none()
            && !character.is_whitespace()
            && !"{[<`".contains(character)
            && !could_be_name
    }

    /// Reads a character. If that ends the block, returns the mark that did, which may be empty.
    pub fn read(&mut self, character: char) -> Option<&'static str> {
        self.body.push(character);
        self.first = self.first.or(Some(character).filter(|first| !first.is_whitespace()));
        let body = &self.body;
        match self.value_ends {
            _ if std::mem::take(&mut self.escaped) => {}
            Some("\"" | "'") if character == '\\' => self.escaped = true,
            Some(_) if self.in_cdata => self.in_cdata = !body.ends_with("]]>"),
            Some("</parameter>") if body.ends_with("<![CDATA[") => self.in_cdata = true,
            Some(end) => self.value_ends = (!body.ends_with(end)).then_some(end),
            None => return self.read_outside_values(character),
        }
        None
    }

    fn read_outside_values(&mut self, character: char) -> Option<&'static str> {
        let (body, in_brackets) = (&self.body, self.depth > 0);
        match character {
            '"' if in_brackets && !body.ends_with("<|\"") => self.value_ends = Some("\""),
            '\'' if in_brackets && self.is_python => self.value_ends = Some("'"),
            '{' | '(' | '[' => {
                self.depth += 1;
                self.is_python |= character == '(';
                self.has_arguments |= character != '[';
            }
            '}' | ')' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => {
                let tags = PARAMETER_TAGS.into_iter().chain(KEY_VALUE_TAGS.map(|[_, value]| value));
                let mut values = tags.chain(RAW_QUOTES.map(|quote| (quote, quote)));
                self.value_ends = values.find(|(open, _)| body.ends_with(open)).map(|it| it.1);
                self.has_arguments |= self.value_ends.is_some();
            }
        }
        let has_ended = self.marks.ends_with_arguments && self.has_arguments && self.depth == 0;
        let mark = [self.marks.close, self.marks.open].into_iter().find(|it| body.ends_with(it));
        mark.or((has_ended && in_brackets).then_some(""))
    }

    /// Returns the text of the block's calls, without the `mark` that ended it.
    pub fn into_text(mut self, mark: &str) -> String {
        self.body.truncate(self.body.len() - mark.len());
        let open = self.marks.open;
        if open.strip_suffix('=').is_some_and(|tag| FUNCTION_TAGS.contains(&tag)) {
            self.body.insert_str(0, open);
        }
        self.body
    }
}
