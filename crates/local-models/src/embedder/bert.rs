//! BERT's forward pass, with mean pooling.
//!
//! Each token is a column. A batch's texts stand side by side, so none is padded to another's length.

use std::{fs, ops::Range, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{Device, Tensor};
use ghostswarm_dense::{Dense, ROWS, TOKENS};
use serde::Deserialize;
use tokenizers::{Tokenizer, TruncationParams};

use super::{math, queue::Model};
use crate::{
    download::{CONFIG, TOKENIZER, WEIGHTS},
    weights::Weights,
};

const MOST_TOKENS: usize = 256;
/// Far more than those tokens take. It spares tokenising the rest of a huge text.
const MOST_BYTES: usize = 32 * MOST_TOKENS;
/// Half of the file, and little of it is used, so rows are read as they are needed.
const WORDS: &str = "embeddings.word_embeddings.weight";
const POSITIONS: &str = "embeddings.position_embeddings.weight";
const TYPES: &str = "embeddings.token_type_embeddings.weight";

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    max_position_embeddings: usize,
    layer_norm_eps: f32,
}

pub struct Bert {
    config: Config,
    tokenizer: Tokenizer,
    weights: Weights,
    /// What is added to a word at each position.
    positions: Vec<Vec<f32>>,
    norm: Norm,
    layers: Vec<Layer>,
}

struct Layer {
    /// Queries, keys and values in one.
    attention: Dense,
    attended: Dense,
    attended_norm: Norm,
    widen: Dense,
    narrow: Dense,
    norm: Norm,
}

struct Norm {
    scales: Vec<f32>,
    shifts: Vec<f32>,
    epsilon: f32,
}

impl Bert {
    pub fn load(folder: &Path) -> Result<Self> {
        let unusable =
            |name| format!("{} is damaged, or not of a BERT model", folder.join(name).display());
        let config = Config::read(&folder.join(CONFIG)).with_context(|| unusable(CONFIG))?;
        let most_tokens = MOST_TOKENS.min(config.max_position_embeddings);
        let tokenizer = tokenizer(&folder.join(TOKENIZER), most_tokens)
            .map_err(|error| anyhow!(error))
            .with_context(|| unusable(TOKENIZER))?;
        Weights::open(&folder.join(WEIGHTS))
            .and_then(|weights| Self::new(config, tokenizer, weights, most_tokens))
            .with_context(|| unusable(WEIGHTS))
    }

    fn new(
        config: Config,
        tokenizer: Tokenizer,
        weights: Weights,
        most_tokens: usize,
    ) -> Result<Self> {
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        let norm = |name: &str| -> Result<_> {
            let part = |part| weights.all(&format!("{name}.LayerNorm.{part}"), &[hidden]);
            Ok(Norm {
                scales: part("weight")?,
                shifts: part("bias")?,
                epsilon: config.layer_norm_eps,
            })
        };
        let layer = |number| {
            let name = |part: &str| format!("encoder.layer.{number}.{part}");
            let dense = |part, shape| read_dense(&weights, &[name(part)], shape);
            let attention =
                ["query", "key", "value"].map(|part| name(&format!("attention.self.{part}")));
            Ok(Layer {
                attention: read_dense(&weights, &attention, [hidden, hidden])?,
                attended: dense("attention.output.dense", [hidden, hidden])?,
                attended_norm: norm(&name("attention.output"))?,
                widen: dense("intermediate.dense", [wide, hidden])?,
                narrow: dense("output.dense", [hidden, wide])?,
                norm: norm(&name("output"))?,
            })
        };
        let first_type = weights.row(TYPES, 0, hidden)?;
        let position = |at| Ok(sum(weights.row(POSITIONS, at, hidden)?, &first_type));
        Ok(Self {
            positions: (0..most_tokens).map(position).collect::<Result<_>>()?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: norm("embeddings")?,
            config,
            tokenizer,
            weights,
        })
    }

    fn embeddings(&self, texts: &[Vec<u32>], width: usize) -> Result<Vec<f32>> {
        let mut state = vec![0.0; self.config.hidden_size * width];
        let tokens = texts.iter().flat_map(|tokens| tokens.iter().zip(&self.positions));
        for (column, (token, position)) in tokens.enumerate() {
            let word = self.weights.row(WORDS, *token as usize, self.config.hidden_size)?;
            let cells = state[column..].iter_mut().step_by(width);
            cells.zip(sum(word, position)).for_each(|(cell, value)| *cell = value);
        }
        Ok(self.norm.apply(state))
    }

