//! The benchmark's baseline for the built-in embedder: candle's own BERT, a text at a time.
//!
//! It takes a model's folder, embeds each line of standard input, and prints its vector's size.

use std::{env, fs, io, path::PathBuf};

use anyhow::{Context, Error, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;
use tokenizers::Tokenizer;

fn main() -> Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).context("name a model's folder")?);
    let config = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let weights = fs::read(folder.join("model.safetensors"))?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)?;
    let model = BertModel::load(weights, &config)?;
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::msg)?;
    tokenizer.with_padding(None);
    for line in io::stdin().lines() {
        let tokens = tokenizer.encode_fast(line?, true).map_err(Error::msg)?;
        let ids = Tensor::new(tokens.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
        println!("{}", model.forward(&ids, &ids.zeros_like()?, None)?.mean(1)?.elem_count());
    }
    Ok(())
}
