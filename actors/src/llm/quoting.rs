//! Whether a streaming text is inside Markdown code, where a tag is only quoted.

#[derive(Default)]
pub(super) struct Code {
    /// The mark, and how many of it opened the fence or the span.
    open: Option<(char, usize)>,
    fenced: bool,
    /// The marks just read, and whether they began their line.
    run: Option<(char, usize, bool)>,
    mid_line: bool,
}

impl Code {
    /// For the place after what has been read, if no backtick follows.
    pub fn is_open(&mut self) -> bool {
        self.end_run();
        self.open.is_some()
    }

    pub fn read(&mut self, character: char) {
        match &mut self.run {
            Some((mark, count, _)) if *mark == character => return *count += 1,
            _ => self.end_run(),
        }
        if matches!(character, '`' | '~') {
            self.run = Some((character, 1, !self.mid_line));
        }
        self.open.take_if(|_| character == '\n' && !self.fenced);
        self.mid_line = character != '\n' && (self.mid_line || !character.is_whitespace());
    }

    fn end_run(&mut self) {
        let Some((mark, count, began_line)) = self.run.take() else { return };
        match self.open {
            Some((opener, opened))
                if opener == mark && (count == opened || (self.fenced && count > opened)) =>
            {
                (self.open, self.fenced) = (None, false);
            }
            None if count >= 3 && (began_line || mark == '`') => {
                (self.open, self.fenced) = (Some((mark, count)), true)
            }
            None if mark == '`' => self.open = Some((mark, count)),
            _ => {}
        }
    }
}
