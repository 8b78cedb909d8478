//! Content blocks, which make up the messages of both requests and replies.

use std::fmt;

use ghostswarm_protocol::{Extra, Thinking};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, value::SeqAccessDeserializer},
};
use serde_json::{Value, json};

/// A block, with the mark that asks to cache the prompt up to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_control: Option<Value>,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", tag = "type", rename_all = "snake_case")]
pub enum Body {
    Text {
        text: String,
    },
    Image {
        source: Source,
    },
    Document {
        source: Source,
        #[serde(skip_serializing_if = "Option::is_none")]
        title: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        context: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        citations: Option<Value>,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default)]
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "blocks")]
        content: Vec<Block>,
        #[serde(skip_serializing_if = "Option::is_none")]
        is_error: Option<bool>,
    },
    Thinking {
        #[serde(default)]
        thinking: String,
        signature: Option<String>,
    },
    /// Any other block with all its fields, such as redacted thinking or a hosted tool's result.
    #[serde(skip)]
    Other(Extra),
}

/// The `type` of each variant of [`Body`]. A block of such a type must have that variant's fields.
const KNOWN_TYPES: [&str; 6] = ["text", "image", "document", "tool_use", "tool_result", "thinking"];

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Other(fields) => fields.serialize(serializer),
            known => Self::serialize(known, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Extra::deserialize(deserializer)?;
        match type_of(&fields) {
            "" => Err(de::Error::missing_field("type")),
            kind if KNOWN_TYPES.contains(&kind) => {
                Self::deserialize(Value::Object(fields)).map_err(de::Error::custom)
            }
            _ => Ok(Self::Other(fields)),
        }
    }
}

pub(super) fn type_of(fields: &Extra) -> &str {
    fields.get("type").and_then(Value::as_str).unwrap_or_default()
}

impl From<Body> for Block {
    fn from(body: Body) -> Self {
        Self { cache_control: None, body }
    }
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Body::Text { text: text.into() }.into()
    }
}

/// Where the content of an image or a document is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Source {
    Base64 {
        media_type: String,
        data: String,
    },
    Text {
        #[serde(default)]
        media_type: String,
        data: String,
    },
    Url {
        url: String,
    },
    File {
        file_id: String,
    },
    Content {
        #[serde(deserialize_with = "blocks")]
        content: Vec<Block>,
    },
}

/// Deserialises a list of blocks, or a string as one text block.
pub(super) fn blocks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Block>, D::Error> {
    struct Visitor;

    impl<'de> de::Visitor<'de> for Visitor {
        type Value = Vec<Block>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string or a list of content blocks")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![Block::text(text)])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    deserializer.deserialize_any(Visitor)
}

/// How much of a reply's text and how many of its tool calls came before a block. Anthropic refuses
/// thinking that comes back in another place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub text_bytes: usize,
    pub calls: usize,
}

const POSITION_FIELD: &str = "ghost_position";

impl Body {
    /// Converts thinking, or a block that only Anthropic understands, to the form in which it is
    /// kept until it goes back.
    pub fn into_thinking(self, position: Position) -> Option<Thinking> {
        let mut kept = match self {
            Self::Thinking { thinking, signature } => {
                Thinking { text: thinking, signature, extra: Extra::new() }
            }
            Self::Other(extra) => Thinking { extra, ..Thinking::default() },
            _ => return None,
        };
        if position != Position::default() {
            kept.extra.insert(POSITION_FIELD.into(), json!(position));
        }
        Some(kept)
    }

    /// Reverses [`Self::into_thinking`].
    pub(super) fn of_thinking(kept: &Thinking) -> (Self, Position) {
        let Thinking { text, signature, mut extra } = kept.clone();
        let position = extra.shift_remove(POSITION_FIELD).unwrap_or_default();
        let body = match type_of(&extra) {
            "" => Self::Thinking { thinking: text, signature },
            _ => Self::Other(extra),
        };
        (body, serde_json::from_value(position).unwrap_or_default())
    }

    pub fn is_thinking(&self) -> bool {
        match self {
            Self::Other(fields) => type_of(fields) == "redacted_thinking",
            body => matches!(body, Self::Thinking { .. }),
        }
    }
}

/// Converts a call's arguments to the `input` of a block, which must be an object. Arguments that
/// are not one are kept as text, so that whoever reads the call sees what the model wrote.
pub fn input_of(arguments: &str) -> Value {
    match serde_json::from_str(arguments) {
        Ok(Value::Object(fields)) => Value::Object(fields),
        _ if arguments.trim().is_empty() => json!({}),
        _ => json!({"INVALID_JSON": arguments}),
    }
}
