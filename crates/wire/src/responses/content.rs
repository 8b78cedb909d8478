//! The parts of a message or of a tool's output, in both directions.

use ghostswarm_protocol::{Content, DataUrl, FilePart, FileSource, Image, Part, excerpt};
use serde_json::{Value, json};

use super::json::{string, take};

pub fn read(item: &mut Value, field: &str) -> Result<Content, String> {
    match take(item, field) {
        Value::String(text) => Ok(Content::Text(text)),
        Value::Array(parts) => {
            parts.into_iter().map(read_part).collect::<Result<_, _>>().map(Content::of_parts)
        }
        _ => Err(format!("needs a string or a list of parts as its `{field}`")),
    }
}

fn read_part(mut part: Value) -> Result<Part, String> {
    let kind = string(&mut part, "type").unwrap_or_default();
    let read = match kind.as_str() {
        "input_text" | "output_text" | "text" => {
            string(&mut part, "text").map(|text| Part::Text { text })
        }
        "refusal" => string(&mut part, "refusal").map(|text| Part::Text { text }),
        "input_image" if part["image_url"].is_null() && part["file_id"].is_string() => {
            read_file(&mut part)
        }
        "input_image" => string(&mut part, "image_url").map(|url| {
            let mut image = Image::at(url);
            // Chat servers accept no other values of `detail`.
            if let Some(detail @ ("low" | "high")) = part["detail"].as_str() {
                image.0["detail"] = detail.into();
            }
            Part::Image { image }
        }),
        "input_file" => read_file(&mut part),
        _ => Err("is not supported; send text, an image or a file".into()),
    };
    read.map_err(|why| format!("has a part of type `{}` that {why}", excerpt(&kind, 40)))
}

fn read_file(part: &mut Value) -> Result<Part, String> {
    let name = string(part, "filename").ok();
    let source = match string(part, "file_data") {
        Ok(url) if url.starts_with("data:") => FileSource::Url(url),
        Ok(base64) => {
            // These are the first bytes of every PDF, in base64.
            let is_pdf = base64.starts_with("JVBERi");
            let media_type = if is_pdf { "application/pdf" } else { "application/octet-stream" };
            FileSource::Url(DataUrl { media_type, base64: &base64 }.to_string())
        }
        Err(_) => string(part, "file_url")
            .map(FileSource::Url)
            .or_else(|_| string(part, "file_id").map(FileSource::Id))
            .map_err(|_| "needs `file_data`, `file_url` or `file_id`")?,
    };
    Ok(Part::File { file: FilePart::new(name, source) })
}

/// Writes the content of a user's message or of a tool's output.
pub fn write(content: &Content) -> Value {
    match content {
        Content::Parts(parts) => parts.iter().map(write_part).collect(),
        Content::None | Content::Text(_) => content.text().into(),
    }
}

fn write_part(part: &Part) -> Value {
    match part {
        Part::Text { text } => json!({"type": "input_text", "text": text}),
        Part::Image { image } => {
            let detail = image.detail().unwrap_or("auto");
            json!({"type": "input_image", "image_url": image.url(), "detail": detail})
        }
        Part::File { file: FilePart { name, source: FileSource::Url(url), .. } } => {
            match DataUrl::parse(url) {
                Some(DataUrl { media_type, .. }) => {
                    let is_pdf = media_type == "application/pdf";
                    let name = name.as_deref().unwrap_or(if is_pdf { "file.pdf" } else { "file" });
                    json!({"type": "input_file", "filename": name, "file_data": url})
                }
                None => json!({"type": "input_file", "file_url": url}),
            }
        }
        // The id is one of this server's. At the provider it could name someone else's file.
        Part::File { file: FilePart { name, source: FileSource::Id(id), .. } } => {
            let text = format!("[file: {}]", name.as_ref().unwrap_or(id));
            json!({"type": "input_text", "text": text})
        }
    }
}
