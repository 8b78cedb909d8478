//! Writing the built-in model's reply, token by token.

use anyhow::{Result, anyhow};
use candle_transformers::generation::{LogitsProcessor, Sampling};
use ghostswarm_protocol::{
    Delta, Finish, Prompt, Tokens,
    ports::{ModelError, ReplyChunk, ReplyEnd, TokenCounts},
};

use super::engine::{DecoderState, Engine, Sink, failed};

/// The sampling that the model's makers recommend.
const TEMPERATURE: f64 = 0.2;
const TOP_P: f64 = 0.9;
/// A vote's sample is about a sentence of reasoning, and then a short answer.
const REASONING_TOKENS: usize = 48;
const ANSWER_TOKENS: usize = 16;
const ANSWER_PREFIX: &str = "\n\nFinal answer:";
const OBJECT_PREFIX: &str = "{\"";

struct Writer<'a> {
    engine: &'a Engine,
    decoder_state: DecoderState,
    chunks: &'a Sink,
    /// The length of `decoder_state` at which the reply must end.
    end: usize,
}

pub(super) fn reply(
    engine: &mut Engine,
    prompt: &Prompt,
    limit: Tokens,
    chunks: &Sink,
) -> Result<(), ModelError> {
    let decoder_state = engine.prefill(prompt, chunks)?;
    let start = decoder_state.tokens.len();
    let mut writer =
        Writer { engine, decoder_state, chunks, end: engine.window.min(start + limit as usize) };
    let finish = match prompt.is_vote_sample {
        _ if prompt.sampling.structured() => writer.json(prompt),
        true => writer.vote_sample(prompt),
        false => writer.chat(prompt),
    }
    .map_err(failed)?;
    let usage = TokenCounts {
        prompt: start as Tokens,
        completion: (writer.decoder_state.tokens.len() - start) as Tokens,
        ..TokenCounts::default()
    };
    drop(chunks.send(Ok(ReplyChunk::End(ReplyEnd {
        finish,
        usage: Some(usage),
        ..ReplyEnd::default()
    }))));
    Ok(())
}

fn sampler(seed: Option<i64>, temperature: f64, top_p: Option<f64>) -> LogitsProcessor {
    let sampling = if temperature < 1e-3 {
        Sampling::ArgMax
    } else {
        Sampling::TopKThenTopP { k: 50, p: top_p.unwrap_or(TOP_P), temperature }
    };
    LogitsProcessor::from_sampling(
        seed.map_or_else(|| fastrand::u64(..), i64::cast_unsigned),
        sampling,
    )
}

fn sampler_for(Prompt { sampling, is_vote_sample, .. }: &Prompt) -> LogitsProcessor {
    if *is_vote_sample {
        let temperature = sampling.temperature.filter(|temperature| *temperature > 0.0);
        sampler(None, temperature.unwrap_or(Prompt::VOTE_TEMPERATURE), sampling.top_p)
    } else {
        sampler(sampling.seed, sampling.temperature.unwrap_or(TEMPERATURE), sampling.top_p)
    }
}

impl Writer<'_> {
    fn chat(&mut self, prompt: &Prompt) -> Result<Finish> {
        let stops: Vec<_> = prompt.sampling.stop.iter().map(String::as_str).collect();
        self.write(sampler_for(prompt), usize::MAX, &stops)
    }

    /// A model this small ignores the format that it is asked for, so the answer's prefix is
    /// written for it. The reasoning is sampled, and the answer is then decoded greedily.
    fn vote_sample(&mut self, prompt: &Prompt) -> Result<Finish> {
        self.write(sampler_for(prompt), REASONING_TOKENS, &["\n\n"])?;
        if !self.prefix(ANSWER_PREFIX)? {
            return Ok(Finish::Length);
        }
        self.write(sampler(None, 0.0, None), ANSWER_TOKENS, &["\n", ". "])
    }

    /// Writes the start of a JSON object for the model, and cuts any prose that it adds afterwards.
    fn json(&mut self, prompt: &Prompt) -> Result<Finish> {
        if !self.prefix(OBJECT_PREFIX)? {
            return Ok(Finish::Length);
        }
        self.write(sampler_for(prompt), usize::MAX, &["\n\n"])
    }

    /// Adds text to the reply as if the model had written it. Returns false if it does not fit.
    fn prefix(&mut self, words: &str) -> Result<bool> {
        let prefix = self.engine.encode(words)?;
        let fits = self.decoder_state.tokens.len() + prefix.len() < self.end;
        if fits {
            self.engine.read(&mut self.decoder_state, &prefix, self.chunks)?;
            self.send(words);
        }
        Ok(fits)
    }

    /// Writes until the turn ends, a stop sequence appears, or `most` tokens are written.
    fn write(
        &mut self,
        mut sampler: LogitsProcessor,
        most: usize,
        stops: &[&str],
    ) -> Result<Finish> {
        let mut decoder = self.engine.tokenizer.decode_stream(true);
        let mut held = String::new();
        for _ in 0..most.min(self.end - self.decoder_state.tokens.len()) {
            let token = sampler.sample(self.decoder_state.logits()?)?;
            if token == self.engine.turn_end {
                self.send(&held);
                return Ok(Finish::Stop);
            }
            held.extend(decoder.step(token).map_err(|error| anyhow!(error))?);
            if let Some(at) = stops.iter().filter_map(|stop| held.find(stop)).min() {
                self.send(&held[..at]);
                return Ok(Finish::Stop);
            }
            let could_stop = |at: &usize| stops.iter().any(|stop| stop.starts_with(&held[*at..]));
            let safe = held.char_indices().map(|(at, _)| at).find(could_stop).unwrap_or(held.len());
            self.send(held.drain(..safe).as_str());
            self.engine.read(&mut self.decoder_state, &[token], self.chunks)?;
        }
        self.send(&held);
        Ok(Finish::Length)
    }

    fn send(&self, text: &str) {
        if !text.is_empty() {
            drop(self.chunks.send(Ok(ReplyChunk::Delta(Delta::Text(text.to_owned())))));
        }
    }
}
