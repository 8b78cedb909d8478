//! Counting tokens without the model's tokenizer.

use ghostswarm_protocol::{Declaration, Message, Prompt, Tokens};

/// A way to count, and what a chat template adds to the text.
#[derive(Clone, Copy)]
struct Scale {
    /// Quarters of a token for each byte: of letters and spaces, other ASCII, and the rest.
    quarters: [u64; 3],
    per_prompt: Tokens,
    per_message: Tokens,
    per_image: Tokens,
    /// Templates explain their tool format at length.
    for_tools: Tokens,
    /// A `response_format` may be sent both as it is and in words.
    format_copies: Tokens,
    for_format: Tokens,
}

const LIKELY: Scale = Scale {
    quarters: [1, 2, 1],
    per_prompt: 3,
    per_message: 4,
    per_image: 800,
    for_tools: 50,
    format_copies: 1,
    for_format: 0,
};
/// No tokenizer takes more than a token a byte, and base64 or a list of ids comes close to that.
const CAUTIOUS: Scale = Scale {
    quarters: [4, 4, 4],
    per_prompt: 48,
    per_message: 8,
    per_image: 4000,
    for_tools: 200,
    format_copies: 2,
    for_format: 130,
};

impl Scale {
    fn quarters(self, text: &str) -> u64 {
        let letters = count(text, |byte| byte.is_ascii_alphabetic() | (byte == b' '));
        let ascii = count(text, |byte| byte.is_ascii());
        let [of_letter, of_other, of_rest] = self.quarters;
        letters * of_letter + (ascii - letters) * of_other + (text.len() as u64 - ascii) * of_rest
    }

    fn text(self, text: &str) -> Tokens {
        self.quarters(text).div_ceil(4)
    }

    fn message(self, message: &Message) -> Tokens {
        let calls =
            message.tool_calls.iter().map(|call| self.text(&ghostswarm_protocol::to_json(call)));
        let extra = message.extra.values().map(|value| self.text(&value.to_string()));
        let text = self.text(&message.content.text())
            + self.text(message.name.as_deref().unwrap_or_default());
        self.per_message
            + self.per_image * message.content.images() as u64
            + text
            + calls.chain(extra).sum::<Tokens>()
    }

    /// Ours are plain words and JSON, for which the likely count is already high.
    fn tools(self, tools: &[Declaration]) -> Tokens {
        tools
            .iter()
            .map(|tool| if tool.clients { self } else { LIKELY }.text(tool.json.get()))
            .reduce(|a, b| a + b)
            .map_or(0, |sum| sum + self.for_tools)
    }

    fn prompt(self, prompt: &Prompt) -> Tokens {
        let format = prompt.sampling.response_format.as_ref().map_or(0, |format| {
            self.for_format + self.format_copies * self.text(&format.to_string())
        });
        self.per_prompt
            + format
            + self.tools(&prompt.tools)
            + prompt.messages.iter().map(|message| self.message(message)).sum::<Tokens>()
    }
}

/// In runs whose count fits a byte, which the compiler turns into vector instructions.
fn count(text: &str, wanted: impl Fn(u8) -> bool) -> u64 {
    let in_run = |run: &[u8]| run.iter().map(|&byte| u8::from(wanted(byte))).sum::<u8>();
    text.as_bytes().chunks(128).map(in_run).map(u64::from).sum()
}

pub fn of_text(text: &str) -> Tokens {
    LIKELY.text(text)
}

pub fn of_message(message: &Message) -> Tokens {
    LIKELY.message(message)
}

pub fn of_tools(tools: &[Declaration]) -> Tokens {
    LIKELY.tools(tools)
}

/// `text`, with as much of its middle cut as brings it to about `most` tokens.
pub fn within(text: &str, most: Tokens) -> String {
    ghostswarm_protocol::abridged(text, (text.len() as u64 * most / of_text(text).max(1)) as usize)
}

/// The likely size of a prompt, for when a server reports none.
pub fn likely(prompt: &Prompt) -> Tokens {
    LIKELY.prompt(prompt)
}

/// A size that the prompt will not exceed, for reserving.
pub fn cautious(prompt: &Prompt) -> Tokens {
    CAUTIOUS.prompt(prompt)
}

/// The likely size of a reply that arrives in pieces.
#[derive(Default)]
pub(super) struct Arrived {
    quarters: u64,
    pub bytes: u64,
}

impl Arrived {
    pub fn text(&mut self, text: &str) {
        self.add(text.len(), LIKELY.quarters(text));
    }

    pub fn json(&mut self, bytes: usize) {
        self.add(bytes, bytes as u64);
    }

    /// A piece is at least one token.
    fn add(&mut self, bytes: usize, quarters: u64) {
        self.bytes += bytes as u64;
        self.quarters += quarters.max(4);
    }

    pub fn tokens(&self) -> Tokens {
        self.quarters.div_ceil(4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_weighs_twice_as_much_as_a_letter_at_any_length() {
        for times in [0, 1, 127, 128, 129, 256, 1000] {
            assert_eq!(of_text(&"ab c".repeat(times)), times as Tokens);
            assert_eq!(of_text(&"{1}\n".repeat(times)), 2 * times as Tokens);
            assert_eq!(of_text(&"é@é[".repeat(times)), 2 * times as Tokens);
            assert_eq!(CAUTIOUS.text(&"a1é".repeat(times)), 4 * times as Tokens);
        }
    }
}
