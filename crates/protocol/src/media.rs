//! Requests and results for speech and images, and how their usage is counted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Artifact, Extra, Price, RunError, Tokens, Usage, Usd};

/// What a node of pool `speech` or `image` can do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = Craft)]
#[strum(serialize_all = "snake_case")]
pub enum Modality {
    /// Speech to text, measured in seconds.
    Transcription,
    /// Text to speech, measured in characters.
    Speech,
    /// Image generation, measured in images.
    Image,
}

impl Modality {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Returns the config key that holds a node's price for this modality.
    pub fn price_key(self) -> &'static str {
        match self {
            Self::Transcription => "usd_per_minute",
            Self::Speech => "usd_per_million_characters",
            Self::Image => "usd_per_image",
        }
    }

    /// Converts seconds, characters or images to tokens, which are the unit of budgets.
    pub fn tokens(self, quantity: u64) -> Tokens {
        quantity.saturating_mul(match self {
            Self::Transcription => 10,
            Self::Speech => 1,
            Self::Image => 4000,
        })
    }

    /// Converts the value of the `price_key` to a price for those tokens.
    pub fn price(self, quoted: Usd) -> Price {
        let quoted_for = self.tokens(match self {
            Self::Transcription => 60,
            Self::Speech => 1_000_000,
            Self::Image => 1,
        });
        // Rounded down, since each charge is rounded up.
        let million = u128::from(quoted.0) * 1_000_000 / u128::from(quoted_for);
        let million = Usd(million.try_into().unwrap_or(u64::MAX));
        Price::new(million, million)
    }

    pub fn usage(self, quantity: u64, price: Option<Price>, estimated: bool) -> Usage {
        match self {
            Self::Image => Usage::of_call(0, self.tokens(quantity), price, estimated),
            _ => Usage::of_call(self.tokens(quantity), 0, price, estimated),
        }
    }
}

/// An audio file to transcribe.
#[derive(Clone, Debug)]
pub struct Recording {
    pub file_name: String,
    pub bytes: Arc<[u8]>,
    /// The duration, or `None` if only a node can read the file's format.
    pub seconds: Option<f64>,
    pub language: Option<String>,
    /// Words that came before, or that show how names are spelled.
    pub prompt: Option<String>,
    pub temperature: Option<f64>,
    pub timing: Timing,
}

/// The timestamps that a transcript must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    None,
    Segments,
    Words,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Transcript {
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    /// The duration of the recording, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segments: Option<Vec<Segment>>,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Segment {
    #[serde(default)]
    pub id: usize,
    pub start: f64,
    pub end: f64,
    pub text: String,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    pub extra: Extra,
}

/// A request to turn text into speech.
#[derive(Clone, Debug)]
pub struct SpeechParams {
    pub text: String,
    /// The client's `voice`, `speed`, `instructions` and `response_format`.
    pub options: Extra,
}

#[derive(Clone, Debug)]
pub struct Audio {
    pub content_type: String,
    pub bytes: Vec<u8>,
}

/// A request to generate images.
#[derive(Clone, Debug)]
pub struct ImageParams {
    pub prompt: String,
    pub count: u32,
    /// The client's `size`, `quality` and the like.
    pub options: Extra,
}

impl ImageParams {
    const MAX_IMAGES: u32 = 10;
    const MAX_CHARACTERS: usize = 32_000;

    pub fn new(prompt: String, count: u32, options: Extra) -> Result<Self, RunError> {
        if prompt.trim().is_empty() || prompt.chars().count() > Self::MAX_CHARACTERS {
            let message = format!("`prompt` must have 1 to {} characters", Self::MAX_CHARACTERS);
            return Err(RunError::invalid("prompt", message));
        }
        if !(1..=Self::MAX_IMAGES).contains(&count) {
            let message = format!("`n` must be from 1 to {}", Self::MAX_IMAGES);
            return Err(RunError::invalid("n", message));
        }
        Ok(Self { prompt, count, options })
    }
}

#[derive(Clone, Debug)]
pub struct Picture {
    pub bytes: Vec<u8>,
    /// The file extension, which is also the subtype of `image/`.
    pub format: &'static str,
    /// The prompt as the node rewrote it.
    pub revised_prompt: Option<String>,
}

impl Picture {
    pub const MAX_BYTES: usize = 20_000_000;

    /// Returns `None` unless the bytes start like a PNG, JPEG, GIF or WebP file.
    pub fn of(bytes: Vec<u8>) -> Option<Self> {
        let format = match bytes[..] {
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return None,
        };
        Some(Self { bytes, format, revised_prompt: None })
    }
}

/// The result of a run of kind `speech` or `image`. Audio and transcripts are not stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MediaOutput {
    #[serde(rename = "craft")]
    pub modality: Modality,
    pub artifacts: Vec<Artifact>,
}

/// The longest reply that a speech model may give.
pub const MAX_AUDIO_BYTES: usize = 64_000_000;
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_price_is_charged_exactly() {
        let charged = |modality: Modality, quoted: f64, quantity| {
            let price = modality.price(quoted.try_into().unwrap());
            f64::from(modality.usage(quantity, Some(price), false).usd)
        };
        assert_eq!(charged(Modality::Transcription, 0.006, 90), 0.009);
        assert_eq!(charged(Modality::Transcription, 0.007, 1800), 0.21);
        assert_eq!(charged(Modality::Speech, 15.0, 4096), 0.06144);
        assert_eq!(charged(Modality::Image, 0.167, 3), 0.501);
    }
}
