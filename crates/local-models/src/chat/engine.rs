//! The built-in chat model's weights and tokenizer, and the prefill of a prompt.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use ghostswarm_protocol::{
    Prompt, Role,
    ports::{ModelError, ModelErrorKind, ReplyChunk},
};
use tokenizers::Tokenizer;
use tokio::sync::mpsc::UnboundedSender;

use crate::download::{CONFIG, Source, TOKENIZER, WEIGHTS};

/// Longer prompts would take minutes to read.
const LARGEST_WINDOW: usize = 4096;
/// A prompt is read in parts of this many tokens, so that a cancel is noticed within a second.
const READ_AT_ONCE: usize = 48;
/// No token of this family's vocabulary is longer.
const MAX_BYTES_PER_TOKEN: usize = 100;

pub(super) type Sink = UnboundedSender<Result<ReplyChunk, ModelError>>;

/// The model's state after some tokens. A clone shares its tensors, so it is cheap.
#[derive(Clone)]
pub(super) struct DecoderState {
    pub tokens: Vec<u32>,
    cache: Cache,
    logits: Option<Tensor>,
}

impl DecoderState {
    pub fn logits(&self) -> Result<&Tensor> {
        self.logits.as_ref().context("nothing has been read")
    }
}

pub(super) struct Engine {
    llama: Llama,
    pub tokenizer: Tokenizer,
    turn_start: u32,
    pub turn_end: u32,
    pub window: usize,
    initial: DecoderState,
    /// The state after the last prompt, which a swarm's workers share and a conversation continues.
    last: DecoderState,
}

impl Engine {
    pub fn load(name: &str) -> Result<Self> {
        let source = Source::of(name)?;
        source.fetch()?;
        let file = |name| source.folder.join(name);
        let unusable =
            |name| format!("{} is damaged, or not of the SmolLM2 family", file(name).display());
        let config: LlamaConfig =
            serde_json::from_slice(&fs::read(file(CONFIG))?).with_context(|| unusable(CONFIG))?;
        let config = config.into_config(false);
        let mut tokenizer = Tokenizer::from_file(file(TOKENIZER))
            .map_err(|error| anyhow!(error))
            .with_context(|| unusable(TOKENIZER))?;
        // A message that spells out a control token stays text.
        tokenizer.set_encode_special_tokens(true);
        let control = |token| tokenizer.token_to_id(token).with_context(|| unusable(TOKENIZER));
        let (turn_start, turn_end) = (control("<|im_start|>")?, control("<|im_end|>")?);
        // The weights are held in f32, since quantised weights read a prompt three times more
        // slowly.
        let llama = VarBuilder::from_buffered_safetensors(
            fs::read(file(WEIGHTS))?,
            DType::F32,
            &Device::Cpu,
        )
        .and_then(|weights| Llama::load(weights, &config))
        .with_context(|| unusable(WEIGHTS))?;
        let initial = DecoderState {
            tokens: Vec::new(),
            cache: Cache::new(true, DType::F32, &config, &Device::Cpu)?,
            logits: None,
        };
        let window = config.max_position_embeddings.min(LARGEST_WINDOW);
        Ok(Self { llama, tokenizer, turn_start, turn_end, window, last: initial.clone(), initial })
    }

    /// Runs the model over the prompt, reusing the state of the last prompt if that is a prefix.
    pub fn prefill(&mut self, prompt: &Prompt, chunks: &Sink) -> Result<DecoderState, ModelError> {
        let bytes: usize = prompt.messages.iter().map(|message| message.content.text().len()).sum();
        let tokens = (bytes < self.window * MAX_BYTES_PER_TOKEN)
            .then(|| self.template(prompt))
            .transpose()
            .map_err(failed)?;
        let Some(tokens) = tokens.filter(|tokens| tokens.len() < self.window) else {
            let kind = ModelErrorKind::ContextOverflow { window: None, prompt: None };
            return Err(ModelError::new(
                kind,
                format!("reads at most {} tokens; shorten the messages", self.window),
            ));
        };
        let mut decoder_state = if tokens.starts_with(&self.last.tokens) {
            self.last.clone()
        } else {
            self.initial.clone()
        };
        let unread = &tokens[decoder_state.tokens.len()..];
        self.read(&mut decoder_state, unread, chunks).map_err(failed)?;
        self.last = decoder_state.clone();
        Ok(decoder_state)
    }

    /// Encodes the prompt as ChatML, the format that SmolLM2 was trained on.
    fn template(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for message in &prompt.messages {
            let role = match message.role {
                Role::System => "system",
                Role::User | Role::Tool => "user",
                Role::Assistant => "assistant",
            };
            tokens.push(self.turn_start);
            tokens.extend(self.encode(&format!("{role}\n{}", message.content.text()))?);
            tokens.push(self.turn_end);
            tokens.extend(self.encode("\n")?);
        }
        tokens.push(self.turn_start);
        tokens.extend(self.encode("assistant\n")?);
        Ok(tokens)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .tokenizer
            .encode_fast(text, false)
            .map_err(|error| anyhow!(error))?
            .get_ids()
            .to_vec())
    }

    /// Runs the model over more tokens. This fails once the caller has gone, which cancels the
    /// call.
    pub fn read(
        &self,
        decoder_state: &mut DecoderState,
        tokens: &[u32],
        chunks: &Sink,
    ) -> Result<()> {
        for part in tokens.chunks(READ_AT_ONCE) {
            ensure!(!chunks.is_closed(), "cancelled");
            let input = Tensor::new(part, &Device::Cpu)?.unsqueeze(0)?;
            decoder_state.logits = Some(
                self.llama
                    .forward(&input, decoder_state.tokens.len(), &mut decoder_state.cache)?
                    .squeeze(0)?,
            );
            decoder_state.tokens.extend(part);
        }
        Ok(())
    }
}

pub(super) fn failed(error: anyhow::Error) -> ModelError {
    ModelError::new(ModelErrorKind::BadReply, format!("failed: {error:#}"))
}
