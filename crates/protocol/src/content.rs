//! What a message says: text, images and files.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Content {
    #[default]
    None,
    Text(String),
    /// Used only for content with an image or a file. Content that is all text is a string.
    Parts(Vec<Part>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: String,
    },
    #[serde(rename = "image_url")]
    Image {
        #[serde(rename = "image_url")]
        image: Image,
    },
    File {
        file: FilePart,
    },
}

/// An image, as a web address or a `data:` URL. It keeps the JSON that the client sent, so that a
/// history that is sent again has the same hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(as = ImageUrl)]
pub struct Image(pub Value);

impl Image {
    pub fn at(url: impl Into<String>) -> Self {
        Self(json!({"url": url.into()}))
    }

    pub fn url(&self) -> &str {
        self.0.as_str().or(self.0["url"].as_str()).unwrap_or_default()
    }

    /// The resolution at which the client wants the image read, such as `low`.
    pub fn detail(&self) -> Option<&str> {
        self.0["detail"].as_str()
    }
}

/// A file that is attached to a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FilePart {
    pub name: Option<String>,
    pub source: FileSource,
    /// A PDF's number of pages, once the server has counted them. A provider bills by the page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pages: Option<u32>,
}

impl FilePart {
    pub fn new(name: Option<String>, source: FileSource) -> Self {
        Self { name, source, pages: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileSource {
    /// A web address, or a `data:` URL with the file's bytes.
    Url(String),
    /// The id of a file that was uploaded to `/v1/files`.
    Id(String),
}

/// The parts of a `data:` URL whose bytes are in base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataUrl<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

impl<'a> DataUrl<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let (header, base64) = url.strip_prefix("data:")?.split_once(',')?;
        let media_type = header.strip_suffix(";base64")?.split(';').next()?;
        Some(Self { media_type, base64 })
    }
}

impl std::fmt::Display for DataUrl<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "data:{};base64,{}", self.media_type, self.base64)
    }
}

impl Content {
    /// Builds content from parts. If they are all text they are joined into one string, which every
    /// server accepts.
    pub fn of_parts(parts: Vec<Part>) -> Self {
        let is_text = parts.iter().all(|part| matches!(part, Part::Text { .. }));
        let content = Self::Parts(parts);
        if is_text { Self::Text(content.text().into_owned()) } else { content }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::None => "".into(),
            Self::Text(text) => text.into(),
            Self::Parts(parts) => {
                let texts = parts.iter().filter_map(|part| match part {
                    Part::Text { text } => Some(text.as_str()),
                    Part::Image { .. } | Part::File { .. } => None,
                });
                texts.collect::<Vec<_>>().join("\n").into()
            }
        }
    }

    pub fn images(&self) -> usize {
        match self {
            Self::Parts(parts) => {
                parts.iter().filter(|part| matches!(part, Part::Image { .. })).count()
            }
            Self::None | Self::Text(_) => 0,
        }
    }
}
