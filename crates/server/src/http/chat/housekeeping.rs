//! Telling a client's own chores, such as titling a chat, from what a person asks.

const MARK: &str = "### Task:";
const CHORES: [&str; 7] = [
    "title",
    "tags",
    "follow-up",
    "follow up",
    "search quer",
    "autocompletion",
    "image generation",
];

/// Open WebUI starts its chores with the mark, and also a question about an attached document.
pub fn is_housekeeping(prompt: &str) -> bool {
    let Some(task) = prompt.trim_start().strip_prefix(MARK) else { return false };
    let document = ["<context>", "<user_query>"].iter().filter_map(|tag| task.find(tag)).min();
    match (task.find("<chat_history>"), document) {
        // Either may quote the other, so the first one counts.
        (Some(history), document) => document.is_none_or(|document| history < document),
        (None, Some(_)) => false,
        (None, None) => {
            let first_line = ghostswarm_protocol::excerpt(
                task.trim_start().lines().next().unwrap_or_default(),
                300,
            )
            .to_lowercase();
            CHORES.iter().any(|chore| first_line.contains(chore))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chores_are_told_from_real_turns() {
        for (prompt, chore) in [
            ("### Task:\nGenerate a concise title.", true),
            ("### Task:\nSum it up.\n<chat_history>USER: what is <context>?</chat_history>", true),
            (
                "### Task:\nRespond to the user query.\n<context>The title is <chat_history></context>",
                false,
            ),
            ("### Task:\nSolve x + 1 = 2.", false),
            ("Suggest a title.", false),
        ] {
            assert_eq!(is_housekeeping(prompt), chore, "{prompt}");
        }
    }
}
