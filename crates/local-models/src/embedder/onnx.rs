//! Runs a sentence embedder's ONNX form on `rten`, and pools its token vectors by their mean.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use rten::{ModelOptions, NodeId, RunOptions, ThreadPool, Value};
use tokenizers::{Tokenizer, TruncationParams};

use super::queue::Model;

const MAX_TOKENS: usize = 256;
/// Far more than `MAX_TOKENS` can cover. Cutting here avoids tokenising the rest of a huge text.
const MAX_BYTES: usize = 32 * MAX_TOKENS;

pub struct OnnxEmbedder {
    tokenizer: Tokenizer,
    model: rten::Model,
    input_ids: NodeId,
    token_vectors: NodeId,
    /// One thread, so that embedding leaves the other cores to requests.
    threads: Arc<ThreadPool>,
}

impl OnnxEmbedder {
    pub fn load(tokenizer: &Path, weights: &Path) -> Result<Self> {
        let unusable =
            |path: &Path| format!("{} is damaged, or not of a sentence embedder", path.display());
        let tokenizer = load_tokenizer(tokenizer)
            .map_err(|error| anyhow!(error))
            .with_context(|| unusable(tokenizer))?;
        let load = || {
            let model = ModelOptions::with_all_ops().prepack_weights(true).load_file(weights)?;
            let input_ids = model.node_id("input_ids")?;
            let token_vectors = *model.output_ids().first().context("it has no output")?;
            let threads = Arc::new(ThreadPool::with_num_threads(1));
            anyhow::Ok(Self { tokenizer, model, input_ids, token_vectors, threads })
        };
        load().with_context(|| unusable(weights))
    }
}

impl Model for OnnxEmbedder {
    /// Each text runs alone. A quantised model scales its values over the whole input, so in a
    /// batch a text's vector would depend on its neighbours.
    fn embed(&self, text: &str) -> Result<Vec<f32>> {
        let text = text.trim_start();
        let encoding = self
            .tokenizer
            .encode_fast(&text[..text.floor_char_boundary(MAX_BYTES)], true)
            .map_err(|error| anyhow!(error))?;
        let ids: Vec<i32> = encoding.get_ids().iter().map(|id| id.cast_signed()).collect();
        ensure!(!ids.is_empty(), "its tokenizer gave no tokens");

        let length = ids.len();
        let mut inputs = vec![(self.input_ids, Value::from_shape([1, length], ids)?.into())];
        for (name, value) in [("attention_mask", 1), ("token_type_ids", 0)] {
            if let Some(input) = self.model.find_node(name) {
                inputs.push((input, Value::from_shape([1, length], vec![value; length])?.into()));
            }
        }
        let options = RunOptions::default().with_thread_pool(Some(self.threads.clone()));
        let [output] = self.model.run_n(inputs, [self.token_vectors], Some(options))?;
        let ([_, _, width], values) = output.into_shape_vec::<f32, 3>()?;
        normalised((0..width).map(|at| values[at..].iter().step_by(width).sum()).collect())
    }
}

/// Overrides the file's own settings, which pad and cut every text to 128 tokens.
fn load_tokenizer(path: &Path) -> tokenizers::Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(path)?;
    let truncation = TruncationParams { max_length: MAX_TOKENS, ..TruncationParams::default() };
    tokenizer.with_padding(None).with_truncation(Some(truncation))?;
    Ok(tokenizer)
}

fn normalised(vector: Vec<f32>) -> Result<Vec<f32>> {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
    ensure!(length.is_normal(), "it gave a vector that is not finite; its weights may be damaged");
    Ok(vector.iter().map(|value| value / length).collect())
}
