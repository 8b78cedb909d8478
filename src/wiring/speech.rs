//! Makes the local nodes that `[speech]` describes: the built-in Whisper, and a text-to-speech
//! program.

use std::sync::Arc;

use ghostswarm_adapters::speech_program::SpeechProgram;
use ghostswarm_protocol::{Modality, Usd, ports::ChatModel};
use ghostswarm_runs::llm::{Media, NodeSettings, PoolName, ToolCalls};

use crate::config::Config;

/// Each process loads its own copy of the voice, and keeps a core busy.
const MAX_SPEECH_PROGRAMS: usize = 2;

/// Holds the local speech models, so that a reload can reuse those whose settings are unchanged.
#[derive(Default)]
pub struct LocalSpeech {
    #[cfg(feature = "builtin")]
    whisper: Option<Arc<ghostswarm_local_models::Whisper>>,
    speech_program: Option<Arc<SpeechProgram>>,
}

impl LocalSpeech {
    pub fn add_to(&mut self, nodes: &mut Vec<NodeSettings>, config: &Config) {
        self.speech_program = reuse_if_equal(self.speech_program.take(), speech_program(config));
        if let Some(speech_program) = &self.speech_program {
            // Send all speech to the program. Otherwise a node that is configured only to
            // transcribe would get a share of it.
            for node in nodes.iter_mut() {
                node.media.modalities.retain(|(modality, _)| *modality != Modality::Speech);
            }
            nodes.push(node(
                "speech.command",
                Modality::Speech,
                MAX_SPEECH_PROGRAMS,
                speech_program.clone(),
            ));
        }
        #[cfg(feature = "builtin")]
        {
            let table = Some(&config.speech).filter(|_| uses_whisper(config));
            self.whisper = reuse_if_equal(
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

fn reuse_if_equal<T: PartialEq>(old: Option<Arc<T>>, new: Option<T>) -> Option<Arc<T>> {
    new.map(|new| old.filter(|old| **old == new).unwrap_or_else(|| Arc::new(new)))
}

fn node(name: &str, modality: Modality, slots: usize, model: Arc<dyn ChatModel>) -> NodeSettings {
    let (modalities, hidden_until_used) =
        (vec![(modality, Some(Usd(0)))], modality == Modality::Transcription);
    NodeSettings {
        name: name.into(),
        pool: PoolName::Speech,
        max_concurrent: Some(slots),
        context_tokens: None,
        max_output_tokens: None,
        model_name: None,
        price: None,
        tool_calls: ToolCalls::Off,
        media: Media { accepts_images: false, modalities, hidden_until_used },
        model,
    }
}

pub fn speech_program(config: &Config) -> Option<SpeechProgram> {
    let table = &config.speech;
    Some(SpeechProgram {
        command: table.command.clone()?,
        args: table.args.clone(),
        timeout: table.timeout.0,
    })
}
