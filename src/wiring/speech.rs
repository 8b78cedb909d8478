//! The nodes of pool `speech` that `[speech]` makes: the built-in Whisper, and a program that speaks.

use std::sync::Arc;

use anyhow::Result;
use ghostswarm_adapters::voice::Voice;
use ghostswarm_protocol::{Modality, Usd, Utterance, ports::ChatModel};
use ghostswarm_providers::openai::OpenAi;
use ghostswarm_runs::llm::{Media, NodeSettings, PoolName, ToolCalls};

use crate::config::{Config, Node};

/// Each loads a voice of its own, and keeps a core busy.
const PROGRAMS_AT_ONCE: usize = 2;

/// It keeps those that a reload leaves unchanged.
#[derive(Default)]
pub struct LocalSpeech {
    #[cfg(feature = "builtin")]
    whisper: Option<Arc<ghostswarm_local_models::Whisper>>,
    voice: Option<Arc<Voice>>,
}

impl LocalSpeech {
    pub fn add_to(&mut self, nodes: &mut Vec<NodeSettings>, config: &Config) {
        self.voice = kept(self.voice.take(), voice(config));
        if let Some(voice) = &self.voice {
            // Otherwise a node that is there to transcribe would get every other text.
            for node in nodes.iter_mut() {
                node.media.modalities.retain(|(modality, _)| *modality != Modality::Speech);
            }
            nodes.push(node("speech.command", Modality::Speech, PROGRAMS_AT_ONCE, voice.clone()));
        }
        #[cfg(feature = "builtin")]
        {
            let table = Some(&config.speech).filter(|_| uses_whisper(config));
            self.whisper = kept(
                self.whisper.take(),
                table.map(|table| {
                    ghostswarm_local_models::Whisper::new(
                        table.whisper.clone(),
                        table.unload_after.0,
                    )
                }),
            );
            let whisper = self.whisper.clone();
            nodes.extend(
                whisper.map(|model| node("speech.whisper", Modality::Transcription, 1, model)),
            );
        }
    }
}

pub fn uses_whisper(config: &Config) -> bool {
    cfg!(feature = "builtin")
        && config.speech.whisper != "none"
        && !config.nodes.iter().any(|node| node.table.has_modality(Modality::Transcription))
}

/// For `doctor`, which must not pay for a picture.
pub async fn examine_node(server: &OpenAi, node: &Node, limits_money: bool) -> Result<String> {
    let model = server.probe().await?.model;
    let unpriced = node
        .table
        .media()
        .modalities
        .into_iter()
        .filter(|(_, price)| limits_money && price.is_none());
    let advice = unpriced.map(|(modality, _)| {
        format!(". Runs under a money budget need its `{}`", modality.price_key())
    });
    Ok(format!("it can be reached; {model} was not called{}", advice.collect::<String>()))
}

/// For `doctor`.
pub async fn examine_voice(config: &Config) -> Option<Result<String>> {
    let utterance = Utterance { text: "Hello.".into(), options: Default::default() };
    let spoken = voice(config)?.speak(&utterance).await;
    Some(spoken.map(|_| "it speaks".into()).map_err(Into::into))
}

fn kept<T: PartialEq>(old: Option<Arc<T>>, new: Option<T>) -> Option<Arc<T>> {
    new.map(|new| old.filter(|old| **old == new).unwrap_or_else(|| Arc::new(new)))
}

fn node(name: &str, modality: Modality, slots: usize, model: Arc<dyn ChatModel>) -> NodeSettings {
    let (modalities, standby) =
        (vec![(modality, Some(Usd(0)))], modality == Modality::Transcription);
    NodeSettings {
        name: name.into(),
        pool: PoolName::Speech,
        max_concurrent: Some(slots),
        context_tokens: None,
        max_output_tokens: 0,
        price: None,
        tool_calls: ToolCalls::Off,
        media: Media { sees: false, modalities, standby },
        model,
    }
}

fn voice(config: &Config) -> Option<Voice> {
    let table = &config.speech;
    Some(Voice {
        command: table.command.clone()?,
        args: table.args.clone(),
        timeout: table.timeout.0,
    })
}
