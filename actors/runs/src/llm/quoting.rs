//! Whether a streaming text is inside fenced or inline Markdown code, where a tag is only quoted.

#[derive(Default)]
pub(super) struct Code {
    open: Option<Span>,
    /// The marks just read.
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
    /// It goes on past the end of its first line.
    fenced: bool,
    on_first_line: bool,
    /// This line closes the fence, unless more follows on it.
    closing: bool,
}

impl Code {
    /// For the place after what has been read, if no backtick follows.
    pub fn is_open(&mut self) -> bool {
        self.end_run();
        self.open.is_some()
    }

    /// The same, for code that began in mid-sentence and is still on that line.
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
