//! Whisper's text decoder. candle's own reads every earlier token again for each new one; this one
//! keeps their keys and values.

use candle_core::{Module, Result, Tensor};
use candle_nn::{LayerNorm, Linear, VarBuilder, layer_norm, linear, linear_no_bias, ops};
use candle_transformers::models::whisper::Config;

const EPSILON: f64 = 1e-5;

pub(super) struct Decoder {
    words: Tensor,
    positions: Tensor,
    layers: Vec<Layer>,
    norm: LayerNorm,
}

struct Layer {
    to_text: Attention,
    to_audio: Attention,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
}

struct Attention {
    norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
    heads: usize,
}

/// The keys and values of one attention block, each by head, position and depth.
#[derive(Clone)]
struct Context {
    keys: Tensor,
    values: Tensor,
}

/// The decoder's state after some tokens. A clone shares its tensors, so it is cheap.
#[derive(Clone)]
pub(super) struct DecoderState {
    /// For each layer: the audio, and the text so far.
    layers: Vec<(Context, Option<Context>)>,
    pub length: usize,
}

impl Decoder {
    pub fn load(weights: &VarBuilder<'_>, config: &Config) -> Result<Self> {
        let (width, heads) = (config.d_model, config.decoder_attention_heads);
        let layer = |number| {
            let weights = weights.pp("layers").pp(number);
            Ok(Layer {
                to_text: Attention::load(&weights, "self_attn", width, heads)?,
                to_audio: Attention::load(&weights, "encoder_attn", width, heads)?,
                norm: layer_norm(width, EPSILON, weights.pp("final_layer_norm"))?,
                up: linear(width, 4 * width, weights.pp("fc1"))?,
                down: linear(4 * width, width, weights.pp("fc2"))?,
            })
        };
        Ok(Self {
            words: weights.get((config.vocab_size, width), "embed_tokens.weight")?,
            positions: weights
                .get((config.max_target_positions, width), "embed_positions.weight")?,
            layers: (0..config.decoder_layers).map(layer).collect::<Result<_>>()?,
            norm: layer_norm(width, EPSILON, weights.pp("layer_norm"))?,
        })
    }

    pub fn begin(&self, audio: &Tensor) -> Result<DecoderState> {
        let layers = self.layers.iter().map(|layer| Ok((layer.to_audio.context(audio)?, None)));
        Ok(DecoderState { layers: layers.collect::<Result<_>>()?, length: 0 })
    }

    /// Takes one more token, and gives what `scores` needs to rate the next.
    pub fn read(&self, decoder_state: &mut DecoderState, token: u32) -> Result<Tensor> {
        let word = self.words.narrow(0, token as usize, 1)?;
        let mut state = (word + self.positions.narrow(0, decoder_state.length, 1)?)?;
        for (layer, (audio, text)) in self.layers.iter().zip(&mut decoder_state.layers) {
            let normal = layer.to_text.norm.forward(&state)?;
            let newest = layer.to_text.context(&normal)?;
            let so_far = match text.take() {
                Some(Context { keys, values }) => Context {
                    keys: Tensor::cat(&[keys, newest.keys], 1)?,
                    values: Tensor::cat(&[values, newest.values], 1)?,
                },
                None => newest,
            };
            state = (state + layer.to_text.attend(&normal, text.insert(so_far))?)?;
            state = (layer.to_audio.attend(&layer.to_audio.norm.forward(&state)?, audio)? + state)?;
            let wide = state.apply(&layer.norm)?.apply(&layer.up)?.gelu_erf()?;
            state = (state + wide.apply(&layer.down)?)?;
        }
        decoder_state.length += 1;
        Ok(state)
    }

    /// The logarithm of each token's probability.
    pub fn scores(&self, state: &Tensor) -> Result<Vec<f32>> {
        let logits = self.words.matmul(&self.norm.forward(state)?.t()?)?.flatten_all()?;
        ops::log_softmax(&logits, 0)?.to_vec1()
    }
}

impl Attention {
    fn load(layer: &VarBuilder<'_>, name: &str, width: usize, heads: usize) -> Result<Self> {
        let part = |part| layer.pp(name).pp(part);
        Ok(Self {
            norm: layer_norm(width, EPSILON, layer.pp(format!("{name}_layer_norm")))?,
            query: linear(width, width, part("q_proj"))?,
            key: linear_no_bias(width, width, part("k_proj"))?,
            value: linear(width, width, part("v_proj"))?,
            out: linear(width, width, part("out_proj"))?,
            heads,
        })
    }

    fn context(&self, states: &Tensor) -> Result<Context> {
        let (keys, values) = (states.apply(&self.key)?, states.apply(&self.value)?);
        Ok(Context { keys: self.by_head(&keys)?, values: self.by_head(&values)? })
    }

    /// Computes attention for one token, which may see all of the context.
    fn attend(&self, state: &Tensor, Context { keys, values }: &Context) -> Result<Tensor> {
        let query = (self.by_head(&state.apply(&self.query)?)? / (keys.dim(2)? as f64).sqrt())?;
        let shares = ops::softmax_last_dim(&query.matmul(&keys.t()?)?)?;
        shares.matmul(values)?.reshape((1, ()))?.apply(&self.out)
    }

    fn by_head(&self, states: &Tensor) -> Result<Tensor> {
        states.reshape((states.dim(0)?, self.heads, ()))?.transpose(0, 1)?.contiguous()
    }
}
