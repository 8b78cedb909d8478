//! Turns an MCP tool's result into text for a model.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

const MAX_RESULT_BYTES: usize = 500_000;

/// Returns the result's text, as `Err` if the tool says that it failed.
pub fn text_of(result: CallToolResult) -> Result<String, String> {
    // Structured content is used only if there is no text, because the text is meant to say the
    // same.
    let has_text =
        result.content.iter().filter_map(ContentBlock::as_text).any(|block| !block.text.is_empty());
    let structure = result.structured_content.filter(|_| !has_text).map(|value| value.to_string());
    let parts = structure.into_iter().chain(result.content.into_iter().map(block_text));
    let mut text = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    if text.len() > MAX_RESULT_BYTES {
        let (whole, kept) = (text.len(), text.floor_char_boundary(MAX_RESULT_BYTES));
        text = format!("{}\n[cut: these are the first {kept} of {whole} bytes]", &text[..kept]);
    }
    match result.is_error {
        Some(true) if text.is_empty() => Err("the tool failed, and gave no reason".into()),
        Some(true) => Err(text),
        _ => Ok(text),
    }
}

fn block_text(block: ContentBlock) -> String {
    match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::Image(image) => format!("[an image ({}), not shown]", image.mime_type),
        ContentBlock::Audio(audio) => format!("[audio ({}), not shown]", audio.mime_type),
        ContentBlock::ResourceLink(link) => format!("[a link to {}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            ResourceContents::BlobResourceContents { uri, mime_type, .. } => {
                format!("[{uri} ({}), not shown]", mime_type.as_deref().unwrap_or("binary"))
            }
            _ => UNKNOWN.into(),
        },
        _ => UNKNOWN.into(),
    }
}

const UNKNOWN: &str = "[content of an unknown kind, not shown]";

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn text(result: Value) -> Result<String, String> {
        text_of(serde_json::from_value(result).unwrap())
    }

    #[test]
    fn text_is_kept_and_the_rest_is_named() {
        let content = json!([
            {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
            {"type": "resource", "resource": {"uri": "db://notes", "text": "Buy milk"}},
            {"type": "resource", "resource": {"uri": "db://dump", "blob": "AAAA"}},
            {"type": "resource_link", "uri": "db://more", "name": "More"},
        ]);
        assert_eq!(
            text(json!({"content": content})).unwrap(),
            "[audio (audio/wav), not shown]\n[db://notes]\nBuy milk\n\
             [db://dump (binary), not shown]\n[a link to More: db://more]"
        );
    }

    #[test]
    fn structure_is_given_only_where_no_text_says_the_same() {
        let with = |content| text(json!({"content": content, "structuredContent": {"rows": 2}}));
        assert_eq!(with(json!([])).unwrap(), r#"{"rows":2}"#);
        assert_eq!(with(json!([{"type": "text", "text": "2 rows"}])).unwrap(), "2 rows");
    }

    #[test]
    fn an_oversized_result_is_cut_and_says_so() {
        let flood = json!([{"type": "text", "text": "€".repeat(MAX_RESULT_BYTES)}]);
        let error = text(json!({"content": flood, "isError": true})).unwrap_err();
        assert!(error.ends_with("€\n[cut: these are the first 499998 of 1500000 bytes]"));
    }
}
