//! Whisper's tokens: words first, then control tokens, and last the timestamps.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;

/// The models that know only English have one token less.
const SMALLEST_MULTILINGUAL: usize = 51_865;
/// The limit on a client's `prompt`. The decoder's other positions are for the transcript.
const MAX_PROMPT_TOKENS: usize = 200;

pub(super) struct Vocabulary {
    tokenizer: Tokenizer,
    pub end: u32,
    pub start: u32,
    /// The languages lie between `start` and this.
    translate: u32,
    pub transcribe: u32,
    previous: u32,
    pub no_speech: u32,
    /// Stands for 0 s, and each token after it for 20 ms more.
    pub first_time: u32,
    pub is_multilingual: bool,
}

impl Vocabulary {
    pub fn load(path: &Path, size: usize) -> Result<Self> {
        let tokenizer = Tokenizer::from_file(path).map_err(|error| anyhow!(error))?;
        let mark = |name: &str| {
            let token = tokenizer.token_to_id(&format!("<|{name}|>"));
            token
                .filter(|token| (*token as usize) < size)
                .with_context(|| format!("it has no {name}"))
        };
        Ok(Self {
            end: mark("endoftext")?,
            start: mark("startoftranscript")?,
            translate: mark("translate")?,
            transcribe: mark("transcribe")?,
            previous: mark("startofprev")?,
            no_speech: mark("nospeech").or_else(|_| mark("nocaptions"))?,
            first_time: mark("notimestamps")? + 1,
            is_multilingual: size >= SMALLEST_MULTILINGUAL,
            tokenizer,
        })
    }

    pub fn languages(&self) -> impl Iterator<Item = u32> {
        // English is the first, and the only one that an English model knows.
        (self.start + 1..self.translate).take(if self.is_multilingual { usize::MAX } else { 1 })
    }

    /// Finds the token of a language by a code such as `en` or `en-GB`.
    pub fn language(&self, code: &str) -> Option<u32> {
        let code = code.split(['-', '_']).next()?.to_lowercase();
        self.languages().find(|language| self.code_of(*language) == code)
    }

    pub fn code_of(&self, language: u32) -> String {
        self.tokenizer.id_to_token(language).unwrap_or_default().replace(['<', '|', '>'], "")
    }

    /// The tokens that present a text as what was said before.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        let encoded = self.tokenizer.encode_fast(format!(" {}", text.trim()), false);
        let mut tokens = encoded.map_err(|error| anyhow!(error))?.get_ids().to_vec();
        tokens.retain(|token| *token < self.end);
        tokens.splice(..tokens.len().saturating_sub(MAX_PROMPT_TOKENS), [self.previous]);
        Ok(tokens)
    }

    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(|error| anyhow!(error))
    }
}
