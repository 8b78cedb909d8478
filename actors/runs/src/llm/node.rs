//! A node, which is one model on one server: its settings, and the limits that apply to it.

use std::sync::{Arc, Mutex, MutexGuard};

use ghostswarm_protocol::{Modality, Price, Prompt, Tokens, Usd, ports::ChatModel};
use serde::{Deserialize, Serialize};
use strum::{EnumCount, VariantArray};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::learned::Learned;

const DEFAULT_SLOTS: usize = 8;

pub const TRUNCATION_ADVICE: &str = "Ollama cuts a prompt that is longer than its window without an error; start it with a larger OLLAMA_CONTEXT_LENGTH";

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    EnumCount,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
pub enum PoolName {
    #[default]
    Main,
    Swarm,
    Vision,
    /// Memory processing, whose calls wait for all others.
    Background,
    /// Work that must pass a check.
    Coding,
    Embedding,
    Speech,
    Image,
}

impl PoolName {
    pub fn of(modality: Modality) -> Self {
        match modality {
            Modality::Transcription | Modality::Speech => Self::Speech,
            Modality::Image => Self::Image,
        }
    }

    /// Whether the pool's nodes serve audio or images, and take no chat prompt.
    pub fn is_media(self) -> bool {
        matches!(self, Self::Speech | Self::Image)
    }

    /// The priority of calls routed to this pool. It matters when several pools fall back to
    /// `main`.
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

/// How a node is offered tools. Tool calls that it writes as text are parsed in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolCalls {
    /// Use the API's own tool fields, and switch to text if the server refuses them.
    #[default]
    Auto,
    Native,
    /// Describe the tools in the system message.
    Text,
    /// Never offer the server's tools to this node.
    Off,
}

/// The description of a node that is shared with other processes. It holds neither the node's
/// address nor its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = NodeCard)]
pub struct NodeSummary {
    #[schema(value_type = String)]
    pub name: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub pool: PoolName,
    pub priced: bool,
    pub takes_tools: bool,
    #[serde(rename = "sees")]
    pub accepts_images: bool,
}

/// A node's audio and image capabilities.
#[derive(Clone, Debug, Default)]
pub struct Media {
    /// Whether the node accepts images in a prompt. Nodes of pool `vision` always do.
    pub accepts_images: bool,
    /// The modalities that the node serves, each with its configured price.
    pub modalities: Vec<(Modality, Option<Usd>)>,
    /// Marks a built-in node that the config does not name. It is not listed until it has been
    /// used.
    pub hidden_until_used: bool,
}

#[derive(Clone)]
pub struct NodeSettings {
    /// The name is unique among all nodes.
    pub name: Arc<str>,
    pub pool: PoolName,
    /// The model's name, if the config gives it.
    pub model_name: Option<String>,
    pub max_concurrent: Option<usize>,
    pub context_tokens: Option<Tokens>,
    pub max_output_tokens: Option<Tokens>,
    pub price: Option<Price>,
    pub tool_calls: ToolCalls,
    pub media: Media,
    /// A node keeps what was learned about it, and its breaker, while this stays the same `Arc`.
    pub model: Arc<dyn ChatModel>,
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

    pub fn accepts_images(&self) -> bool {
        self.settings.media.accepts_images || self.settings.pool == PoolName::Vision
    }

    /// Returns `None` if the node does not serve the modality, and `Some(None)` if it has no price
    /// for it.
    pub fn price_of(&self, modality: Modality) -> Option<Option<Price>> {
        let (_, quoted) =
            self.settings.media.modalities.iter().find(|(own, _)| *own == modality)?;
        Some(quoted.map(|quoted| modality.price(quoted)))
    }

    pub fn is_listed(&self) -> bool {
        !self.settings.media.hidden_until_used || self.learned().model_info.is_some()
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.learned, &other.learned)
    }

    pub fn learned(&self) -> MutexGuard<'_, Learned> {
        ghostswarm_protocol::lock(&self.learned)
    }

    /// Returns the model's name, if the config or the server has given it.
    pub fn known_model(&self) -> Option<String> {
        let reported = || self.learned().model_info.as_ref().map(|info| info.model.clone());
        self.settings.model_name.clone().or_else(reported)
    }

    /// Returns the model's name, or the node's own until that is known.
    pub fn model_name(&self) -> String {
        self.known_model().unwrap_or_else(|| self.name().to_string())
    }

    /// The configured price, or else the one that the server lists.
    pub fn price(&self) -> Option<Price> {
        self.settings.price.or_else(|| self.learned().model_info.as_ref()?.price)
    }

    /// The price at which a call with this prompt is reserved.
    pub fn highest_price(&self, prompt: &Prompt) -> Option<Price> {
        self.price().map(|price| price.worst_case(self.settings.model.cache_marks(prompt)))
    }

    /// The lower of the configured limit on a reply and the model's own.
    pub fn output_limit(&self) -> Option<Tokens> {
        let own = self.learned().model_info.as_ref().and_then(|info| info.max_output_tokens);
        self.settings.max_output_tokens.into_iter().chain(own.filter(|own| *own > 0)).min()
    }

    /// The number of concurrent calls allowed. Unless configured, it is one until the server's
    /// `ModelInfo` is known, so that a server with one slot is never flooded.
    pub fn slots(&self) -> usize {
        let reported = || {
            self.learned()
                .model_info
                .as_ref()
                .map_or(1, |model_info| model_info.slots.unwrap_or(DEFAULT_SLOTS))
        };
        self.settings.max_concurrent.unwrap_or_else(reported)
    }

    pub fn window(&self) -> Option<Tokens> {
        let learned = self.learned();
        let known = self
            .settings
            .context_tokens
            .or(learned.model_info.as_ref().and_then(|model_info| model_info.context_tokens));
        known.into_iter().chain(learned.window.get(Instant::now())).min()
    }
}
