//! What a provider adds to a reply and wants back, tagged with where it came from.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// JSON fields that ghostswarm passes on without interpreting them.
pub type Extra = serde_json::Map<String, Value>;

/// A model API, which a node or a client speaks.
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
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Api {
    /// OpenAI's chat completions.
    #[default]
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
    /// Gemini's `generateContent`.
    Gemini,
}

/// Who wrote a reply. The default stands for data that was stored without an origin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub api: Api,
    /// A digest of the server's URL and the model's name. It is `None` for data that a client got
    /// from a provider without ghostswarm.
    pub model: Option<String>,
}

impl Origin {
    /// Whether data of this origin may be sent to `destination`.
    pub fn may_go_to(&self, destination: &Self) -> bool {
        self.api == destination.api && (self.model.is_none() || self.model == destination.model)
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// One block of a model's thinking, in the form that its provider must get back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thinking {
    /// The readable text, which is empty if the provider withheld it.
    pub text: String,
    /// The provider's signature of the text, or the thinking in encrypted form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The block's other fields, such as its id.
    #[serde(skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

/// The parts of an assistant message that mean something only to the provider that wrote it. Some
/// providers refuse a tool's result without them, and others refuse another provider's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProviderData {
    /// The origin of this data, and of the `extra` of the message's tool calls.
    #[serde(rename = "ghost_origin", default, skip_serializing_if = "Origin::is_default")]
    pub origin: Origin,
    #[serde(rename = "ghost_thinking", default, skip_serializing_if = "Vec::is_empty")]
    pub thinking: Vec<Thinking>,
    /// The message's other fields.
    #[serde(flatten)]
    pub extra: Extra,
}

impl ProviderData {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
