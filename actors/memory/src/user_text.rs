//! Separates what a user wrote from the text that recall or a client added to their message.

pub const PREFACE: &str = include_str!("../../prompts/recall.md");
/// What stands between these tags in a user's message is not the user's own words.
const QUOTING_TAGS: [&str; 3] = ["memory", "context", "tool_output"];
/// Claude Code and Open WebUI add notes in these tags, before and after the user's words.
const NOTE_TAGS: [&str; 2] = ["system-reminder", "attached_files"];
/// Open WebUI puts instructions that start like this before a question about a document.
const DOCUMENT_INSTRUCTIONS: &str = "### Task:\nRespond to the user query";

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
    let mut text = NOTE_TAGS.into_iter().fold(without_instructions(text).to_owned(), without_notes);
    for tag in QUOTING_TAGS {
        let closing = format!("</{tag}>");
        if let (Some(start), Some(end)) = (text.find(&format!("<{tag}>")), text.rfind(&closing))
            && start < end
        {
            text.replace_range(start..end + closing.len(), "");
        }
    }
    // Older versions of Open WebUI put the question in a tag.
    let inner =
        text.rsplit_once("<user_query>").and_then(|(_, rest)| rest.split_once("</user_query>"));
    inner.map_or(&*text, |(question, _)| question).trim().to_owned()
}

fn without_instructions(text: &str) -> &str {
    let halves =
        text.strip_prefix(DOCUMENT_INSTRUCTIONS).and_then(|it| it.rsplit_once("</context>"));
    halves.map(|(_, after)| after).filter(|after| !after.trim().is_empty()).unwrap_or(text)
}

fn without_notes(text: String, tag: &str) -> String {
    let (opening, closing) = (format!("<{tag}>"), format!("</{tag}>"));
    let (mut kept, mut rest) = (String::new(), text.as_str());
    while let Some((before, note)) = rest.split_once(&opening)
        && let Some((_, after)) = note.split_once(&closing)
    {
        kept += before;
        rest = after;
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_client_adds_is_not_the_users_own() {
        for message in [
            "### Task:\nRespond to the user query.\n<context>a</context>\n\n<attached_files>b</attached_files>\n\nWhy?",
            "<system-reminder>a</system-reminder>\nWhy?\n<system-reminder>b</system-reminder>",
        ] {
            assert_eq!(own_words(message), "Why?");
        }
        assert_eq!(own_words("What is <system-reminder>?"), "What is <system-reminder>?");
    }
}
