//! Separates what a user wrote from the text that recall or a client added to their message.

pub const PREFACE: &str = include_str!("../../prompts/recall.md");
/// What stands between these tags in a user's message is not the user's own words.
const QUOTING_TAGS: [&str; 3] = ["memory", "context", "tool_output"];

/// Returns a user's message as it was before recall was added to it.
pub fn without_recall(text: &str) -> &str {
    match text.rsplit_once(&format!("<memory>\n{}", PREFACE.trim_end())) {
        Some(("", rest)) => rest.split_once("</memory>").map_or(text, |(_, own)| own.trim_start()),
        Some((own, _)) => own.trim_end(),
        None => text,
    }
}

/// Returns a user's message without the text that their client quoted in it.
pub fn own_words(text: &str) -> String {
    let mut text = text.to_owned();
    for tag in QUOTING_TAGS {
        let closing = format!("</{tag}>");
        if let (Some(start), Some(end)) = (text.find(&format!("<{tag}>")), text.rfind(&closing))
            && start < end
        {
            text.replace_range(start..end + closing.len(), "");
        }
    }
    // Open WebUI wraps a question about a document in instructions.
    let inner =
        text.rsplit_once("<user_query>").and_then(|(_, rest)| rest.split_once("</user_query>"));
    inner.map_or(&*text, |(question, _)| question).trim().to_owned()
}
