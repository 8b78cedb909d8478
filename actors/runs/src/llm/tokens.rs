//! Estimates token counts without the model's tokenizer.

use ghostswarm_protocol::{
    Content, DataUrl, FileSource, Message, Part, Prompt, Tokens, ToolDeclaration,
};

/// The weights for one kind of estimate, including the tokens that a chat template adds.
#[derive(Clone, Copy)]
struct Estimator {
    /// The cost of a byte in quarters of a token: for letters and spaces, for other ASCII, and for
    /// all other bytes.
    quarters: [u64; 3],
    per_prompt: Tokens,
    per_message: Tokens,
    per_image: Tokens,
    /// A file costs this, plus a token for so many of its bytes in base64. A provider reads each
    /// page of a document both as text and as an image.
    per_file: Tokens,
    file_bytes_per_token: u64,
    per_scanned_page: Tokens,
    /// The cost of a file whose size is unknown, because the provider fetches it.
    per_linked_file: Tokens,
    /// The fixed cost of offering tools, since templates explain their tool format at length.
    for_tools: Tokens,
    /// A `response_format` may be sent twice: as a parameter, and described in the prompt.
    format_copies: Tokens,
    for_format: Tokens,
}

const ESTIMATE: Estimator = Estimator {
    quarters: [1, 2, 1],
    per_prompt: 3,
    per_message: 4,
    per_image: 800,
    per_file: 800,
    file_bytes_per_token: 40,
    per_scanned_page: 1500,
    per_linked_file: 5000,
    for_tools: 50,
    format_copies: 1,
    for_format: 0,
};
/// No tokenizer takes more than a token a byte, and base64 or a list of ids comes close to that.
const UPPER_BOUND: Estimator = Estimator {
    quarters: [4, 4, 4],
    per_prompt: 48,
    per_message: 8,
    per_image: 4000,
    per_file: 4000,
    file_bytes_per_token: 1,
    per_scanned_page: 8000,
    per_linked_file: 200_000,
    for_tools: 200,
    format_copies: 2,
    for_format: 130,
};

impl Estimator {
    fn quarters(self, text: &str) -> u64 {
        let letters = count(text, |byte| byte.is_ascii_alphabetic() | (byte == b' '));
        let ascii = count(text, |byte| byte.is_ascii());
        let [of_letter, of_other, of_rest] = self.quarters;
        letters * of_letter + (ascii - letters) * of_other + (text.len() as u64 - ascii) * of_rest
    }

    fn text(self, text: &str) -> Tokens {
        self.quarters(text).div_ceil(4)
    }

    fn file(self, source: &FileSource) -> Tokens {
        let inline = match source {
            FileSource::Url(url) => DataUrl::parse(url),
            FileSource::Id(_) => None,
        };
        inline.map_or(self.per_linked_file, |file| {
            // Text is read token by token, and base64 takes four bytes for every three.
            let most = if file.media_type.starts_with("text/") { 5 } else { u64::MAX };
            self.per_file + file.base64.len() as u64 / self.file_bytes_per_token.min(most)
        })
    }

    fn message(self, message: &Message) -> Tokens {
        let calls =
            message.tool_calls.iter().map(|call| self.text(&ghostswarm_protocol::to_json(call)));
        let extra = message.provider_data.extra.values().map(|value| self.text(&value.to_string()));
        // A signature may hold the thinking in encrypted form, which the provider reads and bills.
        let thinking = message.provider_data.thinking.iter().map(|thinking| {
            let extra = thinking.extra.values().map(|value| self.text(&value.to_string()));
            self.text(&thinking.text).max(self.text(thinking.signature.as_deref().unwrap_or("")))
                + extra.sum::<Tokens>()
        });
        let parts = if let Content::Parts(parts) = &message.content { &parts[..] } else { &[] };
        let files = parts.iter().map(|part| match part {
            Part::File { file } => match file.pages {
                // A scanned page costs what an image does, however many bytes it has.
                Some(pages) => self.per_file + self.per_scanned_page * Tokens::from(pages),
                None => self.file(&file.source),
            },
            Part::Text { .. } | Part::Image { .. } => 0,
        });
        let text = self.text(&message.content.text())
            + self.text(message.name.as_deref().unwrap_or_default());
        self.per_message
            + self.per_image * message.content.images() as u64
            + text
            + calls.chain(extra).chain(thinking).chain(files).sum::<Tokens>()
    }

