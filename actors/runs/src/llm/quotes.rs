//! Tells whether a place in a streaming reply is part of an example. A tool call in such a place
//! is only shown to the reader, and must not run.
//!
//! An example is code, an indented line, a block quote, a table row, the start of a list item,
//! anything in quotation marks, or the content of an HTML element such as `<pre>`.

use super::code_spans::CodeSpans;

const CODE_INDENT: usize = 4;
/// A line that is indented this far is set apart from the text before it.
const BLOCK_INDENT: usize = 2;
const QUOTING_ELEMENTS: [&str; 11] = [
    "pre",
    "code",
    "blockquote",
    "q",
    "samp",
    "kbd",
    "tt",
    "xmp",
    "textarea",
    "example",
    "details",
];
const LONGEST_TAG: usize = "</blockquote".len();
const LONGEST_LIST_MARKER: usize = "999.".len();

#[derive(Default)]
pub struct QuoteDetector {
    code: CodeSpans,
    line: Line,
    quotation: Option<Quotation>,
    /// The marks that would close a quotation which was still open at a blank line.
    unclosed: Option<&'static str>,
    /// Whether an earlier line holds text, with no real call since then.
    follows_text: bool,
    /// The last character that is not a mark of emphasis.
    before_emphasis: char,
    element: Option<Element>,
    in_comment: bool,
    call: ShownCall,
    /// The start of the tag that is being read, in lower case.
    tag: String,
    /// Whether text came before that tag on its line.
    tag_follows_text: bool,
    /// The last two characters, newest first.
    previous: [char; 2],
}

#[derive(Default)]
struct Line {
    indent: usize,
    /// The line's first characters, without white space.
    start: String,
    /// The line's last character that is not white space.
    last: Option<char>,
    /// Whether the line belongs to a block quote or a table.
    quoted: bool,
    /// Whether a real call begins on the line.
    has_call: bool,
}

struct Quotation {
    closers: &'static str,
    is_empty: bool,
    /// A single quotation mark was just read. It is an apostrophe if a letter follows.
    may_have_closed: bool,
    /// A single quotation mark that opens in mid-sentence may be an apostrophe, as in `'90s`.
    ends_with_line: bool,
}

struct Element {
    name: &'static str,
    depth: usize,
    /// Until the character after the opening tag is read, the text may only be mentioning the tag.
    may_be_mention: bool,
    ends_with_line: bool,
}

/// The position relative to a tool call inside an example. Quotation marks within such a call
/// belong to its arguments, and do not close a quotation around it.
#[derive(Clone, Copy, Default, PartialEq)]
enum ShownCall {
    #[default]
    Outside,
    AfterTag,
    Inside,
}

impl QuoteDetector {
    /// Whether the position after the text read so far is inside an example.
    pub fn is_open(&mut self) -> bool {
        self.code.is_open() || self.is_quoted()
    }

    /// Like [`Self::is_open`], but false inside Markdown code, in which some forms of call are
    /// written.
    pub fn is_quoted(&mut self) -> bool {
        let in_quotation = self.quotation.as_ref().is_some_and(|open| !open.may_have_closed);
        let by_position = self.line.indent >= CODE_INDENT
            || (self.follows_text && self.line.indent >= BLOCK_INDENT)
            || self.line.is_list_marker()
            || matches!(self.previous[0], '\\' | '(' | '\'');
        let is_emphasised = matches!(self.previous[0], '*' | '_')
            && (self.before_emphasis.is_whitespace() || self.before_emphasis == '\0');
        self.line.quoted
            || self.in_comment
            || self.element.is_some()
            || self.is_in_shown_call()
            || in_quotation
            || ((by_position || is_emphasised) && !self.code.is_open())
    }

    /// Whether the position after the text read so far is inside code that began in mid-sentence.
    pub fn is_inline_code(&mut self) -> bool {
        self.code.is_inline()
    }

    /// Whether a quotation from an earlier paragraph may yet be closed. Only the rest of the reply
    /// can tell it from a stray mark.
    pub fn may_be_quoted(&self) -> bool {
        self.unclosed.is_some()
    }

    /// The last character of the current line that is not white space.
    pub fn last_on_line(&self) -> Option<char> {
        self.line.last
    }

    pub fn read(&mut self, character: char) {
        if self.call == ShownCall::AfterTag && !character.is_whitespace() {
            let is_name = character.is_alphabetic() && !self.previous[0].is_whitespace();
            let has_body = is_name || "{[<".contains(character);
            self.call = if has_body { ShownCall::Inside } else { ShownCall::Outside };
        }
        let is_markdown =
            !self.in_comment && self.element.is_none() && self.call != ShownCall::Inside;
        if (is_markdown && !self.line.quoted) || character == '\n' {
            self.code.read(character);
        }
        // `CodeSpans::is_open` ends the current run of backticks, so it must not be called in the
        // middle of one.
        let in_code = matches!(character, '`' | '~') || self.code.is_open();
        if !in_code {
            self.read_tag(character);
            if is_markdown && !self.line.quoted {
                self.read_quotation(character);
            }
        }
        if character == '\n' {
            self.end_line();
        } else {
            self.line.read(character, in_code);
        }
        self.previous = [character, self.previous[0]];
        if !matches!(character, '*' | '_') {
            self.before_emphasis = character;
        }
    }

