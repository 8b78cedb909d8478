//! Replaces the targets of Markdown links in a text that arrives in pieces. A Markdown parser would
//! need the whole text.

/// A longer target is neither a file's path nor a link to one, and is passed on without waiting for
/// its end.
const MAX_TARGET_BYTES: usize = 8192;

#[derive(Default)]
pub struct Retargeter {
    /// The target that is being read, which is held back until it is complete.
    target: Option<String>,
    /// How many of the target's own parentheses are open.
    depth: usize,
    /// The length of the run of backticks that is being read.
    ticks: usize,
    /// The length of the run of backticks that opened the current code, or zero outside code.
    code: usize,
    previous: char,
}

impl Retargeter {
    /// Returns the next part of the text. `replace` gives a target's replacement, if it has one.
    pub fn push(&mut self, text: &str, mut replace: impl FnMut(&str) -> Option<String>) -> String {
        let mut out = String::with_capacity(text.len());
        for character in text.chars() {
            match self.target.take() {
                Some(target) if character == ')' && self.depth == 0 => {
                    out += &replace(&target).unwrap_or(target);
                    out.push(character);
                }
                Some(target) if character == '\n' || target.len() >= MAX_TARGET_BYTES => {
                    out += &target;
                    out.push(character);
                }
                Some(mut target) => {
                    self.depth += usize::from(character == '(');
                    self.depth -= usize::from(character == ')');
                    target.push(character);
                    self.target = Some(target);
                }
                None => {
                    self.read(character);
                    out.push(character);
                }
            }
            self.previous = character;
        }
        out
    }

    /// Returns what was held back when the text ends.
    pub fn finish(&mut self) -> String {
        self.target.take().unwrap_or_default()
    }

    /// Whether the text so far ends inside a fenced block, as a reply that was cut off may.
    pub fn is_in_fence(&self) -> bool {
        self.code >= 3 && self.ticks < self.code
    }

    fn read(&mut self, character: char) {
        if character == '`' {
            self.ticks += 1;
            return;
        }
        match std::mem::take(&mut self.ticks) {
            ticks if self.code == 0 => self.code = ticks,
            ticks if ticks == self.code => self.code = 0,
            _ => {}
        }
        // Only a fence goes on past the end of a line.
        if character == '\n' && self.code < 3 {
            self.code = 0;
        }
        if (self.previous, character, self.code) == (']', '(', 0) {
            (self.target, self.depth) = (Some(String::new()), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_outside_code_are_replaced_however_the_text_is_cut() {
        for (text, expected) in [
            ("See ![é](a.png) and [b](b.csv).", "See ![é](URL) and [b](b.csv)."),
            ("[x](a (1).png) (a.png)", "[x](URL) (a.png)"),
            ("`[x](a.png)` [x](a.png)", "`[x](a.png)` [x](URL)"),
            ("```\n[x](a.png)\n```\n[x](a.png)", "```\n[x](a.png)\n```\n[x](URL)"),
            ("a ` b\n[x](a.png)", "a ` b\n[x](URL)"),
            ("[x](http://host/?[y](a.png))", "[x](http://host/?[y](a.png))"),
            ("[x](a\n[y](a.png) [z](a.pn", "[x](a\n[y](URL) [z](a.pn"),
        ] {
            let replace = |target: &str| target.starts_with('a').then(|| "URL".to_owned());
            for cut in (0..=text.len()).filter(|cut| text.is_char_boundary(*cut)) {
                let mut retargeter = Retargeter::default();
                let mut out = retargeter.push(&text[..cut], replace);
                out += &retargeter.push(&text[cut..], replace);
                assert_eq!(out + &retargeter.finish(), expected);
            }
        }
    }
}
