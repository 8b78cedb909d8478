//! Detects the prompts that a chat client sends by itself, such as a request for a chat's title.

const PREFIX: &str = "### Task:";
const KEYWORDS: [&str; 7] = [
    "title",
    "tags",
    "follow-up",
    "follow up",
    "search quer",
    "autocompletion",
    "image generation",
];

/// Returns whether a prompt is the client's own. Open WebUI starts those with `PREFIX`, but it
/// starts a person's question about an attached document in the same way.
pub fn matches_prompt(prompt: &str) -> bool {
    let Some(task) = prompt.trim_start().strip_prefix(PREFIX) else { return false };
    let document = ["<context>", "<user_query>"].iter().filter_map(|tag| task.find(tag)).min();
    match (task.find("<chat_history>"), document) {
        // The history and the document may quote each other's tags, so the first tag decides.
        (Some(history), document) => document.is_none_or(|document| history < document),
        (None, Some(_)) => false,
        (None, None) => {
            let first_line = ghostswarm_protocol::excerpt(
                task.trim_start().lines().next().unwrap_or_default(),
                300,
            )
            .to_lowercase();
            KEYWORDS.iter().any(|keyword| first_line.contains(keyword))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_own_prompts_are_told_from_a_persons() {
        for (prompt, expected) in [
            ("### Task:\nGenerate a concise title.", true),
            ("### Task:\nSum it up.\n<chat_history>USER: what is <context>?</chat_history>", true),
            (
                "### Task:\nRespond to the user query.\n<context>The title is <chat_history></context>",
                false,
            ),
            ("### Task:\nSolve x + 1 = 2.", false),
            ("Suggest a title.", false),
        ] {
            assert_eq!(matches_prompt(prompt), expected, "{prompt}");
        }
    }
}