    fn end_line(&mut self) {
        let Line { last, quoted, has_call, .. } = std::mem::take(&mut self.line);
        // A block quote continues on a line without `>` only if its last line ended with a colon.
        self.line.quoted = quoted && last == Some(':');
        self.element.take_if(|element| element.ends_with_line);
        if let Some(quotation) = &mut self.quotation {
            quotation.ends_with_line &= !quotation.is_empty;
        }
        self.quotation.take_if(|quotation| quotation.ends_with_line);
        if let Some(quotation) = self.quotation.take_if(|_| last.is_none()) {
            self.unclosed.get_or_insert(quotation.closers);
        }
        self.follows_text |= last.is_some() && !has_call;
        if last.is_none() {
            self.call = ShownCall::Outside;
        }
    }

    fn read_quotation(&mut self, character: char) {
        self.quotation.take_if(|open| open.may_have_closed && !character.is_alphanumeric());
        // The mark before a number, as in `'90s`, is an apostrophe.
        let is_year = matches!(self.previous[0], '\'' | '‘') && character.is_ascii_digit();
        self.quotation.take_if(|open| open.is_empty && is_year);
        if let Some(open) = &mut self.quotation {
            let closes = open.closers.contains(character);
            open.may_have_closed = closes && matches!(character, '\'' | '’');
            open.is_empty &= character.is_whitespace();
            if closes && !open.may_have_closed {
                self.quotation = None;
            }
            return;
        }
        let before = self.previous[0];
        let begins_word = before.is_whitespace() || "\0([{:=*_\"'—：".contains(before);
        let is_apostrophe = matches!(character, '\'' | '’') && before.is_alphanumeric();
        let may_open = before == ' ' && matches!(character, '"' | '\'' | '“');
        let closes = |closers: &mut &str| closers.contains(character);
        if !is_apostrophe && !may_open && self.unclosed.take_if(closes).is_some() {
            return;
        }
        let closers = match character {
            '"' if begins_word || (before.is_alphabetic() && !before.is_ascii()) => "\"”",
            '\'' if begins_word => "'",
            '‘' | '‚' => "’‘",
            '“' | '„' => "”“\"",
            '”' if begins_word => "”“",
            '«' => "»",
            '»' if begins_word => "«»",
            '‹' => "›",
            '「' => "」",
            '『' => "』",
            _ => return,
        };
        let ends_with_line = matches!(character, '\'' | '»') && self.line.last.is_some();
        self.quotation =
            Some(Quotation { closers, is_empty: true, may_have_closed: false, ends_with_line });
    }

    fn read_tag(&mut self, character: char) {
        if let Some(element) = &mut self.element
            && self.previous[0] == '>'
            && std::mem::take(&mut element.may_be_mention)
        {
            element.ends_with_line = " .,;)".contains(character);
        }
        self.in_comment &= !(character == '>' && self.previous == ['-', '-']);
        if character == '<' {
            (self.tag, self.tag_follows_text) = ("<".into(), self.line.last.is_some());
        } else if character == '>' || character.is_whitespace() {
            let tag = std::mem::take(&mut self.tag);
            self.on_tag(&tag);
        } else if (1..=LONGEST_TAG).contains(&self.tag.len()) {
            self.tag.push(character.to_ascii_lowercase());
            self.in_comment |= self.tag == "<!--" && self.call != ShownCall::Inside;
        }
    }

    /// Handles a tag. `tag` runs from the `<` to the end of the name, and is empty outside a tag.
    fn on_tag(&mut self, tag: &str) {
        let Some(name) = tag.strip_prefix('<') else {
            return;
        };
        match (name, &mut self.element) {
            ("/tool_call", _) => self.call = ShownCall::Outside,
            _ if self.call == ShownCall::Inside => {}
            ("tool_call", _) => self.call = ShownCall::AfterTag,
            (_, Some(open)) if name == open.name => open.depth += 1,
            (_, Some(open)) => {
                open.depth -= usize::from(name.strip_prefix('/') == Some(open.name));
                self.element.take_if(|open| open.depth == 0);
            }
            (_, None) if self.line.quoted || self.quotation.is_some() => {}
            (_, None) => {
                let may_be_mention = self.tag_follows_text;
                let known = QUOTING_ELEMENTS.into_iter().find(|known| *known == name);
                self.element = known.map(|name| Element {
                    name,
                    depth: 1,
                    may_be_mention,
                    ends_with_line: false,
                });
            }
        }
    }

    pub fn is_in_shown_call(&self) -> bool {
        self.call != ShownCall::Outside
    }

    /// Records whether a call inside an example is open after the mark just read.
    pub fn show_call(&mut self, is_open: bool) {
        if !is_open {
            self.call = ShownCall::Outside;
        } else if self.call == ShownCall::Outside && !self.code.is_open() {
            self.call = ShownCall::AfterTag;
        }
    }

    /// Records that the mark just read begins a real call, whose content will not be read.
    pub fn skip_call(&mut self) {
        (self.follows_text, self.line.has_call) = (false, true);
        self.call = ShownCall::Outside;
    }
}

impl Line {
    fn read(&mut self, character: char, in_code: bool) {
        if character.is_whitespace() {
            let width = if character == '\t' { CODE_INDENT } else { 1 };
            self.indent += if self.last.is_none() && character != '\r' { width } else { 0 };
            return;
        }
        let is_first = self.last.is_none() || self.is_list_marker();
        self.quoted |= is_first && !in_code && matches!(character, '>' | '|');
        if self.start.len() <= LONGEST_LIST_MARKER {
            self.start.push(character);
        }
        self.last = Some(character);
    }

    /// Whether the line holds a list item's marker, and nothing else yet.
    fn is_list_marker(&self) -> bool {
        let number = self.start.strip_suffix(['.', ')']);
        matches!(&*self.start, "-" | "*" | "+" | "•")
            || (self.start.len() <= LONGEST_LIST_MARKER
                && number.is_some_and(|number| number.parse::<u16>().is_ok()))
    }
}
