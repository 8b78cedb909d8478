//! Tracks whether streaming text is inside fenced or inline Markdown code, where a tag is only
//! quoted.

#[derive(Default)]
pub(super) struct CodeSpans {
    open: Option<Span>,
    /// The run of backticks or tildes that is being read.
    run: Option<Marks>,
    mid_line: bool,
}

#[derive(Clone, Copy)]
struct Marks {
    mark: char,
    count: usize,
    began_line: bool,
}

struct Span {
    opener: Marks,
    /// Whether the span continues past the end of its first line.
    fenced: bool,
    on_first_line: bool,
    /// Whether the current line closes the fence, provided that nothing more follows on it.
    closing: bool,
}

impl CodeSpans {
    /// Whether the position after the text read so far is inside code. This assumes that no
    /// backtick follows.
    pub fn is_open(&mut self) -> bool {
        self.end_run();
        self.open.is_some()
    }

    /// Like [`Self::is_open`], but only for code that began in mid-sentence on the current line.
    pub fn is_inline(&mut self) -> bool {
        self.end_run();
        self.open.as_ref().is_some_and(|span| span.on_first_line && !span.opener.began_line)
    }

    pub fn read(&mut self, character: char) {
        match &mut self.run {
            Some(run) if run.mark == character => return run.count += 1,
            _ => self.end_run(),
        }
        if matches!(character, '`' | '~') {
            self.run = Some(Marks { mark: character, count: 1, began_line: !self.mid_line });
        }
        self.open.take_if(|span| character == '\n' && (span.closing || !span.fenced));
        if let Some(span) = &mut self.open {
            span.closing &= character.is_whitespace();
            // Backticks in mid-sentence open a fence only if no more than a language follows.
            span.fenced &= !(span.on_first_line && !span.opener.began_line && character == ' ');
            span.on_first_line &= character != '\n';
        }
        self.mid_line = character != '\n' && (self.mid_line || !character.is_whitespace());
    }

    fn end_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        match &mut self.open {
            Some(span) if span.opener.mark != run.mark => {}
            Some(span) if span.on_first_line && span.opener.count == run.count => self.open = None,
            Some(span) => span.closing = run.began_line && run.count >= span.opener.count,
            None if run.mark == '`' || (run.count >= 3 && run.began_line) => {
                self.open = Some(Span {
                    opener: run,
                    fenced: run.count >= 3,
                    on_first_line: true,
                    closing: false,
                });
            }
            None => {}
        }
    }
}
