//! The loaded model, which turns 30 s of samples into tokens.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::whisper::{
    Config,
    model::{AudioEncoder, Whisper},
};

use super::{
    decoder::{Decoder, DecoderState},
    rules::{self, Grammar},
    spectrum::Spectrum,
    vocabulary::Vocabulary,
    weights::Weights,
};
use crate::{
    Source,
    download::{CONFIG, TOKENIZER, WEIGHTS},
};

/// A window's text may use half of the decoder's positions, as in Whisper's training.
const MAX_TOKENS: usize = 224;

/// A model that is downloaded and loaded when it is needed.
pub(super) struct LazyModel {
    name: String,
    loaded: Option<Model>,
}

impl LazyModel {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), loaded: None }
    }

    pub fn get(&mut self) -> Result<&mut Model> {
        let model = match self.loaded.take() {
            Some(model) => model,
            None => {
                let source = Source::of_whisper(&self.name)?;
                source.fetch()?;
                Model::load(&source.folder)?
            }
        };
        Ok(self.loaded.insert(model))
    }
}

pub(super) struct Model {
    config: Config,
    spectrum: Spectrum,
    encoder: AudioEncoder,
    decoder: Decoder,
    pub vocabulary: Vocabulary,
}

/// A window of audio, encoded.
pub(super) struct EncodedWindow {
    initial: DecoderState,
    /// The token of the likeliest language.
    pub language: u32,
    /// The chance that nobody speaks.
    pub no_speech: f32,
}

/// One attempt at transcribing a window.
pub(super) struct Draft {
    pub tokens: Vec<u32>,
    pub mean_score: f32,
    /// False if the attempt ran out of tokens.
    pub has_ended: bool,
}

impl Model {
    fn load(folder: &Path) -> Result<Self> {
        let unusable =
            |name| format!("{} is damaged, or not of a Whisper model", folder.join(name).display());
        let config: Config = serde_json::from_slice(&fs::read(folder.join(CONFIG))?)
            .with_context(|| unusable(CONFIG))?;
        let networks = || {
            let tensors = Weights::open(&folder.join(WEIGHTS))?.tensors()?;
            let weights = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
            let decoder = Decoder::load(&weights.pp("model.decoder"), &config)?;
            anyhow::Ok((Whisper::load(&weights, config.clone())?.encoder, decoder))
        };
        let (encoder, decoder) = networks().with_context(|| unusable(WEIGHTS))?;
        let vocabulary = Vocabulary::load(&folder.join(TOKENIZER), config.vocab_size)
            .with_context(|| unusable(TOKENIZER))?;
        let spectrum = Spectrum::new(config.num_mel_bins)?;
        Ok(Self { config, spectrum, encoder, decoder, vocabulary })
    }

    pub fn grammar(&self) -> Grammar {
        Grammar { end: self.vocabulary.end, first_time: self.vocabulary.first_time }
    }

    pub fn encode(&mut self, window: &[f32]) -> Result<EncodedWindow> {
        let audio = self.encoder.forward(&self.spectrum.of(window)?, true)?.squeeze(0)?;
        let Self { decoder, vocabulary, .. } = self;
        let initial = decoder.begin(&audio)?;
        let scores = decoder.scores(&decoder.read(&mut initial.clone(), vocabulary.start)?)?;
        let score = |token: &u32| scores[*token as usize];
        let language = vocabulary.languages().max_by(|a, b| score(a).total_cmp(&score(b)));
        let language = language.context("it knows no language")?;
        Ok(EncodedWindow { initial, language, no_speech: score(&vocabulary.no_speech).exp() })
    }

    /// Decodes a window to tokens. `prompt` is from `Vocabulary::prompt`, or empty.
    pub fn decode(
        &self,
        encoded: &EncodedWindow,
        (prompt, language): (&[u32], u32),
        temperature: f32,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Draft> {
        let Self { decoder, vocabulary, config, .. } = self;
        let mut decoder_state = encoded.initial.clone();
        for token in prompt {
            decoder.read(&mut decoder_state, *token)?;
        }
        let mut state = decoder.read(&mut decoder_state, vocabulary.start)?;
        if vocabulary.is_multilingual {
            decoder.read(&mut decoder_state, language)?;
            state = decoder.read(&mut decoder_state, vocabulary.transcribe)?;
        }
        // The same recording always gives the same text.
        let mut random = fastrand::Rng::with_seed(temperature.to_bits().into());
        let (mut tokens, mut total, mut has_ended) = (Vec::new(), 0.0, false);
        while tokens.len() < MAX_TOKENS && decoder_state.length < config.max_target_positions {
            ensure!(!is_cancelled(), "the call was cancelled");
            let mut scores = decoder.scores(&state)?;
            for token in &config.suppress_tokens {
                scores.get_mut(*token as usize).into_iter().for_each(|it| *it = f32::NEG_INFINITY);
            }
            self.grammar().constrain(&tokens, &mut scores);
            let token = rules::choose(&scores, temperature, &mut random);
            // Times are uncertain even where the words are clear.
            total += if token < vocabulary.first_time { scores[token as usize] } else { 0.0 };
            has_ended = token == vocabulary.end;
            if has_ended {
                break;
            }
            tokens.push(token);
            state = decoder.read(&mut decoder_state, token)?;
        }
        let words = tokens.iter().filter(|token| **token < vocabulary.end).count();
        Ok(Draft { mean_score: total / (words + 1) as f32, tokens, has_ended })
    }
}