    /// Each text attends to its own columns alone.
    fn attend(
        &self,
        projected: Vec<f32>,
        spans: &[Range<usize>],
        width: usize,
    ) -> Result<Vec<f32>> {
        let heads = self.config.num_attention_heads;
        let depth = self.config.hidden_size / heads;
        let projected = Tensor::from_vec(projected, (3 * heads, depth, width), &Device::Cpu)?;
        let mut attended = vec![0.0; self.config.hidden_size * width];
        for span in spans {
            let length = span.len();
            let part = |at| projected.narrow(0, at * heads, heads)?.narrow(2, span.start, length);
            let (queries, keys, values) = (part(0)?, part(1)?, part(2)?);
            let mut shares = flat(&keys.t()?.matmul(&queries)?)?;
            for head in shares.chunks_exact_mut(length * length) {
                math::soften_columns(head, length, (depth as f32).sqrt().recip());
            }
            let shares = Tensor::from_vec(shares, (heads, length, length), &Device::Cpu)?;
            let mixed = flat(&values.matmul(&shares)?)?;
            for (row, mixed) in attended.chunks_exact_mut(width).zip(mixed.chunks_exact(length)) {
                row[span.clone()].copy_from_slice(mixed);
            }
        }
        Ok(attended)
    }
}

impl Model for Bert {
    fn tokens(&self, text: &str) -> Result<Vec<u32>> {
        let text = text.trim_start();
        let encoding =
            self.tokenizer.encode_fast(&text[..text.floor_char_boundary(MOST_BYTES)], true);
        let tokens = encoding.map_err(|error| anyhow!(error))?.get_ids().to_vec();
        ensure!(!tokens.is_empty(), "its tokenizer gave no tokens");
        Ok(tokens)
    }

    fn vectors(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let (mut spans, mut end) = (Vec::new(), 0);
        for tokens in texts {
            spans.push(end..end + tokens.len());
            end += tokens.len();
        }
        let width = end.next_multiple_of(TOKENS);
        let mut state = self.embeddings(texts, width)?;
        for layer in &self.layers {
            let attended = self.attend(layer.attention.apply(&state), &spans, width)?;
            state = layer.attended_norm.apply(sum(layer.attended.apply(&attended), &state));
            let mut wide = layer.widen.apply(&state);
            wide.iter_mut().for_each(|value| *value = math::gelu(*value));
            state = layer.norm.apply(sum(layer.narrow.apply(&wide), &state));
        }
        let pooled = |span: &Range<usize>| {
            unit(state.chunks_exact(width).map(|row| row[span.clone()].iter().sum()).collect())
        };
        spans.iter().map(pooled).collect()
    }
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        let config: Self = serde_json::from_slice(&fs::read(path)?)?;
        let Self { model_type, hidden_act, .. } = &config;
        ensure!(
            model_type == "bert" && hidden_act == "gelu",
            "it is {model_type} with {hidden_act}"
        );
        Ok(config)
    }
}

/// Stacks the named layers, which all take the same input.
fn read_dense(file: &Weights, names: &[String], [outputs, inputs]: [usize; 2]) -> Result<Dense> {
    let stacked = |part, shape: &[usize]| -> Result<_> {
        let parts = names.iter().map(|name| file.all(&format!("{name}.{part}"), shape));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    };
    ensure!(outputs % ROWS == 0 && inputs % ROWS == 0, "its sizes must be multiples of {ROWS}");
    Ok(Dense::new(&stacked("weight", &[outputs, inputs])?, stacked("bias", &[outputs])?))
}

impl Norm {
    fn apply(&self, mut values: Vec<f32>) -> Vec<f32> {
        math::normalise_columns(&mut values, &self.scales, &self.shifts, self.epsilon);
        values
    }
}

/// The file's own settings pad and cut every text to 128 tokens.
fn tokenizer(path: &Path, max_length: usize) -> tokenizers::Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(path)?;
    let truncation = TruncationParams { max_length, ..TruncationParams::default() };
    tokenizer.with_padding(None).with_truncation(Some(truncation))?;
    Ok(tokenizer)
}

fn flat(tensor: &Tensor) -> candle_core::Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

fn sum(mut values: Vec<f32>, others: &[f32]) -> Vec<f32> {
    values.iter_mut().zip(others).for_each(|(value, other)| *value += other);
    values
}

fn unit(vector: Vec<f32>) -> Result<Vec<f32>> {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
    ensure!(length.is_normal(), "it gave a vector that is not finite; its weights may be damaged");
    Ok(vector.iter().map(|value| value / length).collect())
}
