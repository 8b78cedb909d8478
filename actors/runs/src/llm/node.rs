//! A node: one model on one server, as configured and as we have come to know it.

use std::sync::{Arc, Mutex, MutexGuard};

use ghostswarm_protocol::{
    Modality, Price, Tokens, Usd,
    ports::{ChatModel, Profile},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DEFAULT_SLOTS: usize = 8;

pub const TRUNCATION_ADVICE: &str = "Ollama cuts a prompt that is longer than its window without an error; start it with a larger OLLAMA_CONTEXT_LENGTH";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PoolName {
    #[default]
    Main,
    Swarm,
    Vision,
    /// Work on memory, which waits for all other calls.
    Background,
    /// Work that must pass a check.
    Coding,
    Embedding,
    Speech,
    Image,
}

impl PoolName {
    pub const ALL: [Self; 8] = [
        Self::Main,
        Self::Swarm,
        Self::Vision,
        Self::Background,
        Self::Coding,
        Self::Embedding,
        Self::Speech,
        Self::Image,
    ];

    pub fn of(modality: Modality) -> Self {
        match modality {
            Modality::Transcription | Modality::Speech => Self::Speech,
            Modality::Image => Self::Image,
        }
    }

    /// Whether its nodes have crafts, and take no prompt.
    pub fn is_media(self) -> bool {
        matches!(self, Self::Speech | Self::Image)
    }

    /// Whose call is served first where pools share a node.
    pub(super) fn priority(self) -> Priority {
        match self {
            Self::Main | Self::Vision | Self::Embedding | Self::Speech | Self::Image => {
                Priority::Chat
            }
            Self::Swarm | Self::Coding => Priority::Worker,
            Self::Background => Priority::Background,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Priority {
    Chat,
    Worker,
    Background,
}

/// How a node is told of tools. Calls that it writes as text are read in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolCalls {
    /// Natively, or as text once the server has refused that.
    #[default]
    Auto,
    Native,
    /// In the system message.
    Text,
    /// It is offered none of ours.
    Off,
}

/// All that another process is told of a node: neither its address nor its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeCard {
    #[schema(value_type = String)]
    pub name: Arc<str>,
    pub pool: PoolName,
    pub priced: bool,
    pub takes_tools: bool,
    pub sees: bool,
}

/// What a node does with sound and pictures.
#[derive(Clone, Debug, Default)]
pub struct Media {
    /// It takes images in a prompt, as every node of pool `vision` does.
    pub sees: bool,
    /// Each with its quoted price.
    pub modalities: Vec<(Modality, Option<Usd>)>,
    /// Nobody configured it, so it is not listed until it has been used.
    pub standby: bool,
}

#[derive(Clone)]
pub struct NodeSettings {
    /// Unique among all nodes.
    pub name: Arc<str>,
    pub pool: PoolName,
    pub max_concurrent: Option<usize>,
    pub context_tokens: Option<Tokens>,
    pub max_output_tokens: Tokens,
    pub price: Option<Price>,
    pub tool_calls: ToolCalls,
    pub media: Media,
    /// What was learned of a node, its breaker included, is kept while this stays the same `Arc`.
    pub model: Arc<dyn ChatModel>,
}

#[derive(Debug, Default)]
pub(super) struct Learned {
    pub profile: Option<Profile>,
    /// From an overflow error, or from a prompt that it cut.
    pub window: Option<Tokens>,
    /// The longest prompt that it has reported reading.
    pub most_read: Tokens,
    /// It refuses a call whose prompt and output limit together are over its window.
    pub counts_output: bool,
    /// Its replies start inside a thought, which a lone `</complete>` ends.
    pub starts_thinking: bool,
    pub refuses_tools: bool,
    /// It has been asked for its profile, if in vain.
    pub asked: bool,
    pub warning: Option<String>,
}

impl Learned {
    /// Notes the size of a prompt that the node has read, and gives the largest before it.
    pub fn note_read(&mut self, read: Tokens) -> Tokens {
        // A prompt that fitted disproves a smaller window. Counts differ by a few tokens.
        self.window.take_if(|window| read > *window + *window / 8);
        let before = self.most_read;
        self.most_read = before.max(read);
        before
    }
}

pub(super) struct Node {
    pub settings: NodeSettings,
    learned: Arc<Mutex<Learned>>,
}

impl Node {
    pub fn new(settings: NodeSettings, before: &[Arc<Self>]) -> Self {
        let same = before.iter().find(|node| Arc::ptr_eq(&node.settings.model, &settings.model));
        Self { learned: same.map(|node| node.learned.clone()).unwrap_or_default(), settings }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.settings.name
    }

    pub fn sees(&self) -> bool {
        self.settings.media.sees || self.settings.pool == PoolName::Vision
    }

    /// `None` if it lacks the craft, and `Some(None)` if it has no price for it.
    pub fn price_of(&self, modality: Modality) -> Option<Option<Price>> {
        let (_, quoted) =
            self.settings.media.modalities.iter().find(|(own, _)| *own == modality)?;
        Some(quoted.map(|quoted| modality.price(quoted)))
    }

    pub fn is_listed(&self) -> bool {
        !self.settings.media.standby || self.learned().profile.is_some()
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.learned, &other.learned)
    }

    pub fn learned(&self) -> MutexGuard<'_, Learned> {
        ghostswarm_protocol::lock(&self.learned)
    }

    /// The node's own name stands in until the server has been asked.
    pub fn model_name(&self) -> String {
        let learned = self.learned();
        learned.profile.as_ref().map_or(&**self.name(), |profile| &profile.model).to_owned()
    }

    /// One until the server has been asked, so that a server with one slot is never flooded.
    pub fn slots(&self) -> usize {
        let told = || {
            self.learned()
                .profile
                .as_ref()
                .map_or(1, |profile| profile.slots.unwrap_or(DEFAULT_SLOTS))
        };
        self.settings.max_concurrent.unwrap_or_else(told)
    }

    pub fn window(&self) -> Option<Tokens> {
        let learned = self.learned();
        let known = self
            .settings
            .context_tokens
            .or(learned.profile.as_ref().and_then(|profile| profile.context_tokens));
        known.into_iter().chain(learned.window).min()
    }
}