    /// The server's own tools are plain words and JSON, for which the likely estimate is already
    /// high. So only a client's tools are counted with this estimator's weights.
    fn tools(self, tools: &[ToolDeclaration]) -> Tokens {
        tools
            .iter()
            .map(|tool| if tool.is_client_tool { self } else { ESTIMATE }.text(tool.json.get()))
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

/// Counts matching bytes in chunks whose count fits a `u8`, which lets the compiler vectorise the
/// loop.
fn count(text: &str, wanted: impl Fn(u8) -> bool) -> u64 {
    let in_run = |run: &[u8]| run.iter().map(|&byte| u8::from(wanted(byte))).sum::<u8>();
    text.as_bytes().chunks(128).map(in_run).map(u64::from).sum()
}

pub fn of_text(text: &str) -> Tokens {
    ESTIMATE.text(text)
}

pub fn of_message(message: &Message) -> Tokens {
    ESTIMATE.message(message)
}

pub fn of_tools(tools: &[ToolDeclaration]) -> Tokens {
    ESTIMATE.tools(tools)
}

/// Shortens `text` to about `most` tokens by cutting out its middle.
pub fn within(text: &str, most: Tokens) -> String {
    ghostswarm_protocol::abridged(text, (text.len() as u64 * most / of_text(text).max(1)) as usize)
}

/// Estimates the size of a prompt, for use when a server reports none.
pub fn estimate(prompt: &Prompt) -> Tokens {
    ESTIMATE.prompt(prompt)
}

/// Returns a size that the prompt will not exceed, for reserving budget.
pub fn upper_bound(prompt: &Prompt) -> Tokens {
    // A server may put a passed-through field, such as `documents`, into the prompt.
    let passed = prompt.sampling.passthrough.iter().flat_map(|passed| passed.fields.values());
    UPPER_BOUND.prompt(prompt) + passed.map(|it| UPPER_BOUND.text(&it.to_string())).sum::<Tokens>()
}

/// Estimates the size of a reply as it streams.
#[derive(Default)]
pub(super) struct OutputCounter {
    quarters: u64,
    pub bytes: u64,
}

impl OutputCounter {
    pub fn text(&mut self, text: &str) {
        self.add(text.len(), ESTIMATE.quarters(text));
    }

    pub fn json(&mut self, bytes: usize) {
        self.add(bytes, bytes as u64);
    }

    /// Each chunk counts as at least one token.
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
    use ghostswarm_protocol::{FilePart, Role, Thinking};

    use super::*;

    #[test]
    fn signed_thinking_and_files_are_counted() {
        let empty = Message::new(Role::Assistant, "");
        let (mut signed, signature) = (empty.clone(), Some("a".repeat(4000)));
        signed.provider_data.thinking.push(Thinking { signature, ..Thinking::default() });
        assert_eq!(of_message(&signed) - of_message(&empty), 1000);

        let url = format!("data:application/pdf;base64,{}", "A".repeat(40_000));
        let file = FilePart::new(None, FileSource::Url(url));
        let attached = Message { content: Content::Parts(vec![Part::File { file }]), ..empty };
        assert_eq!(of_message(&attached), 4 + 800 + 1000);
        assert!(UPPER_BOUND.message(&attached) > 40_000);
    }

    #[test]
    fn a_sign_weighs_twice_as_much_as_a_letter_at_any_length() {
        for times in [0, 1, 127, 128, 129, 256, 1000] {
            assert_eq!(of_text(&"ab c".repeat(times)), times as Tokens);
            assert_eq!(of_text(&"{1}\n".repeat(times)), 2 * times as Tokens);
            assert_eq!(of_text(&"é@é[".repeat(times)), 2 * times as Tokens);
            assert_eq!(UPPER_BOUND.text(&"a1é".repeat(times)), 4 * times as Tokens);
        }
    }
}
