//! The thread that holds the built-in model, and reads prompts into it.

use std::{
    fs,
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use ghostswarm_protocol::{
    Prompt, Role, Tokens,
    ports::{Fault, ModelError, Piece, Profile},
};
use tokenizers::Tokenizer;
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use crate::{
    download::{CONFIG, Source, TOKENIZER, WEIGHTS},
    generate,
};

/// Longer prompts would take minutes to read.
const LARGEST_WINDOW: usize = 4096;
/// A prompt is read in parts of this many tokens, so that a cancel is noticed within a second.
const READ_AT_ONCE: usize = 48;
/// The workers of a swarm would otherwise each wait for the same failed download.
const RETRY_LOADING_AFTER: Duration = Duration::from_secs(10);
/// No token of this family's vocabulary is longer.
const MOST_BYTES_PER_TOKEN: usize = 100;

pub(super) type Sink = UnboundedSender<Result<Piece, ModelError>>;

pub(super) enum Order {
    Load(oneshot::Sender<Result<Profile, ModelError>>),
    Reply { prompt: Box<Prompt>, limit: Tokens, pieces: Sink },
}

/// The model's state after some tokens. A clone shares its tensors, so it is cheap.
#[derive(Clone)]
pub(super) struct Reading {
    pub tokens: Vec<u32>,
    cache: Cache,
    logits: Option<Tensor>,
}

impl Reading {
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
    blank: Reading,
    /// The last prompt. A swarm's workers share it, and a conversation goes on from it.
    last: Reading,
}

impl Engine {
    pub fn serve(name: &str, orders: mpsc::Receiver<Order>) {
        tracing::warn!(
            "no model server is configured, so the built-in {name} answers. It is only for trying things out. For real work, \
             connect a server: --upstream-url http://127.0.0.1:11434/v1 --model NAME"
        );
        let load = || {
            Self::load(name).map_err(|error| {
                (
                    ModelError::new(Fault::Misconfigured, format!("cannot load: {error:#}")),
                    Instant::now(),
                )
            })
        };
        let mut loaded = load();
        for order in orders {
            if loaded.as_ref().is_err_and(|(_, when)| when.elapsed() > RETRY_LOADING_AFTER) {
                loaded = load();
            }
            let engine = loaded.as_mut().map_err(|(error, _)| error.clone());
            match order {
                Order::Load(reply) => {
                    let profile = engine.map(|engine| Profile {
                        truncates: false,
                        model: name.into(),
                        slots: Some(1),
                        context_tokens: Some(engine.window as Tokens),
                    });
                    drop(reply.send(profile));
                }
                Order::Reply { prompt, limit, pieces } => {
                    if let Err(error) =
                        engine.and_then(|engine| engine.reply(&prompt, limit, &pieces))
                    {
                        drop(pieces.send(Err(error)));
                    }
                }
            }
        }
    }

    fn load(name: &str) -> Result<Self> {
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
        // In f32, since quantised weights read a prompt three times more slowly.
        let llama = VarBuilder::from_buffered_safetensors(
            fs::read(file(WEIGHTS))?,
            DType::F32,
            &Device::Cpu,
        )
        .and_then(|weights| Llama::load(weights, &config))
        .with_context(|| unusable(WEIGHTS))?;
        let blank = Reading {
            tokens: Vec::new(),
            cache: Cache::new(true, DType::F32, &config, &Device::Cpu)?,
            logits: None,
        };
        let window = config.max_position_embeddings.min(LARGEST_WINDOW);
        Ok(Self { llama, tokenizer, turn_start, turn_end, window, last: blank.clone(), blank })
    }

    fn reply(&mut self, prompt: &Prompt, limit: Tokens, pieces: &Sink) -> Result<(), ModelError> {
        let failed =
            |error: anyhow::Error| ModelError::new(Fault::Broken, format!("failed: {error:#}"));
        let bytes: usize = prompt.messages.iter().map(|message| message.content.text().len()).sum();
        let tokens = (bytes < self.window * MOST_BYTES_PER_TOKEN)
            .then(|| self.template(prompt))
            .transpose()
            .map_err(failed)?;
        let Some(tokens) = tokens.filter(|tokens| tokens.len() < self.window) else {
            let fault = Fault::Overflow { window: None, prompt: None };
            return Err(ModelError::new(
                fault,
                format!("reads at most {} tokens; shorten the messages", self.window),
            ));
        };
        let mut reading = if tokens.starts_with(&self.last.tokens) {
            self.last.clone()
        } else {
            self.blank.clone()
        };
        let unread = &tokens[reading.tokens.len()..];
        self.read(&mut reading, unread, pieces).map_err(failed)?;
        self.last = reading.clone();
        generate::reply(self, reading, prompt, limit, pieces).map_err(failed)
    }

    /// ChatML, as this family was trained on.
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

    /// Fails once nobody listens, which is how a call is cancelled.
    pub fn read(&self, reading: &mut Reading, tokens: &[u32], pieces: &Sink) -> Result<()> {
        for part in tokens.chunks(READ_AT_ONCE) {
            ensure!(!pieces.is_closed(), "cancelled");
            let input = Tensor::new(part, &Device::Cpu)?.unsqueeze(0)?;
            reading.logits = Some(
                self.llama.forward(&input, reading.tokens.len(), &mut reading.cache)?.squeeze(0)?,
            );
            reading.tokens.extend(part);
        }
        Ok(())
    }
}
